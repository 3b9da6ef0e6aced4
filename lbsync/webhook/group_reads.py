"""The members of backend services' groups, which can take longer to read than a request may wait."""

import asyncio
import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field

from lbsync.core.backend_service import BackendGroup, GroupMembers
from lbsync.core.model import Location, Members, VmRef
from lbsync.core.problem import Problem
from lbsync.gce.api import Api
from lbsync.gce.compute import Compute
from lbsync.state.backend_services import read_groups
from lbsync.state.snapshot import Snapshot
from lbsync.util import clock

# What a read found waits this long for the retry of a request that could not wait for it.
KEPT_FOR_RETRY = 120.0
# A read may first have to wait a minute for the budget, and then outrun it.
_LONGEST = 600.0


class StillChecking(Problem):
    """The read outlasts the request. It goes on, and a retry gets its outcome."""

    def __init__(self) -> None:
        super().__init__(
            "lbsync is still checking the load balancers on backend services.",
            "Try again within two minutes to get the answer.",
        )


class MayHaveJoined(Problem):
    """The read outlasts the request, and an earlier one proves nothing of nodes that are not excluded."""

    def __init__(self) -> None:
        super().__init__(
            "Its nodes may have joined a load balancer on a backend service since those were last read, "
            "and there is no time to read them again."
        )


@dataclass(slots=True)
class GroupRead:
    """One read of several groups."""

    began: int
    """The tick."""
    nodes: frozenset[tuple[VmRef, object]]
    """The Nodes as they were just before it began."""
    joinable: set[VmRef]
    """The VMs whose Nodes were not excluded then, or have been seen to change since."""
    members: Mapping[BackendGroup, GroupMembers] = field(default_factory=dict)
    ended_at: float = math.inf

    def still_holds_for(self, group: BackendGroup, vms: Members) -> bool:
        """Whether none of `vms` can have joined the group since.

        ingress-gce takes an excluded node out of its NEGs at once. Of no other group is that certain.
        """
        kept_by_google = group.is_neg and group.follows_nodes
        return kept_by_google and not self.members[group].error and self.joinable.isdisjoint(vms)


class GroupReads:
    """Keeps the latest read of each group in one region. One read runs at a time, of what is missing."""

    def __init__(self, gce: Api, location: Location) -> None:
        self._compute = Compute(gce, location)
        self._latest: dict[BackendGroup, GroupRead] = {}
        self._task: asyncio.Task[None] | None = None

    @property
    def running(self) -> bool:
        return self._task is not None and not self._task.done()

    async def close(self) -> None:
        if self._task:
            self._task.cancel()
            await asyncio.gather(self._task, return_exceptions=True)

    def notice(self, snapshot: Snapshot) -> None:
        """Notes which Nodes have changed since each read began."""
        nodes = _exclusions(snapshot)
        for read in {read.began: read for read in self._latest.values()}.values():
            read.joinable.update(vm for vm, _ in read.nodes ^ nodes)

    def missing(
        self, groups: Collection[BackendGroup], will_do: Callable[[BackendGroup, GroupRead], bool]
    ) -> list[BackendGroup]:
        """Those that have no finished read that will do."""
        latest = ((group, self._latest.get(group)) for group in groups)
        return [group for group, it in latest if not (it and group in it.members and will_do(group, it))]

    async def get(
        self,
        snapshot: Snapshot,
        groups: Collection[BackendGroup],
        will_do: Callable[[BackendGroup, GroupRead], bool],
    ) -> dict[BackendGroup, GroupRead]:
        """A finished read for each group. One that this starts goes on if the caller gives up."""
        while missing := self.missing(groups, will_do):
            if self._task is None or self._task.done():
                joinable = {vm for vm in snapshot.desired.node_of if not _is_excluded(snapshot, vm)}
                read = GroupRead(clock.tick(), _exclusions(snapshot), joinable)
                self._latest.update(dict.fromkeys(missing, read))
                self._task = asyncio.create_task(self._run(read, missing))
            await asyncio.shield(self._task)
        return {group: self._latest[group] for group in groups}

    async def _run(self, read: GroupRead, groups: Collection[BackendGroup]) -> None:
        try:
            async with asyncio.timeout(_LONGEST):
                read.members = await read_groups(self._compute, groups)
        except TimeoutError:
            silent = GroupMembers(error=Problem("Compute does not answer.", "Try again."))
            read.members = dict.fromkeys(groups, silent)
        finally:
            read.ended_at = clock.now()
            asyncio.get_running_loop().call_later(KEPT_FOR_RETRY, self._forget, read)

    def _forget(self, read: GroupRead) -> None:
        self._latest = {group: other for group, other in self._latest.items() if other is not read}


def all_excluded(snapshot: Snapshot, vms: Members) -> bool:
    """Whether Google's controllers keep all of `vms` out. A snapshot of a region alone cannot show that."""
    return snapshot.nodes_current and all(_is_excluded(snapshot, vm) for vm in vms)


def _is_excluded(snapshot: Snapshot, vm: VmRef) -> bool:
    node = snapshot.desired.node_of.get(vm)
    return node is None or node.exclude_label is not None


def _exclusions(snapshot: Snapshot) -> frozenset[tuple[VmRef, object]]:
    """For each Node's VM, all that a drain or an undrain changes."""
    return frozenset(
        (node.vm, (node.uid, node.exclude_label, node.cordoned, frozenset(node.marks.items())))
        for node in snapshot.nodes.values()
        if node.vm
    )
