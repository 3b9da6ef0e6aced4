"""Sharing a drain's writes with the daemon, which sees the same labels and would send the same writes."""

import asyncio
from collections.abc import Mapping
from typing import NoReturn

import structlog

from lbsync.core.model import Service
from lbsync.core.parts import Part
from lbsync.core.plan import Priority, Step
from lbsync.core.problem import Problem
from lbsync.kube import errors
from lbsync.kube.objects import marks
from lbsync.kube.objects.lease import find_leases
from lbsync.state.cache import Cache
from lbsync.sync.controller import Controller
from lbsync.util import clock

log = structlog.get_logger()

_POLL = 2.0
_LEASE_FRESH = 10.0
# Several times what an operation usually takes.
_TAKE_OVER = 30.0
# A daemon that has been writing may have spent this minute's budget.
_TAKE_OVER_AFTER_WRITES = 60.0 + _TAKE_OVER


class DaemonShare:
    """Leaves the daemon's target pools to the daemon, for as long as it makes progress."""

    def __init__(self, cache: Cache) -> None:
        self._cache = cache
        self._writing = self._every_policy = self._stuck = False

    def takes(self, service: Service) -> bool:
        return self._writing and not self._stuck and (service.local or self._every_policy)

    async def read_lease(self) -> None:
        """Without a readable Lease the command writes by itself, which is always safe."""
        clients = self._cache.clients
        try:
            leases = await find_leases(clients.kube.once(5), None)
        except errors.KubeError:
            leases = []
        leaders = [lease for lease in leases if lease.held(clients.wall_time()) and not lease.paused]
        requested = any(map(marks.requested, self._cache.snapshot().nodes.values()))
        self._writing = bool(leaders)
        self._every_policy = requested or any(lease.every_policy for lease in leaders)

    async def follow(self, controller: Controller) -> NoReturn:
        """No watch reports the daemon's writes, so the target pools are listed while some are due."""
        progress_at = lease_at = clock.now()
        allowed = _TAKE_OVER
        while True:
            await asyncio.sleep(_POLL)
            if clock.now() >= lease_at + _LEASE_FRESH:
                await self.read_lease()
                lease_at = clock.now()
            if due := self._due(controller):
                try:
                    await self._cache.read(Part.TARGET_POOLS, priority=Priority.BACKGROUND)
                except Problem as error:
                    log.info("Cannot see what the daemon has written", error=error.cause)
            if not due:
                progress_at = clock.now()
            elif not due.items() <= self._due(controller).items():
                progress_at, allowed = clock.now(), _TAKE_OVER_AFTER_WRITES
            elif clock.now() >= progress_at + allowed:
                self._stuck = True
                log.warning("The daemon is not getting on with its writes, so this drain makes them")

    def _due(self, controller: Controller) -> Mapping[str, Step]:
        statuses = controller.statuses() if self._writing and not self._stuck else {}
        plans = ((name, status.plan) for name, status in statuses.items())
        return {name: plan.steps[0] for name, plan in plans if plan.steps and self.takes(plan.service)}
