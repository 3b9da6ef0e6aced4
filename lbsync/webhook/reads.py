"""The guard's reads, shared between admission requests so that a storm of retries costs what one does.

A read continues after its request times out, because reading backend groups can take longer than a request.
"""

import asyncio
import weakref
from collections.abc import Awaitable, Callable, Collection, Hashable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

from lbsync.core.backend_service import BackendGroup, GroupMembers
from lbsync.core.model import Location, Members, VmRef
from lbsync.core.parts import Part
from lbsync.core.problem import Problem
from lbsync.gce.compute import Compute
from lbsync.guard.reads import GuardReads
from lbsync.state.backend_services import read_groups
from lbsync.state.clients import Clients
from lbsync.state.snapshot import Snapshot
from lbsync.util.shared_reads import SharedReads

T = TypeVar("T")

# Seconds for which a finished read can be reused to refuse a request.
REUSE = 2.0
# Seconds for which a read of groups is kept for the retry of a request that timed out.
KEPT_FOR_RETRY = 120.0
# The least time between two reads of the same data. REUSE applies once a third of the read budget is used.
_MIN_INTERVAL = 0.2
# Timeouts for reads, far beyond any admission's: a slow read may still serve a retry, but a hung one must
# end.
# A read of groups may wait a minute for the budget, and then need more than a minute's budget.
_LONGEST, _LONGEST_FOR_GROUPS = 60.0, 600.0


class StillChecking(Problem):
    """The request timed out before the read ended. The read continues, and a retry gets its result."""

    def __init__(self) -> None:
        super().__init__(
            "lbsync is still checking the load balancers on backend services.",
            "Try again within two minutes to get the answer.",
        )


class MayHaveJoined(Problem):
    """There is no time for a new read, and nodes that are not excluded may have joined since the last."""

    def __init__(self) -> None:
        super().__init__(
            "Its nodes may have joined a load balancer on a backend service since those were last read, "
            "and there is no time to read them again."
        )


class _Joinable:
    """The VMs that may have joined a NEG since a read began: those not excluded then, or changed since."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.vms = {vm for vm in snapshot.desired.node_of if not _is_excluded(snapshot, vm)}
        self._nodes = _drain_states(snapshot)

    def notice(self, snapshot: Snapshot) -> None:
        self.vms.update(vm for vm, _ in self._nodes ^ _drain_states(snapshot))


_GroupKey = tuple[Location, BackendGroup]


class WebhookReads:
    """The reads that all of one replica's requests share."""

    def __init__(self, clients: Clients) -> None:
        reads = clients.gce.budget.reads
        self.snapshots = SharedReads[Hashable, Any](
            keep=REUSE,
            not_before=lambda last: last + (_MIN_INTERVAL if reads.used < reads.limit / 3 else REUSE),
            outlive_askers=True,
        )
        self.groups = SharedReads[_GroupKey, tuple[GroupMembers, _Joinable]](
            keep=KEPT_FOR_RETRY, outlive_askers=True
        )
        self.joinable = weakref.WeakSet[_Joinable]()
        self._clients = clients

    def since(self, tick: int, *, deadline: float, is_retry: bool) -> GuardReads:
        """One request's view: only reads that began after `tick`. With 0, any running or recent read."""
        return _RequestReads(
            self._clients, self.snapshots, tick, replica=self, deadline=deadline, is_retry=is_retry
        )

    def notice(self, snapshot: Snapshot) -> None:
        """Notes which Nodes have changed since each read of groups began."""
        for each in self.joinable:
            each.notice(snapshot)

    async def close(self) -> None:
        await asyncio.gather(self.snapshots.close(), self.groups.close())


@dataclass(kw_only=True)
class _RequestReads(GuardReads):
    replica: WebhookReads
    deadline: float
    """When to stop waiting for the members of backend services."""
    is_retry: bool
    """Whether an earlier request for the same node pool timed out waiting for its reads."""

    async def backend_groups(
        self, snapshot: Snapshot, groups: frozenset[BackendGroup], vms: Members
    ) -> Mapping[BackendGroup, GroupMembers]:
        """Reads the groups. A retry reuses an older read of a group that none of `vms` can have joined."""
        shared, budget = self.replica.groups, self.clients.gce.budget
        self.replica.notice(snapshot)  # A read may have begun from an older snapshot than this.
        excluded = snapshot.has(Part.NODES) and all(_is_excluded(snapshot, vm) for vm in vms)
        keys = [(snapshot.location, group) for group in sorted(groups)]
        found = {
            key: read
            for key in (keys if self.is_retry else ())
            if (read := shared.latest(key))
            if read.began > self.after or (excluded and _still_valid(key[1], *read.value, vms))
        }
        missing = [key for key in keys if key not in found]

        # With nodes that are not excluded, a read that ends too late is useless to a retry too, and only
        # delays the next read.
        now_or_never = bool(self.after) and self.is_retry and not excluded
        if now_or_never and len(missing) > budget.reads.limit - budget.reads.used:
            raise MayHaveJoined

        async def read_these(these: Collection[_GroupKey]) -> dict[_GroupKey, tuple[GroupMembers, _Joinable]]:
            members = await self._read_groups(snapshot.location, [group for _, group in these])
            return {key: (members[key[1]], joinable) for key in these}

        self.replica.joinable.add(joinable := _Joinable(snapshot))
        # A read can be reused to refuse for as long as the budget takes to recover from it.
        max_age = max(REUSE, budget.share(1).interval(len(groups)))
        try:
            async with asyncio.timeout_at(self.deadline):
                found |= await shared.get_many(missing, read_these, after=self.after, max_age=max_age)
        except TimeoutError:
            raise (MayHaveJoined if now_or_never else StillChecking) from None
        self.oldest = min(self.oldest, *(read.began for read in found.values()))
        return {group: read.value[0] for (_, group), read in found.items()}

    async def _read_groups(
        self, location: Location, groups: Collection[BackendGroup]
    ) -> dict[BackendGroup, GroupMembers]:
        try:
            async with asyncio.timeout(_LONGEST_FOR_GROUPS):
                return await read_groups(Compute(self.clients.gce, location), groups)
        except TimeoutError:
            return dict.fromkeys(
                groups, GroupMembers(error=Problem("Compute does not answer.", "Try again."))
            )

    async def _read_cluster(self) -> Snapshot:
        self.replica.notice(snapshot := await super()._read_cluster())
        return snapshot

    async def _attempt(self, read: Callable[[], Awaitable[T]]) -> T | Problem:
        try:
            async with asyncio.timeout(_LONGEST):
                return await super()._attempt(read)
        except TimeoutError:
            return Problem("The API server or Compute does not answer.", "Try again.")


def _still_valid(group: BackendGroup, members: GroupMembers, joinable: _Joinable, vms: Members) -> bool:
    """Whether an earlier read of the group is still valid for `vms`.

    This holds only for ingress-gce's NEGs, from which it removes an excluded node at once.
    """
    return group.is_neg and group.follows_nodes and not members.error and joinable.vms.isdisjoint(vms)


def _is_excluded(snapshot: Snapshot, vm: VmRef) -> bool:
    node = snapshot.desired.node_of.get(vm)
    return node is None or node.exclude_label is not None


def _drain_states(snapshot: Snapshot) -> frozenset[tuple[VmRef, object]]:
    """Each Node's VM, with the Node's fields that a drain or an undrain changes."""
    return frozenset(
        (node.vm, (node.uid, node.exclude_label, node.cordoned, frozenset(node.marks.items())))
        for node in snapshot.nodes.values()
        if node.vm
    )
