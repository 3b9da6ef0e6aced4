"""Turns changes of the cache into work: a reconciler for each target pool, all in parallel."""

import asyncio
import contextlib
from collections.abc import Iterator
from dataclasses import replace
from typing import NoReturn

from lbsync.core.ownership import Scope
from lbsync.state.cache import Cache
from lbsync.state.changes import Changes
from lbsync.sync.listener import Listener, Write
from lbsync.sync.planner import Planner
from lbsync.sync.reconciler import ReconcileOptions, Reconciler, TargetPoolStatus
from lbsync.util import clock, tasks

# Seconds of planning between two chances for other tasks to run. Renewing the Lease takes a dozen of those.
_TIME_SLICE = 0.01


class Controller:
    """Keeps the target pools in a scope in sync.

    It writes only while `run` runs. After cancelling that, load the cache afresh before running it again.
    """

    def __init__(
        self,
        cache: Cache,
        scope: Scope,
        options: ReconcileOptions | None = None,
        listener: Listener | None = None,
    ) -> None:
        self.cache = cache
        self._options = options or ReconcileOptions()
        self._planner = Planner(cache, scope, self._options.force)
        self._listener = listener or Listener()
        self._reconcilers: dict[str, Reconciler] = {}
        self._running: set[str] = set()
        self._alarms: dict[str, float] = {}
        self._queue = Changes()
        self._idle = asyncio.Event()

    @property
    def scope(self) -> Scope:
        return self._planner.scope

    @property
    def in_flight(self) -> list[Write]:
        """The writes whose outcome is not known yet. After a cancellation they may still take effect."""
        return [reconciler.writing for reconciler in self._reconcilers.values() if reconciler.writing]

    def status(self, name: str) -> TargetPoolStatus | None:
        """None for a target pool that is gone, or not in scope."""
        if reconciler := self._reconcilers.get(name):
            return reconciler.status()
        plan = self._planner.plan(name)
        return TargetPoolStatus(plan) if plan else None

    def statuses(self) -> dict[str, TargetPoolStatus]:
        """Of every target pool in scope, by name."""
        return {name: status for name in self.cache.cluster.balanced if (status := self.status(name))}

    @contextlib.contextmanager
    def syncing_every_policy(self) -> Iterator[None]:
        """During the block it also syncs the target pools of `Cluster` Services, as a drain needs."""
        usual = self.scope
        self._set_scope(replace(usual, cluster_policy=True))
        try:
            yield
        finally:
            self._set_scope(usual)

    async def idle(self) -> None:
        """Returns once no target pool has a step left that could be made now."""
        self._idle.clear()
        self._queue.add_all()
        await self._idle.wait()

    async def run(self) -> NoReturn:
        self._running.clear()
        for reconciler in self._reconcilers.values():
            reconciler.writing = None
        with self.cache.subscribe() as self._queue:
            async with tasks.group() as group:
                while True:
                    for reconciler in await self._observe_all(await self._changed()):
                        group.create_task(self._work(reconciler))
                    if not self._running and not self._queue.pending:
                        self._idle.set()
        raise AssertionError("unreachable")

    def _set_scope(self, scope: Scope) -> None:
        self._planner.scope = scope
        self._queue.add_all()

    async def _changed(self) -> list[str]:
        alarm = min(self._alarms.values(), default=None)
        names = await self._queue.next(None if alarm is None else max(0.0, alarm - clock.now()))
        if names is None:
            return list(dict.fromkeys([*self.cache.cluster.balanced, *self._reconcilers]))
        return names + [name for name, when in self._alarms.items() if when <= clock.now()]

    def _reconciler(self, name: str) -> Reconciler | None:
        if name not in self._reconcilers and (service := self.cache.cluster.balanced.get(name)):
            self._reconcilers[name] = Reconciler(name, service, self._planner, self._options, self._listener)
        return self._reconcilers.get(name)

    async def _observe_all(self, names: list[str]) -> list[Reconciler]:
        """The reconcilers with new work. They start together, so that the budget can choose among them."""
        starting, yielded_at = [], clock.now()
        for name in names:
            if reconciler := self._observe(name):
                self._running.add(name)
                starting.append(reconciler)
            if clock.now() > yielded_at + _TIME_SLICE:
                await asyncio.sleep(0)
                yielded_at = clock.now()
        return starting

    def _observe(self, name: str) -> Reconciler | None:
        """Plans one target pool again. Returns its reconciler if that has work and is not yet running."""
        self._alarms.pop(name, None)
        if (reconciler := self._reconciler(name)) is None:
            return None
        plan = reconciler.observe()
        if name in self._running:
            return None
        if plan is None:
            del self._reconcilers[name]
        elif (plan.steps or name in self.cache.pools.operations) and not reconciler.gave_up:
            return reconciler
        elif wake_at := reconciler.wake_at:
            self._alarms[name] = wake_at
        return None

    async def _work(self, reconciler: Reconciler) -> None:
        await reconciler.run()
        self._running.discard(reconciler.name)
        self._queue.add([reconciler.name])
