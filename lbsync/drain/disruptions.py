"""Evicting Pods and restarting Deployments, and what a drain remembers of having done so."""

import asyncio
from collections.abc import Collection, Container, Coroutine
from dataclasses import dataclass
from typing import Any

from lbsync.drain.state import ServiceState, WorkloadState
from lbsync.kube import errors
from lbsync.kube.client import Kube
from lbsync.kube.objects import reviews
from lbsync.kube.objects.deployments import Deployment
from lbsync.kube.objects.node_patches import MayWrite
from lbsync.kube.objects.pods import Pod, Workload
from lbsync.kube.resources import DEPLOYMENTS, PODS
from lbsync.state.clients import Clients
from lbsync.util import clock
from lbsync.util.shield import to_its_end

_AT_ONCE = 16
_DEADLINE = 15.0
_RETRY = 5.0
# A replacement that has not appeared this long after its predecessor's end is taken for a scale-down.
_REPLACEMENT_DUE = 300.0


@dataclass(frozen=True, slots=True)
class _Originals:
    """A workload's Pods when this drain first moved one. Any newer Pod is a replacement."""

    uids: frozenset[str]
    newest: float
    live: int


class Disruptions:
    """Sends one drain's evictions and restarts."""

    def __init__(self, clients: Clients) -> None:
        self.evicted = 0
        self.surged: list[str] = []
        """The keys of the Deployments that it has restarted."""
        # No retry: by then the decision would be old.
        self._kube: Kube = clients.kube.once(_DEADLINE)
        self._wall_time = clients.wall_time
        self._turns = asyncio.Semaphore(_AT_ONCE)
        self._expected: dict[str | Workload, tuple[int, float]] = {}
        self._originals: dict[Workload, _Originals] = {}
        self._refused: dict[str, tuple[str, float]] = {}

    def expected(self, whose: str | Workload, pods: Collection[Pod]) -> int | None:
        """How many Pods a Service, by its key, or a workload had before our latest evictions."""
        number, since = self._expected.get(whose, (0, 0.0))
        if not number or clock.now() >= since + _REPLACEMENT_DUE:
            return None
        if any(pod.terminating for pod in pods):
            self._expected[whose] = number, clock.now()
        return number

    def had_several(self, workload: Workload) -> bool:
        return workload in self._originals and self._originals[workload].live > 1

    def returned(self, workload: Workload, pods: Collection[Pod], nodes: Container[str | None]) -> Pod | None:
        """A replacement that is on one of these nodes."""
        if (originals := self._originals.get(workload)) is None:
            return None
        new = (pod for pod in pods if pod.uid not in originals.uids and pod.created >= originals.newest)
        return next((pod for pod in new if pod.node in nodes and not pod.terminating), None)

    def refused(self) -> dict[str, str]:
        self._refused = {uid: entry for uid, entry in self._refused.items() if entry[1] > clock.now()}
        return {uid: why for uid, (why, _) in self._refused.items()}

    async def evict(
        self, pod: Pod, workload: WorkloadState, services: Collection[ServiceState], may_write: MayWrite
    ) -> bool:
        """False when it was refused, or may have been. Raises only if this account may not evict."""
        eviction = {
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"name": pod.name, "namespace": pod.namespace},
            "deleteOptions": {"preconditions": {"uid": pod.uid}},
        }

        async def post() -> None:
            await self._kube.post(PODS, pod.name, pod.namespace, "eviction", eviction)
            self.evicted += 1

        async with self._turns:
            if not may_write():
                return False
            # Noted first, since an eviction whose answer is lost may have been made.
            for each in services:
                self._expected[each.service.key] = max(each.expected or 0, len(each.live)), clock.now()
            if pod.workload.kind != "Job":  # Its Pods finish, and are then not replaced.
                self._expected[pod.workload] = workload.size, clock.now()
            try:
                return await self._send(pod, workload, post())
            except errors.KubeDenied:
                # A policy can answer with any status and any words. Only the authorizer knows.
                if not await reviews.may(
                    self._kube, "create", PODS, namespace=pod.namespace, name=pod.name, sub="eviction"
                ):
                    raise errors.not_granted("create pods/eviction") from None
                return False

    async def restart(
        self, deployment: Deployment, pod: Pod, workload: WorkloadState, may_write: MayWrite
    ) -> bool:
        """Restarts a rollout, to move `pod`. False when that was refused."""

        async def patch() -> None:
            change = deployment.restart(pod, self._wall_time())
            await self._kube.patch(DEPLOYMENTS, deployment.metadata.name, change, pod.namespace)
            self.surged.append(deployment.metadata.key)

        async with self._turns:
            try:
                return may_write() and await self._send(pod, workload, patch())
            except errors.KubeDenied:
                return False  # RBAC was checked before the drain began, so the wait quotes a policy.

    async def _send(self, pod: Pod, workload: WorkloadState, request: Coroutine[Any, Any, None]) -> bool:
        """Remembers a refusal, and raises it too if it is a denial."""
        pods = workload.pods
        originals = _Originals(
            frozenset(each.uid for each in pods), max(each.created for each in pods), len(workload.live)
        )
        try:
            await to_its_end(request)  # An eviction that is cut off jams its budget for two minutes.
        except errors.KubeError as error:
            why = f"{error.detail.rstrip('.')}." if error.detail else error.cause
            self._refused[pod.uid] = why, clock.now() + max(_RETRY, error.retry_after)
            if isinstance(error, errors.KubeUnavailable):
                self._originals.setdefault(pod.workload, originals)
            if isinstance(error, errors.KubeDenied):
                raise
            return False
        self._originals.setdefault(pod.workload, originals)
        return True
