"""The reads that the guard's answer rests on: of the cluster, of a region alone, and of groups."""

import math
from collections.abc import Awaitable, Callable, Collection, Hashable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

from lbsync.core.backend_service import BackendGroup, GroupMembers
from lbsync.core.model import Location, Members
from lbsync.core.parts import Part
from lbsync.core.plan import Priority
from lbsync.core.problem import Problem
from lbsync.gce.api import Api
from lbsync.gce.budget import Waiter
from lbsync.gce.compute import Compute
from lbsync.gce.groups import InstanceGroup, managed_vms
from lbsync.gce.records import Operation
from lbsync.state.backend_services import read_groups
from lbsync.state.cache import Cache, load_cache
from lbsync.state.clients import Clients
from lbsync.state.snapshot import Snapshot
from lbsync.util import tasks
from lbsync.util.shared_reads import SharedReads

T = TypeVar("T")


@dataclass
class GuardReads:
    """The source of a check's data. Each thing is read once, and a failure is remembered too."""

    clients: Clients
    shared: SharedReads[Hashable, Any] = field(default_factory=SharedReads)
    after: int = 0
    """Cached reads are used only if they began after this tick."""
    oldest: float = math.inf
    """The tick at which the oldest read returned so far began."""

    async def cluster(self) -> Snapshot:
        """A snapshot of the cluster without the backend groups, which are chosen for each node pool."""
        return await self._get("cluster", self._read_cluster)

    async def region(self, location: Location) -> Snapshot:
        async def read() -> Snapshot:
            cache = Cache.of_region(self.clients, location)
            await cache.read(Part.LOAD_BALANCERS)
            return cache.snapshot()

        return await self._get(location, read)

    async def instance_group(self, group: InstanceGroup) -> Members | None:
        """The VMs of a node pool's own group. None for one that does not exist."""

        async def read() -> Members | None:
            try:
                return await managed_vms(self.clients.gce, group, Waiter(Priority.RESCUE))
            except Problem as error:
                raise Problem(
                    f"Instance group {group} cannot be read. {error.cause}", error.remedy
                ) from error

        return await self._get(group, read)

    async def backend_groups(
        self, snapshot: Snapshot, groups: frozenset[BackendGroup], vms: Members
    ) -> Mapping[BackendGroup, GroupMembers]:
        """The members of the snapshot's `groups`, to tell whether they hold any of `vms`."""
        compute = Compute(self.clients.gce, snapshot.location)

        async def read(keys: Collection[Any]) -> dict[Hashable, GroupMembers]:
            members = await read_groups(compute, [group for _, group in keys])
            return {key: members[key[1]] for key in keys}

        found = await self.shared.get_many([(compute.location, group) for group in groups], read)
        return {group: found[compute.location, group].value for group in groups}

    async def _read_cluster(self) -> Snapshot:
        cache = await load_cache(self.clients, Part.TO_SYNC | Part.OPERATIONS | Part.LOAD_BALANCERS)
        return cache.snapshot()

    async def _attempt(self, read: Callable[[], Awaitable[T]]) -> T | Problem:
        try:
            return await read()
        except Problem as problem:
            return problem

    async def _get(self, key: Hashable, read: Callable[[], Awaitable[T]]) -> T:
        found = await self.shared.get(key, partial(self._attempt, read), after=self.after)
        outcome: T | Problem = found.value
        if isinstance(outcome, Problem):
            raise Problem(outcome.cause, outcome.remedy)
        self.oldest = min(self.oldest, found.began)
        return outcome


def our_operations(snapshot: Snapshot) -> list[Operation]:
    """The unfinished operations on this cluster's target pools."""
    return [
        each for name, running in snapshot.operations.items() if name in snapshot.balanced for each in running
    ]


async def wait_for_operations(api: Api, snapshot: Snapshot) -> None:
    """Waits for the operations that were running on our target pools when the snapshot was read."""
    compute = Compute(api, snapshot.location)
    await tasks.gather(
        *(compute.finished(each, Waiter(Priority.RESCUE)) for each in our_operations(snapshot))
    )
