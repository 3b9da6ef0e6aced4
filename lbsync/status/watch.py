"""`lbsync status --watch`: a new report whenever something has changed."""

import asyncio
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import NoReturn

from lbsync.core.ownership import Scope
from lbsync.core.problem import Problem
from lbsync.state.clients import OUTAGES, Clients
from lbsync.state.every_kind import all_groups, load_with_backend_services
from lbsync.state.snapshot import Snapshot
from lbsync.status.findings import Finding, Severity
from lbsync.status.report import DaemonSummary, StatusReport, read_daemon, read_ports, report_status
from lbsync.util import clock, tasks

_REDRAW = 1.0
# Compute has no watch, so it is polled: this often, but with no more than this share of the read budget.
_POLL, _BUDGET_SHARE = 5.0, 0.25


class StatusWatch:
    """Follows the cluster by its watches, and Compute and the Lease by polling."""

    def __init__(
        self, clients: Clients, scope_of: Callable[[Snapshot], Scope], lease_namespace: str | None
    ) -> None:
        self._clients = clients
        self._scope_of = scope_of
        self._lease_namespace = lease_namespace
        self._daemon = DaemonSummary("unknown")
        self._ports: Mapping[str, int] | Problem = {}
        self._failure: Problem | None = None

    async def run(self, show: Callable[[StatusReport], None]) -> NoReturn:
        """Calls `show` once a second. An outage is shown as a doubt, and waited out."""
        self._cache, self._backends = await load_with_backend_services(self._clients)
        first = self._cache.snapshot()
        first.raise_if_none_found()
        scope = self._scope_of(first)
        await self._read_the_rest()
        async with self._cache.following(), tasks.background(self._keep_polling()):
            while True:
                show(self._report(scope))
                await asyncio.sleep(_REDRAW)

    def _snapshot(self) -> Snapshot:
        return self._cache.snapshot().with_backends(self._backends.view)

    def _report(self, scope: Scope) -> StatusReport:
        snapshot = self._snapshot()
        report = report_status(snapshot, scope, self._daemon, self._ports, self._clients.wall_time())
        if self._failure or not (snapshot.nodes_current and snapshot.services_current):
            why = self._failure.cause if self._failure else "The API server's watches are broken."
            stale = Finding("not_checked", f"This view may be out of date. {why}", severity=Severity.DOUBT)
            return replace(report, findings=[stale, *report.findings])
        return report

    async def _read_the_rest(self) -> None:
        await self._backends.load_serving(all_groups(self._snapshot()))
        self._daemon = await read_daemon(self._clients, self._lease_namespace)
        self._ports = await read_ports(self._clients, self._snapshot())

    async def _keep_polling(self) -> NoReturn:
        gce = self._clients.gce
        calls, took = gce.calls.total(), 0.0
        while True:
            await asyncio.sleep(max(_POLL, 4 * took, 60 * calls / (gce.budget.reads.limit * _BUDGET_SHARE)))
            began, before = clock.now(), gce.calls.total()
            try:
                await self._backends.load_list()
                await self._cache.resync()
                await self._backends.identify(self._cache.snapshot().owners)
                await self._read_the_rest()
                self._failure = None
            except OUTAGES as error:
                self._failure = error
            calls, took = gce.calls.total() - before, clock.now() - began
