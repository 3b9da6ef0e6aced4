"""From the cache, and the little that a drain remembers, to the DrainState that it decides from."""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from lbsync.core.load_balancer import LoadBalancer
from lbsync.core.membership import excluded
from lbsync.core.model import HEALTH_INTERVAL, Endpoint, Members, Node, Service, VmState
from lbsync.core.ownership import target_pool_name
from lbsync.drain.backends import BackendWatch
from lbsync.drain.constraints import Constraints
from lbsync.drain.disruptions import Disruptions
from lbsync.drain.health import EndpointHealth
from lbsync.drain.pods import Pods
from lbsync.drain.replicas import MarkedReplicated, shows_several, unready_before
from lbsync.drain.state import DrainOptions, DrainState, RivalNode, ServiceState, WorkloadState
from lbsync.drain.waits import Cause, Wait
from lbsync.kube import marks
from lbsync.kube.pods import Pod, Workload
from lbsync.state.snapshot import Snapshot
from lbsync.status.drains import describe_drain, in_running_drains
from lbsync.sync.controller import Controller
from lbsync.util import clock


def remaining(snapshot: Snapshot, leaving: Collection[str]) -> frozenset[str]:
    """Nodes of another drain do not count: two drains must not each rely on the other's."""
    nodes = (snapshot.desired.node_of[vm] for vm in snapshot.desired.wanted)
    return frozenset(n.name for n in nodes if n.name not in leaving and not marks.draining(n))


def any_remains(snapshot: Snapshot, names: Collection[str]) -> bool:
    return any((node := snapshot.nodes.get(name)) and node.ready for name in names)


class DrainObserver:
    """Reads for a drain. Its answers come from `snapshot`, which `refresh` and `look` renew."""

    def __init__(self, controller: Controller, options: DrainOptions) -> None:
        self._controller = controller
        self.backends = BackendWatch(controller.cache, options.ignored)
        self.refresh()
        self._options = options
        self.pods = Pods(controller.cache.clients.kube)
        self.constraints = Constraints(controller.cache.clients.kube)
        self.disruptions = Disruptions(controller.cache.clients)
        self.health = EndpointHealth(controller.cache.compute, self.backends.reader, lambda: self.snapshot)
        self._served: dict[tuple[str, str], frozenset[str]] = {}
        self._out_since: dict[str, float] = {}
        self._had_room: set[str] = set()
        self._unready_before: set[Pod] = set()

    def refresh(self) -> Snapshot:
        self.snapshot = self.backends.snapshot()
        self._writable = {each.name: each for each in self.snapshot.load_balancers if each.writable}
        return self.snapshot

    async def relist(self) -> None:
        """For a decision that a watch must not make: it may lag, or have hung."""
        await self._controller.cache.reread_cluster()

    async def read_constraints(self, names: Collection[str], services: Collection[ServiceState]) -> None:
        """For the Pods that have been read on these nodes."""
        workloads = self.pods.workloads(names, services)
        pods = [pod for group in workloads.values() for pod in group if pod.node in names]
        if self._options.evict:
            await self.constraints.read(pods, self.snapshot.nodes)
        if self._options.surge:
            await self.constraints.read_deployments(workloads)

    def look(self, names: Collection[str]) -> DrainState:
        snapshot = self.refresh()
        leaving = {name: snapshot.nodes[name] for name in names if name in snapshot.nodes}
        staying = remaining(snapshot, leaving)
        covered = [(s, _distinct(snapshot.endpoints.get(s.key, ()))) for s in self._covered()]
        served = self._note_served(leaving, covered)
        wanted = frozenset[str]().union(*served.values())
        out = (name for name, node in leaving.items() if marks.excluded_by_drain(node))
        self._out_since = {name: self._out_since.get(name, clock.now()) for name in out}
        staying_vms = snapshot.desired.hosts(staying)
        cramped = {wait.subject for wait in self.backends.without_room(snapshot, staying_vms)}
        services = [
            ServiceState(
                service,
                endpoints,
                self.pods.of(service),
                self.health.serving(service, endpoints),
                self.health.serving(service, endpoints, max_age=math.inf),
                self._expected(service.key, (self.pods.of(service) or {}).values()),
                self._lacks_room(service, staying_vms, cramped),
                self._in_wave(service),
                self.health.cut_off(service, endpoints),
            )
            for service, endpoints in covered
            if service.key in wanted
            or marks.EVERY in wanted
            or any(endpoint.node in leaving for endpoint in endpoints)
        ]
        lifeless = frozenset(name for name, node in leaving.items() if self._lifeless(node))
        unreadable = frozenset(name for name, node in leaving.items() if node.malformed)
        replicated = MarkedReplicated(snapshot.nodes.values())
        workloads = {
            key: WorkloadState(
                pods,
                self._expected(key, pods),
                self._had_several(key, pods, replicated),
                self.disruptions.returned(key, pods, leaving),
            )
            for key, pods in self.pods.workloads(leaving, services).items()
        }
        inside = [pod for each in workloads.values() for pod in each.live if pod.node in leaving]
        return DrainState(
            leaving,
            staying,
            services,
            served,
            lifeless,
            unreadable,
            workloads,
            self.constraints.nowhere(inside, self.constraints.hosts(snapshot.nodes, leaving)),
            self.constraints.deployments,
            self.constraints.claims,
            self.disruptions.refused(),
            self._rivals(leaving),
            self._note_unready(leaving, [*services, *workloads.values()]),
        )

    def doubts(self) -> list[Wait]:
        """The Services whose endpoints are not known. Any node may host one of them."""
        snapshot = self.refresh()
        unknown = (
            s for s in self._covered() if not snapshot.services_current or s.key not in snapshot.endpoints
        )
        return [Wait(Cause.UNKNOWN_ENDPOINTS, service.key) for service in unknown]

    def without_room(self, state: DrainState) -> list[Wait]:
        """The load balancers that the remaining nodes have yet to join."""
        staying = self.snapshot.desired.hosts(state.remaining)
        cramped = (
            service for service in self.snapshot.balanced.values() if not self._has_room(service, staying)
        )
        waits = [self._wait(Cause.ROOM, service) for service in cramped]
        return waits + self.backends.without_room(self.snapshot, staying)

    def removals(self, vms: Members) -> list[Wait]:
        """For each target pool that some of these have yet to leave, or may be joining."""
        waits = []
        for each in self.refresh().load_balancers:
            if not each.members.isdisjoint(vms) and (status := self._controller.status(each.name)):
                plan = status.plan
                going = (plan.extra | plan.undecided) - (plan.hold.members if plan.hold else frozenset())
                if not going.isdisjoint(vms):
                    waits.append(self._wait(Cause.REMOVAL, plan.service))
        writes = (write for write in self._controller.in_flight if not write.step.members.isdisjoint(vms))
        return waits + [self._wait(Cause.REMOVAL, write.service) for write in writes]

    def operations(self) -> list[Wait]:
        """For those that others had begun at the last load. An operation does not say whom it adds."""
        changing = (each for each in self.refresh().load_balancers if each.changing and each.writable)
        return [Wait(Cause.OPERATION, each.label) for each in changing if self._controller.status(each.name)]

    def _covered(self) -> Iterator[Service]:
        return filter(self._options.covers, self.snapshot.services.values())

    def _note_served(
        self, leaving: dict[str, Node], covered: list[tuple[Service, list[Endpoint]]]
    ) -> dict[str, frozenset[str]]:
        hosted: dict[str, set[str]] = {
            name: set() for name, n in leaving.items() if not marks.excluded_by_drain(n)
        }
        for service, endpoints in covered:
            for endpoint in endpoints if service.node_bound else ():
                # Once the drain has begun, one that terminates unseen was never ready: we evicted it so.
                name = endpoint.node or ""
                if name in hosted and (
                    endpoint.ready or (endpoint.terminating and not marks.draining(leaving[name]))
                ):
                    hosted[name].add(service.key)
        earlier, self._served = self._served, {}
        for name, keys in hosted.items():
            identity = name, leaving[name].uid
            self._served[identity] = marks.served(leaving[name]).union(keys, earlier.get(identity, ()))
        return {name: keys for (name, _), keys in self._served.items()}

    def _had_several(self, workload: Workload, pods: Collection[Pod], marked: MarkedReplicated) -> bool:
        if self.disruptions.had_several(workload):
            return True
        return self._options.evict_all and (shows_several(workload, pods) or marked.has(workload, pods))

    def _rivals(self, leaving: Collection[str]) -> dict[str, RivalNode]:
        now = self._controller.cache.clients.wall_time()
        others = (node for name, node in self.snapshot.nodes.items() if name not in leaving)
        if not (nodes := list(in_running_drains(others, now))):
            return {}
        drain = describe_drain(self.snapshot, nodes, now)
        return {node.name: RivalNode(marks.rank(node), drain) for node in nodes if not self._lifeless(node)}

    def _note_unready(
        self, leaving: dict[str, Node], groups: Collection[ServiceState | WorkloadState]
    ) -> frozenset[Pod]:
        unready = {pod for group in groups for pod in group.live if not pod.ready}
        if not self.disruptions.evicted:
            self._unready_before |= unready_before(unready, leaving.values())
        return frozenset(unready & self._unready_before)

    def _expected(self, whose: str | Workload, pods: Collection[Pod]) -> int | None:
        """A StatefulSet replaces a Pod only after its end, so one that is ending holds its place."""
        noted = self.disruptions.expected(whose, pods)
        ending = sum(
            pod.workload.kind == "StatefulSet" and not self._lifeless(node)
            for pod in pods
            if pod.terminating and (node := self.snapshot.nodes.get(pod.node or ""))
        )
        return max(noted or 0, ending + sum(not pod.terminating for pod in pods)) if ending else noted

    def _synced_pool(self, service: Service) -> LoadBalancer | None:
        return self._writable.get(target_pool_name(service))

    def _lacks_room(self, service: Service, staying: Members, cramped: Collection[str]) -> Cause | None:
        if not self._has_room(service, staying):
            return Cause.ROOM
        return Cause.BACKEND_ROOM if service.node_bound and service.key in cramped else None

    def _has_room(self, service: Service, staying: Members) -> bool:
        """Whether the remaining nodes are in its target pool.

        Once all have been in it, or Compute refuses some, one will do: others join all day.
        """
        if (pool := self._synced_pool(service)) is None:
            return True
        status = self._controller.status(pool.name)
        if staying <= pool.members or (status and status.error):
            self._had_room.add(pool.name)
        return pool.name in self._had_room and not staying.isdisjoint(pool.members)

    def _in_wave(self, service: Service) -> frozenset[str]:
        if pool := self._synced_pool(service):
            return frozenset(n for n in self._out_since if self.snapshot.desired.vm_of.get(n) in pool.members)
        found = self.snapshot.serving.get(service.key)
        in_use = found.members - found.backends.draining if found and found.backends else frozenset()
        return frozenset(
            name
            for name, since in self._out_since.items()
            if clock.now() < since + HEALTH_INTERVAL or self.snapshot.desired.vm_of.get(name) in in_use
        )

    def _lifeless(self, node: Node) -> bool:
        state = self.snapshot.desired.state(node.vm)
        dead = state is VmState.STOPPED or not node.ready
        return state is VmState.ABSENT or (dead and excluded(node, self.snapshot.version))

    def _wait(self, cause: Cause, service: Service) -> Wait:
        status = self._controller.status(target_pool_name(service))
        return Wait(cause, service.key, status.error.cause if status and status.error else "")


def _distinct(endpoints: Sequence[Endpoint]) -> list[Endpoint]:
    """One endpoint for each Pod, which is ready only if the Pod is.

    A dual-stack Pod is in two slices, and where they differ for a moment, the less ready one speaks.
    """
    found: dict[object, Endpoint] = {}
    true = (replace(e, ready=False) if e.ready and not e.available else e for e in endpoints)
    for endpoint in sorted(true, key=lambda e: (e.ready, e.address)):
        found.setdefault((endpoint.pod, endpoint.pod_uid) if endpoint.pod else endpoint, endpoint)
    return list(found.values())
