"""A load balancer of any kind, as the guard, the reports and a drain's waits see it."""

import enum
from collections import defaultdict
from collections.abc import Container, Iterable
from dataclasses import dataclass

from lbsync.core.backend_service import BackendGroup
from lbsync.core.model import NO_MEMBERS, Members, Service
from lbsync.core.orphan_use import OrphanUse
from lbsync.core.ownership import Ownership
from lbsync.core.problem import Problem
from lbsync.util.wording import count, summarize_names


class LoadBalancerKind(enum.StrEnum):
    """The Compute resource that holds a load balancer's members."""

    TARGET_POOL = "target-pool"
    INSTANCE_GROUP = "instance-group"
    NEG = "neg"


@dataclass(frozen=True, slots=True)
class Backends:
    """What only a load balancer on a backend service has."""

    internal: bool = False
    groups: tuple[BackendGroup, ...] = ()
    draining_timeout: float = 0
    """Seconds for which a member that is removed keeps its open connections."""
    draining: Members = NO_MEMBERS
    """The members that Compute says are in that state. Only a NEG says so, and only of healthy ones."""
    in_managed_groups: Members = NO_MEMBERS
    """The members that only their deletion takes out."""
    error: Problem | None = None
    """Why one of its groups could not be read."""

    @property
    def follows_nodes(self) -> bool:
        """Whether Google's controllers keep all of its groups, so that a drain gets a node out of it."""
        return all(group.follows_nodes for group in self.groups)


@dataclass(frozen=True, slots=True)
class LoadBalancer:
    """One load balancer: whose it is, and which VMs it lists."""

    kind: LoadBalancerKind
    name: str
    members: Members
    ownership: Ownership = Ownership.FOREIGN
    service: Service | None = None
    """The Service that is proven to own it."""
    complete: bool = True
    """False when reading it failed in part, so that `members` may be short."""
    partial: bool = False
    """Some of its groups were left unread, because they could not matter."""
    backends: Backends | None = None
    """None for a target pool."""
    changing: bool = False
    """An operation on it was unfinished when it was read. An operation does not say whom it adds."""
    use: OrphanUse | None = None
    """For one that no Service owns: whether it may carry traffic even so. None when that is not known."""

    @property
    def ours(self) -> bool:
        return self.ownership in (Ownership.OURS, Ownership.READ_ONLY)

    @property
    def writable(self) -> bool:
        """Whether lbsync may change its members."""
        return self.kind is LoadBalancerKind.TARGET_POOL and self.ownership is Ownership.OURS

    @property
    def internal(self) -> bool:
        return bool(self.backends and self.backends.internal)

    @property
    def takes_every_node(self) -> bool:
        """Whether Google's controllers add each eligible node to it. A NEG holds only some."""
        return self.kind is not LoadBalancerKind.NEG and (not self.backends or self.backends.follows_nodes)

    @property
    def noun(self) -> str:
        """What a message calls its kind. An "s" makes the plural."""
        if self.kind is LoadBalancerKind.TARGET_POOL:
            return "target pool"
        groups = "NEG" if self.kind is LoadBalancerKind.NEG else "instance-group"
        return f"{'internal' if self.internal else 'external'} {groups} load balancer"

    @property
    def label(self) -> str:
        """What a message calls it."""
        return self.service.key if self.service else self.name

    @property
    def serves(self) -> Service | None:
        """The Service whose clients reach it: its owner, or else the one whose address it has."""
        return self.service or (self.use.service if self.use else None)

    @property
    def in_use(self) -> str | None:
        """For an orphan, why it may still carry traffic."""
        return self.use.reason if self.use and self.ownership is Ownership.ORPHAN else None

    def blocks(self, ignored: Container[str]) -> bool:
        """Whether its members must not be deleted. Our own cannot be ignored: they carry our traffic."""
        if self.ours:
            return True
        return self.name not in ignored and (self.ownership is Ownership.FOREIGN or bool(self.in_use))


@dataclass(frozen=True, slots=True)
class Reference:
    """A load balancer that lists some of the VMs that were asked about."""

    load_balancer: LoadBalancer
    members: Members
    """Those of the VMs that it lists."""
    blocks: bool

    @property
    def exclusive(self) -> bool:
        """Whether it lists nothing else, and would lose all its traffic."""
        return not self.load_balancer.partial and len(self.members) == len(self.load_balancer.members)


def count_by_kind(load_balancers: Iterable[LoadBalancer]) -> str:
    """`2 target pools (shop/api and shop/web) and 1 internal NEG load balancer (shop/db)`."""
    labels = defaultdict(list)
    for each in sorted(load_balancers, key=lambda each: (each.backends is not None, each.noun)):
        labels[each.noun].append(each.label)
    *first, last = [
        f"{count(len(them), noun)} ({summarize_names(them)})" for noun, them in labels.items()
    ] or [""]
    return f"{', '.join(first)} and {last}" if first else last


def references(
    vms: Members, load_balancers: Iterable[LoadBalancer], ignored: Container[str] = ()
) -> list[Reference]:
    overlaps: dict[Members, Members] = {}  # Most load balancers hold the same members.
    found = []
    for each in load_balancers:
        if each.members not in overlaps:
            overlaps[each.members] = each.members & vms
        if overlaps[each.members]:
            found.append(Reference(each, overlaps[each.members], each.blocks(ignored)))
    return sorted(found, key=lambda reference: reference.load_balancer.label)
