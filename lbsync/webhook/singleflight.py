"""Reads that many admission requests share, so that a storm of retries costs what one request does."""

import asyncio
import functools
import math
from collections.abc import Awaitable, Callable, Hashable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

from lbsync.core.backend_service import BackendGroup, GroupMembers
from lbsync.core.model import Location, Members
from lbsync.core.problem import Problem
from lbsync.gce.api import Api
from lbsync.gce.budget import WINDOW
from lbsync.gce.groups import InstanceGroup
from lbsync.guard.reads import read_cluster, read_group, read_region
from lbsync.state.clients import Clients
from lbsync.state.snapshot import Snapshot
from lbsync.util import clock
from lbsync.webhook.group_reads import (
    KEPT_FOR_RETRY,
    GroupRead,
    GroupReads,
    MayHaveJoined,
    StillChecking,
    all_excluded,
)

T = TypeVar("T")

# A finished read may refuse again for this long.
REUSE = 2.0
# The least time from one read of a thing to the next; REUSE once a third of the read budget is gone.
_GAP = 0.2
# Far past any admission timeout: a slow read may still serve a retry, but a hung one must make way.
_LONGEST = 60.0


@dataclass(slots=True)
class _Read:
    """One read, running or waiting its turn."""

    outcome: asyncio.Task[Any]
    began: int | None = None
    """The tick. None while it waits its turn."""
    began_at: float = 0.0
    ended_at: float = math.inf


class Singleflight:
    """For each thing, one read runs and at most one waits. None ends because a request gives up."""

    def __init__(self, gce: Api, clients: Clients | None) -> None:
        self._gce = gce
        self._clients = clients
        self._reads: dict[Hashable, list[_Read]] = {}
        self._groups: dict[Location, GroupReads] = {}

    def since(self, tick: int, *, deadline: float, is_retry: bool = False) -> "Since":
        """A source whose reads all began after this tick. For 0, any that is running or just done will do."""
        return Since(self, self._gce, self._clients, tick, deadline, is_retry)

    def groups(self, location: Location) -> GroupReads:
        if location not in self._groups:
            self._groups[location] = GroupReads(self._gce, location)
        return self._groups[location]

    @property
    def is_reading_groups(self) -> bool:
        return any(reads.running for reads in self._groups.values())

    async def close(self) -> None:
        running = [read.outcome for reads in self._reads.values() for read in reads]
        for task in running:
            task.cancel()
        await asyncio.gather(*running, *(it.close() for it in self._groups.values()), return_exceptions=True)

    async def get(self, key: Hashable, make: Callable[[], Awaitable[T]], after: int) -> tuple[T, int]:
        """The outcome of a read that began after `after` and is running or just done, and its tick."""
        reads, oldest = self._reads.setdefault(key, []), clock.now() - REUSE
        usable = [it for it in reads if it.began is None or (it.began > after and it.ended_at >= oldest)]
        if not usable:
            reads.append(_Read(asyncio.create_task(self._run(key, make))))
        read = (usable or reads[-1:])[0]
        outcome: T | Problem = await asyncio.shield(read.outcome)
        if isinstance(outcome, Problem):
            raise Problem(outcome.cause, outcome.remedy)
        return outcome, read.began or 0

    async def _run(self, key: Hashable, make: Callable[[], Awaitable[T]]) -> T | Problem:
        *earlier, read = self._reads[key]
        try:
            if earlier:
                await asyncio.wait([earlier[-1].outcome])
                limiter = self._gce.budget.reads
                gap = _GAP if limiter.used < limiter.limit / 3 else REUSE
                await asyncio.sleep(earlier[-1].began_at + gap - clock.now())
            read.began, read.began_at = clock.tick(), clock.now()
            async with asyncio.timeout(_LONGEST):
                return await make()
        except TimeoutError:
            return Problem("The API server or Compute does not answer.", "Try again.")
        except Problem as problem:
            return problem
        finally:
            read.ended_at = clock.now()
            for stale in earlier:
                self._forget(key, stale)
            asyncio.get_running_loop().call_later(REUSE, self._forget, key, read)

    def _forget(self, key: Hashable, read: _Read) -> None:
        self._reads[key] = [other for other in self._reads.get(key, ()) if other is not read]
        if not self._reads[key]:
            del self._reads[key]


@dataclass(slots=True)
class Since:
    """One request's source of reads that all began after one tick."""

    reads: Singleflight
    gce: Api
    clients: Clients | None
    tick: int
    deadline: float
    """When to stop waiting for the members of backend services."""
    is_retry: bool
    """An earlier request for the same node pool could not wait for its reads."""
    oldest: float = math.inf
    """The tick of the oldest read that it has given out."""

    async def cluster(self) -> Snapshot:
        if self.clients is None:
            raise Problem("There is no cluster to read.")
        return await self._get("cluster", functools.partial(self._read_cluster, self.clients))

    async def region(self, location: Location) -> Snapshot:
        return await self._get(location, functools.partial(read_region, self.gce, location))

    async def group(self, group: InstanceGroup) -> Members | None:
        return await self._get(group, functools.partial(read_group, self.gce, group))

    async def backend_groups(
        self, snapshot: Snapshot, groups: frozenset[BackendGroup], vms: Members
    ) -> Mapping[BackendGroup, GroupMembers]:
        """A retry also gets a read from before its tick, of a group that none of `vms` can have joined."""
        reads, limiter = self.reads.groups(snapshot.location), self.gce.budget.reads
        excluded = all_excluded(snapshot, vms)
        reads.notice(snapshot)  # A read may have begun, from an older snapshot, since this one was made.
        # A read may refuse again for as long as the budget takes to earn it back.
        max_age = KEPT_FOR_RETRY if self.is_retry else max(REUSE, WINDOW * len(groups) / limiter.limit)
        oldest = clock.now() - max_age

        def will_do(group: BackendGroup, read: GroupRead) -> bool:
            if read.began > self.tick:
                return read.ended_at >= oldest
            return self.is_retry and excluded and read.still_holds_for(group, vms)

        # A read that this request cannot wait for would then serve no retry either, and only delay the next.
        now_or_never = bool(self.tick) and self.is_retry and not excluded
        if now_or_never and len(reads.missing(groups, will_do)) > limiter.limit - limiter.used:
            raise MayHaveJoined
        try:
            async with asyncio.timeout_at(self.deadline):
                found = await reads.get(snapshot, groups, will_do)
        except TimeoutError:
            raise (MayHaveJoined if now_or_never else StillChecking) from None
        self.oldest = min(self.oldest, *(read.began for read in found.values()))
        return {group: read.members[group] for group, read in found.items()}

    async def _read_cluster(self, clients: Clients) -> Snapshot:
        snapshot = await read_cluster(clients)
        self.reads.groups(snapshot.location).notice(snapshot)
        return snapshot

    async def _get(self, key: Hashable, make: Callable[[], Awaitable[T]]) -> T:
        outcome, began = await self.reads.get(key, make, self.tick)
        self.oldest = min(self.oldest, began)
        return outcome
