"""What would become of each Pod in a drain that began now. The whole of step 1 rests on this."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from lbsync.core.load_balancer import LoadBalancer
from lbsync.drain.eviction import other_pods, why_it_stays
from lbsync.drain.state import DrainOptions, DrainState, ServiceState
from lbsync.drain.surge import is_surging, needs_surge, why_no_surge
from lbsync.drain.waits import Wait
from lbsync.kube.objects.budgets import Budgets
from lbsync.kube.objects.placement import Host
from lbsync.kube.objects.pods import Pod
from lbsync.state.snapshot import Snapshot


@dataclass(frozen=True)
class Outlook:
    """All that step 1 has read, and the leaving nodes' Pods sorted by their fate."""

    snapshot: Snapshot
    state: DrainState
    options: DrainOptions
    budgets: Budgets
    hosts: Sequence[Host]
    """The nodes that are in no drain."""
    obstacles: Sequence[Wait]
    """The waits that hold every node."""
    failing: Sequence[str]
    """The Services of which a ready endpoint was found to fail the health check."""
    now: float
    """Unix time."""

    @cached_property
    def ending(self) -> list[Pod]:
        """The terminating Pods on the leaving nodes whose end the drain waits for."""
        state = self.state
        pods = [pod for each in state.services for pod in map(each.pod_of, each.endpoints) if pod]
        if self.options.evict_all:
            pods += (pod for pod in other_pods(state) if not pod.tolerates_cordon)
        return list(dict.fromkeys(pod for pod in pods if pod.terminating and state.inside(pod.node)))

    @cached_property
    def backends(self) -> list[LoadBalancer]:
        """Our load balancers on backend services that list a leaving node."""
        vms = self.snapshot.desired.hosts(self.state.leaving)
        return [
            it
            for it in self.snapshot.load_balancers
            if not it.is_target_pool and it.ours and not vms.isdisjoint(it.members)
        ]

    def inside(self, service: ServiceState) -> list[Pod]:
        """A Service's Pods on the leaving nodes, but for those that are ending."""
        endpoints = (e for e in service.endpoints if self.state.inside(e.node) and not e.terminating)
        return [pod for pod in map(service.pod_of, endpoints) if pod]

    def moving(self, service: ServiceState) -> list[Pod]:
        return [pod for pod in self.inside(service) if not pod.per_node]

    @cached_property
    def others(self) -> list[Pod]:
        """Those that stand behind none of the Services."""
        return (
            [pod for pod in other_pods(self.state) if not pod.terminating] if self.options.evict_all else []
        )

    @cached_property
    def to_move(self) -> set[Pod]:
        """All that the drain needs gone."""
        behind = {pod for service in self.state.services for pod in self.moving(service)}
        return behind | {pod for pod in self.others if not pod.tolerates_cordon}

    @cached_property
    def movable(self) -> set[Pod]:
        """Those of them that it can move by itself."""
        return {pod for pod in self.to_move if self.options.evict and not why_it_stays(pod, self.state)}

    @cached_property
    def at_risk(self) -> set[Pod]:
        """Those that would lose data or work, by their eviction or with their node, without consent."""
        pods = self.to_move.union(self.others) if self.options.evict else ()
        return set(filter(self.options.lacks_consent, pods))

    @cached_property
    def alone(self) -> set[Pod]:
        """Those that are their workload's only ready Pod."""
        return needs_surge(self.state) & self.movable

    @cached_property
    def surged(self) -> set[Pod]:
        """Those that move by a restart, be it under way or to come."""
        return self.surging | {pod for pod in self.movable if is_surging(pod, self.state)}

    @cached_property
    def surging(self) -> set[Pod]:
        """Those whose Deployment it would restart."""
        alone = self.alone if self.options.surge else ()
        return {pod for pod in alone if not (why_no_surge(pod, self.state) or is_surging(pod, self.state))}

    @cached_property
    def last_endpoints(self) -> dict[str, Pod]:
        """By Service key, its only ready endpoint, where that must move and cannot surge."""
        single = (each for each in self.state.services if sum(e.ready for e in each.endpoints) == 1)
        pods = ((each.service.key, pod) for each in single for pod in self.moving(each))
        return {key: pod for key, pod in pods if pod.ready and pod not in self.surged}

    @cached_property
    def last_replicas(self) -> set[Pod]:
        """Those that are all that is left of several replicas, and whose outage is not accepted."""
        workloads, accepted = self.state.workloads, self.state.accepting_outage(self.options)
        reduced = {key for key, each in workloads.items() if each.had_several and each.size == 1} - accepted
        return {pod for pod in self.movable - self.surged if pod.ready and pod.workload in reduced}

    @cached_property
    def evicted(self) -> set[Pod]:
        services = self.snapshot.services
        kept = {
            pod for key, pod in self.last_endpoints.items() if not self.options.may_evict_last(services[key])
        }
        return self.movable - self.surged - self.last_replicas - kept
