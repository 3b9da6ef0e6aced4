"""Removes expired gate taints even when no replica is able to start."""

import asyncio
import contextlib
from typing import NoReturn

from lbsync.controllers.node_gate import GateListener, lift_gate
from lbsync.core.gate import GateOutcome, seconds_left
from lbsync.core.model import Node
from lbsync.daemon.election import DURATION, Election
from lbsync.kube import errors
from lbsync.kube.objects.node_patches import edit_nodes, pinned
from lbsync.state.clients import Clients
from lbsync.state.cluster import Cluster
from lbsync.telemetry import audit
from lbsync.util import clock

_LOOK_EVERY = 15.0
# A killed leader's Lease can be taken only after one process has seen it unchanged for DURATION.
_TRY_FOR, _TRY_EVERY = DURATION + 3.0, 1.0
_DEADLINE = 60.0


class OverdueGates:
    """Holds the Lease just long enough to lift the gates whose time is up. It needs nothing of Compute."""

    def __init__(
        self,
        clients: Clients,
        cluster: Cluster,
        election: Election,
        timeout: float | None,
        listener: GateListener,
    ) -> None:
        """With no `timeout`, every gate is overdue."""
        self._clients = clients
        self._cluster = cluster
        self._election = election
        self._timeout = timeout
        self._listener = listener

    async def keep_lifting(self) -> NoReturn:
        while True:
            await asyncio.sleep(_LOOK_EVERY)
            await self.lift()

    async def lift(self) -> None:
        """Lifts the overdue gates. Failures are ignored, and left to the next try or the next process."""
        if not self._cluster.nodes.listed:
            return
        with contextlib.suppress(errors.KubeError, TimeoutError):
            async with asyncio.timeout(_DEADLINE):
                if await self._overdue() and await self._lead():
                    await self._lift(await self._overdue())  # The last leader may have lifted some.
        await self._election.resign()

    async def _overdue(self) -> list[Node]:
        nodes = self._cluster.nodes
        await nodes.load()
        timeout, now = self._timeout or 0.0, self._clients.wall_time()
        return [it for it in nodes.items.values() if it.gated and seconds_left(it, timeout, now) <= 0]

    async def _lead(self) -> bool:
        give_up = clock.now() + _TRY_FOR
        while clock.now() < give_up:
            with contextlib.suppress(errors.Conflict):
                if await self._election.try_to_lead():
                    return True
            await asyncio.sleep(_TRY_EVERY)
        return False

    async def _lift(self, nodes: list[Node]) -> None:
        edits = {node.name: pinned(node, lift_gate) for node in nodes}
        with audit.because("Lifting overdue gates"):
            failures = await edit_nodes(self._clients.kube, edits, lambda: self._election.leading)
        outcome = GateOutcome.CLEARED if self._timeout is None else GateOutcome.TIMED_OUT
        for node in nodes:
            if self._election.leading and node.name not in failures:
                self._listener.gate_lifted(node, outcome)
