"""What a drain decides from, as plain values."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Self

from lbsync.core.model import Endpoint, Node, Service
from lbsync.drain.waits import Cause
from lbsync.kube.deployments import Deployment
from lbsync.kube.pods import Pod, Workload
from lbsync.kube.volumes import VolumeClaim


@dataclass(frozen=True, slots=True)
class Limit:
    """A number of a Service's endpoints or a workload's Pods, or a share of them."""

    amount: int = 10
    percent: bool = True

    @classmethod
    def parse(cls, text: str) -> Self:
        match = re.fullmatch(r"([0-9]{1,7})(%?)", text.strip())
        if not match or int(match[1]) < 1 or (match[2] and int(match[1]) > 100):
            raise ValueError("is not a limit; give a number from 1, such as 2, or a share from 1% to 100%")
        return cls(int(match[1]), bool(match[2]))

    def of(self, endpoints: int) -> int:
        return max(1, endpoints * self.amount // 100) if self.percent else self.amount

    def __str__(self) -> str:
        return f"{self.amount}{'%' * self.percent}"


@dataclass(frozen=True, slots=True)
class DrainOptions:
    """The options of `lbsync drain`."""

    evict: bool = True
    evict_last: bool = False
    evict_all: bool = True
    max_unavailable: Limit = field(default_factory=Limit)
    ignored: tuple[str, ...] = ()
    """Load balancers of no Service that are not to block."""
    evict_last_of: tuple[str, ...] = ()
    """The keys of the Services for which `evict_last` holds."""
    surge: bool = False
    delete_emptydir_data: bool = False
    consented: frozenset[Workload] = frozenset()
    """The workloads for which a person has given that consent at the prompt."""
    accept_outage: bool = False
    """The nodes are clear even while a Service has all its ready endpoints on them."""

    def lacks_consent(self, pod: Pod) -> bool:
        return pod.needs_consent and not (self.delete_emptydir_data or pod.workload in self.consented)

    def may_evict_last(self, service: Service) -> bool:
        return self.evict_last or service.key in self.evict_last_of

    def covers(self, service: Service) -> bool:
        """Whether the drain moves its endpoints, a few at a time."""
        return service.node_bound or (self.evict_all and service.balanced)


@dataclass(frozen=True, slots=True)
class ServiceState:
    """A Service that the drain bears on."""

    service: Service
    endpoints: Sequence[Endpoint]
    pods: Mapping[str, Pod] | None = None
    """Its unfinished Pods by name, endpoints or not. None when they have not been read."""
    serving: frozenset[Endpoint] = frozenset()
    """Those known to get traffic. Of the others, some have not been asked about."""
    arrived: frozenset[Endpoint] = frozenset()
    """Those that were serving when last asked about, however long ago. They have stopped moving."""
    expected: int | None = None
    """How many Pods it had before the latest evictions."""
    lacks_room: Cause | None = None
    """Set until the remaining nodes are in its load balancer."""
    in_wave: frozenset[str] = frozenset()
    """Labelled nodes that its load balancer may still be using."""
    cut_off: frozenset[Endpoint] = frozenset()
    """Those known to get no traffic, because their node is out of the load balancer."""

    def pod_of(self, endpoint: Endpoint) -> Pod | None:
        pod = (self.pods or {}).get(endpoint.pod or "")
        return pod if pod and endpoint.pod_uid in (None, pod.uid) else None

    @property
    def live(self) -> list[Pod]:
        return [pod for pod in (self.pods or {}).values() if not pod.terminating]

    @property
    def size(self) -> int:
        return max(self.expected or 0, sum(not endpoint.terminating for endpoint in self.endpoints))


@dataclass(frozen=True, slots=True)
class WorkloadState:
    """A workload that has Pods on the leaving nodes."""

    pods: Sequence[Pod]
    """Without `evict_all`, only those behind the Services."""
    expected: int | None = None
    """How many Pods it had before the latest evictions."""
    had_several: bool = False
    """It has had more than one replica during the drain, in this run or an earlier one."""
    returned: Pod | None = None
    """A replacement that has landed on a leaving node."""

    @property
    def live(self) -> list[Pod]:
        return [pod for pod in self.pods if not pod.terminating]

    @property
    def size(self) -> int:
        return max(self.expected or 0, len(self.live))


@dataclass(frozen=True, slots=True)
class RivalNode:
    """A node of another drain that is running."""

    rank: tuple[float, str]
    drain: str
    """What a message calls that drain."""


@dataclass(frozen=True, slots=True)
class DrainState:
    """The nodes of one drain, and what runs on them, at one moment."""

    leaving: Mapping[str, Node]
    remaining: frozenset[str]
    """The eligible nodes that no drain has marked."""
    services: Sequence[ServiceState] = ()
    served: Mapping[str, frozenset[str]] = field(default_factory=dict)
    """By leaving node, the Services that it has served during the drain."""
    lifeless: frozenset[str] = frozenset()
    """Leaving nodes that are dead and out anyway. No kubelet will ever end their endpoints."""
    unreadable: frozenset[str] = frozenset()
    """Leaving nodes that cannot be parsed, and so cannot be cordoned or labelled."""
    workloads: Mapping[Workload, WorkloadState] = field(default_factory=dict)
    nowhere: Mapping[Pod, str] = field(default_factory=dict)
    """The Pods that no other node would take, each with what keeps it."""
    deployments: Mapping[Workload, Deployment] = field(default_factory=dict)
    """With `surge`, those that may be restarted."""
    claims: Mapping[str, VolumeClaim] = field(default_factory=dict)
    refused: Mapping[str, str] = field(default_factory=dict)
    """By Pod UID, why its eviction or its surge was refused a moment ago."""
    rivals: Mapping[str, RivalNode] = field(default_factory=dict)
    unready_before: frozenset[Pod] = frozenset()
    """The Pods that were unready before the drain, and still are."""

    def accepting_outage(self, options: DrainOptions) -> set[Workload]:
        """The workloads whose last ready Pod may go."""
        if options.evict_last:
            return set(self.workloads)
        accepted = (each for each in self.services if options.may_evict_last(each.service))
        return {pod.workload for each in accepted for pod in each.live}

    def inside(self, node: str | None) -> bool:
        """Whether it is a leaving node whose Pods have to move."""
        return node in self.leaving and node not in self.lifeless

    def evictable(self, node: str | None) -> bool:
        return self.inside(node) and node not in self.unreadable
