"""Which ready endpoints get traffic. `getHealth` takes a call for each, so it is asked only when needed."""

import asyncio
import contextlib
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import structlog

from lbsync.core.load_balancer import LoadBalancer
from lbsync.core.model import HEALTH_INTERVAL, Endpoint, Service, VmRef
from lbsync.core.plan import Priority
from lbsync.gce import errors
from lbsync.gce.budget import Waiter
from lbsync.gce.compute import Compute
from lbsync.state.backend_services import BackendServices
from lbsync.state.snapshot import Snapshot
from lbsync.util import clock, tasks
from lbsync.util.backoff import Backoff

log = structlog.get_logger()

_TRUSTED_FOR = 60.0
# An endpoint that is about to serve is asked about often: the first few repeats do not back off.
_QUICK_ASKS, _ASK_AGAIN = 8, Backoff(HEALTH_INTERVAL / 2, 30.0, factor=1.25)
# The most Services that step 1 asks about, and the seconds that it gives them.
_SAMPLE, _SAMPLE_DUE = 100, 2.0


@dataclass(slots=True)
class _HealthRecord:
    """What is known of one endpoint's health. It is kept for as long as the endpoint is ready."""

    ready_since: float
    healthy_at: float | None = None
    """When the last answer came, if it was a good one."""
    asks: int = 0
    ask_at: float = 0.0


class EndpointHealth:
    """Remembers what the load balancers have said of each ready endpoint, and asks again when due."""

    def __init__(self, compute: Compute, backends: BackendServices, snapshot: Callable[[], Snapshot]) -> None:
        self._compute = compute
        self._backends = backends
        self._snapshot = snapshot
        self._records: dict[str, dict[Endpoint, _HealthRecord]] = {}
        self._calls: deque[float] = deque()

    def serving(
        self, service: Service, endpoints: Sequence[Endpoint], *, max_age: float = _TRUSTED_FOR
    ) -> frozenset[Endpoint]:
        now, known = clock.now(), self._records.get(service.key, {})
        records = self._records[service.key] = {
            e: known.get(e) or _HealthRecord(now) for e in endpoints if e.ready
        }
        if checker := self._checker(service):
            healthy = (
                e for e, r in records.items() if r.healthy_at is not None and now - r.healthy_at < max_age
            )
            return frozenset(e for e in healthy if self._may_serve(checker, self._vm(e)))
        if service.local and service.on_backend_service and self._backends.view.error:
            return frozenset()
        settled = (e for e, record in records.items() if now - record.ready_since >= HEALTH_INTERVAL)
        return frozenset(
            e for e in settled if not service.local or self._vm(e) in self._snapshot().desired.wanted
        )

    def cut_off(self, service: Service, endpoints: Sequence[Endpoint]) -> frozenset[Endpoint]:
        """Those that cannot get traffic: their node is not eligible, and has left the load balancer."""
        snapshot = self._snapshot()
        found = snapshot.serving.get(service.key)
        listed = snapshot.desired.wanted | (found.members if found and not found.backends else frozenset())
        return frozenset(e for e in endpoints if service.local and (vm := self._vm(e)) and vm not in listed)

    async def ask(
        self, every: Mapping[str, Sequence[Endpoint]], one: Mapping[str, Sequence[Endpoint]]
    ) -> bool:
        """By Service, asks about `every` endpoint that is due, or about `one`. False if none is due."""
        due = [probe for key, endpoints in every.items() for probe in self._due(key, endpoints)]
        asked = {id(probe[2]) for probe in due}
        due += [probe for key in one for probe in self._due(key, one[key])[:1] if id(probe[2]) not in asked]
        while self._calls and self._calls[0] <= clock.now() - 60:
            self._calls.popleft()
        # The other half is for the controller, which must read a VM before it can remove a dead node.
        allowance = max(1, self._compute.api.budget.reads.limit // 2) - len(self._calls)
        due = sorted(due, key=lambda probe: probe[2].ask_at)[: max(0, allowance)]
        if not due:
            return False
        self._calls += [clock.now()] * len(due)
        await tasks.gather(*(self._probe(*probe) for probe in due))
        return True

    async def failing(self, endpoints: Mapping[str, Sequence[Endpoint]]) -> list[str]:
        """Asks about one ready endpoint of each Service. Only a clear no counts. Nothing is remembered."""
        found = []

        async def ask(key: str, checker: LoadBalancer, vm: VmRef) -> None:
            if await self._is_healthy(checker, vm) is False:
                found.append(key)

        probes = [(key, *due[0][:2]) for key in endpoints if (due := self._due(key, endpoints[key]))]
        sample = probes[: min(_SAMPLE, self._compute.api.budget.reads.limit // 10)]
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_SAMPLE_DUE):
                await tasks.gather(*(ask(*probe) for probe in sample))
        return found

    async def _is_healthy(self, checker: LoadBalancer, vm: VmRef) -> bool | None:
        """None when Compute does not say. A denial is raised, since waiting would not cure it."""
        try:
            if checker.backends:
                return bool(await self._backends.healthy(checker, frozenset([vm])))
            return await self._compute.healthy(checker.name, vm, Waiter(Priority.BACKGROUND))
        except errors.ComputeDenied:
            raise
        except errors.ComputeError as error:
            log.info("Cannot read a member's health", load_balancer=checker.name, error=error.cause)
            return None

    def _due(
        self, key: str, endpoints: Sequence[Endpoint]
    ) -> list[tuple[LoadBalancer, VmRef, _HealthRecord]]:
        service, records = self._snapshot().services.get(key), self._records.get(key, {})
        if service is None or (checker := self._checker(service)) is None:
            return []
        due = [
            (checker, vm, record)
            for endpoint in endpoints
            if (record := records.get(endpoint)) and record.ask_at <= clock.now()
            if (vm := self._vm(endpoint)) and self._may_serve(checker, vm)
        ]
        return sorted(due, key=lambda probe: probe[2].ask_at)

    async def _probe(self, checker: LoadBalancer, vm: VmRef, record: _HealthRecord) -> None:
        healthy = await self._is_healthy(checker, vm)
        now = clock.now()
        record.healthy_at = now if healthy else None
        record.asks += 1
        record.ask_at = now + _ASK_AGAIN.delay(max(1, record.asks - _QUICK_ASKS))

    def _checker(self, service: Service) -> LoadBalancer | None:
        """The load balancer to ask. Under the `Cluster` policy a member's health says nothing of its Pods."""
        snapshot = self._snapshot()
        found = snapshot.serving.get(service.key) if service.local else None
        if found is None or not found.ours:
            return None
        return found if found.backends or snapshot.target_pools[found.name].health_checks else None

    def _may_serve(self, checker: LoadBalancer, vm: VmRef | None) -> bool:
        """A backend service's members are not kept current, but it calls only a member healthy."""
        return vm in (self._snapshot().desired.wanted if checker.backends else checker.members)

    def _vm(self, endpoint: Endpoint) -> VmRef | None:
        return self._snapshot().desired.vm_of.get(endpoint.node or "")
