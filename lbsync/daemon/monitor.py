"""Tracks the age of drift and each Service's state. Runs on every replica, leader or not."""

import asyncio
from collections.abc import Callable, Iterable
from typing import NoReturn

from lbsync.core.ownership import Scope
from lbsync.state.cache import Cache
from lbsync.state.service_states import ServiceStates, StateChange
from lbsync.state.snapshot import Snapshot
from lbsync.util import clock

_EVERY = 1.0

StateListener = Callable[[Snapshot, StateChange], None]


class Monitor:
    """Takes a snapshot after each change, at most once a second, and times drift and outages."""

    def __init__(
        self, scope: Scope, *, on_state: StateListener, on_snapshot: Callable[[Snapshot], None]
    ) -> None:
        self._scope = scope
        self._on_state = on_state
        self._on_snapshot = on_snapshot
        self._drifted_since: dict[str, float] = {}
        self._states = ServiceStates()
        self._outages = 0
        self._outage_seconds = self._counted_until = 0.0

    @property
    def oldest_drift(self) -> float:
        """Seconds since the longest-lasting drift began."""
        now = clock.now()
        return now - min(self._drifted_since.values(), default=now)

    @property
    def outage_seconds(self) -> float:
        """The Service-seconds spent down or unreachable so far."""
        return self._outage_seconds + self._outages * (clock.now() - self._counted_until)

    async def follow(self, cache: Cache) -> NoReturn:
        with cache.subscribe() as queue:
            while True:
                changed = await queue.next(_EVERY if self._states.in_doubt else None)
                snapshot = cache.followed()
                self._age_drift(
                    snapshot, {*snapshot.balanced, *self._drifted_since} if changed is None else changed
                )
                self._note_states(snapshot)
                self._on_snapshot(snapshot)
                await asyncio.sleep(_EVERY)

    def _age_drift(self, snapshot: Snapshot, names: Iterable[str]) -> None:
        for name in names:
            plan, earlier = snapshot.plan(name, self._scope), self._drifted_since.pop(name, None)
            if plan and (since := plan.drifted_since(earlier, clock.now())) is not None:
                self._drifted_since[name] = since

    def _note_states(self, snapshot: Snapshot) -> None:
        self._outage_seconds, self._counted_until = self.outage_seconds, clock.now()
        self._outages = sum(not service.ignored for service in snapshot.outages)
        for change in self._states.changes(snapshot):
            self._on_state(snapshot, change)
