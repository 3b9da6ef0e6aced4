"""`--gate-new-nodes`: a taint keeps pods off a new Node until the target pools list it.

A pod that starts on a node before that gets no traffic, and its Service may be left with none that does.
The gate fails open: whatever else happens, the taint goes at the timeout.
"""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import NoReturn, Protocol

from lbsync.controllers.node_reconciler import NodePatch, NodePatches, reconcile_nodes
from lbsync.core.gate import GateOutcome, lacking_from, seconds_left, synced_pools, will_join
from lbsync.core.model import GATE_TAINT, Members, Node, Taint, TargetPool, VmState
from lbsync.core.ownership import Scope
from lbsync.core.plan import Verb
from lbsync.kube.client import Json
from lbsync.kube.objects.node_patches import MayWrite, with_taints
from lbsync.state.cache import Cache
from lbsync.state.snapshot import Snapshot
from lbsync.sync.controller import Controller
from lbsync.util import clock
from lbsync.util.backoff import Backoff

_PAUSE = 0.2
# The read of a new Node's VM shows whether it is hidden. The taint waits for that, but not for long.
_VM_READ = 0.4
# About three operations. A few target pools that make no progress for this long are taken for stuck.
_STUCK = 30.0
# Seconds. An older Node that we did not see join may already have been gated and released.
_JUST_JOINED = 45.0
# A Node that has been without its taint for this long, as during a pause, may have gone into service.
_LATE = 3.0
# A lift that has failed keeps pods off a node, so it is soon tried again.
_RETRY = Backoff(2.0, 4.0)


class GateListener(Protocol):
    """Receives each change of a gate, once the Node shows it."""

    def gated(self, node: Node) -> None: ...

    def gate_lifted(self, node: Node, outcome: GateOutcome) -> None: ...


@dataclass(slots=True)
class _NewNode:
    """The gate's state for a Node that is gated, or may yet be."""

    seen_at: float
    deadline: float
    gated: bool = False
    outcome: GateOutcome | None = None
    """Set once its wait is over. It is never gated again."""
    lacking: Collection[str] = field(default_factory=frozenset)
    progress_at: float = 0.0


class NodeGate:
    """Decides which Nodes get the taint and which lose it. It lasts for one period of leadership."""

    def __init__(
        self,
        cache: Cache,
        scope: Scope,
        timeout: float | None,
        controller: Callable[[], Controller | None],
        listener: GateListener,
    ) -> None:
        """With no `timeout` it only clears taints. While there is no `controller`, it gates nothing."""
        self._cache = cache
        self._scope = scope
        self._timeout = timeout
        self._controller = controller
        self._listener = listener
        self._nodes: dict[str, _NewNode] = {}
        self._synced: list[TargetPool] = []
        self._known: set[str] | None = None
        self._stuck: dict[str, Members] = {}
        """Stuck target pools, which no gate waits for, with their members at the time they got stuck."""

    async def run(self, may_write: MayWrite) -> NoReturn:
        pause = _PAUSE if self._timeout else 1.0
        await reconcile_nodes(self._cache, self._look, may_write, pause=pause, retry=_RETRY)

    def _look(self, snapshot: Snapshot) -> NodePatches:
        self._synced = synced_pools(snapshot.ours(), self._scope) if self._timeout else []
        self._remember(snapshot)
        patches, waits = [], []
        for node in snapshot.nodes.values():
            if (new := self._nodes.get(node.uid)) is None:
                continue
            self._report(node, new)
            new.outcome = new.outcome or self._outcome(node, new, snapshot)
            if new.outcome is None:
                waits.append(min(new.deadline - clock.now(), 1.0 if node.gated else _PAUSE))
                if not node.gated and self._may_gate(node, new, snapshot):
                    patches.append(NodePatch(node, _gate, "Gating new nodes"))
            elif node.gated:
                patches.append(NodePatch(node, lift_gate, f"Lifting the gate: {new.outcome.text}"))
        return NodePatches(patches, min(waits, default=None))

    def _remember(self, snapshot: Snapshot) -> None:
        now, wall_time, timeout = clock.now(), self._cache.clients.wall_time(), self._timeout or 0.0
        known, self._known = self._known, {node.uid for node in snapshot.nodes.values()}
        self._nodes = {uid: new for uid, new in self._nodes.items() if uid in self._known}
        for node in snapshot.nodes.values():
            if node.uid in self._nodes or (known and node.uid in known and not node.gated):
                continue
            # A clock that is behind the API server's must not lengthen the wait.
            left = min(seconds_left(node, timeout, wall_time), timeout)
            if node.gated or (
                left > 0 and self._is_new(node, snapshot, timeout - left, joined=known is not None)
            ):
                self._nodes[node.uid] = _NewNode(now, now + left, node.gated, progress_at=now)
        pools = snapshot.target_pools
        self._stuck = {n: had for n, had in self._stuck.items() if n in pools and pools[n].members == had}

    def _is_new(self, node: Node, snapshot: Snapshot, age: float, *, joined: bool) -> bool:
        """Whether the Node is new enough to gate.

        `joined` is whether it appeared since the last pass. After a broken watch, such a Node may still be
        old.
        """
        if age >= _JUST_JOINED:
            return joined and not self._in_service(node, snapshot)
        return joined or not self._in_service(node, snapshot)

    def _in_service(self, node: Node, snapshot: Snapshot) -> bool:
        """Whether it has endpoints, or most target pools list it."""
        hosts = any(each.node == node.name for endpoints in snapshot.endpoints.values() for each in endpoints)
        return hosts or 2 * len(lacking_from(node, self._synced)) <= len(self._synced)

    def _outcome(self, node: Node, new: _NewNode, snapshot: Snapshot) -> GateOutcome | None:
        """Why the Node's gate can be lifted, or None while it must wait."""
        if self._timeout is None or not will_join(node, snapshot.desired, snapshot.version):
            return GateOutcome.CLEARED
        lacking = {*lacking_from(node, self._synced), *self._being_removed_from(node)}
        if not lacking:
            return GateOutcome.LISTED
        if clock.now() >= new.deadline:
            return GateOutcome.TIMED_OUT
        few = len(lacking) == 1 or 2 * len(lacking) <= len(self._synced)
        if lacking != new.lacking or not (few and all(map(self._had_its_turn, lacking))):
            new.lacking, new.progress_at = lacking, clock.now()
        elif clock.now() >= new.progress_at + _STUCK:
            self._stuck |= {pool.name: pool.members for pool in self._synced if pool.name in lacking}
        return GateOutcome.WAIVED if few and self._stuck.keys() >= lacking else None

    def _being_removed_from(self, node: Node) -> list[str]:
        """The target pools now removing this VM. A recreated VM has its predecessor's name."""
        writes = controller.in_flight if (controller := self._controller()) else ()
        return [it.target_pool for it in writes if it.step.verb is Verb.REMOVE and node.vm in it.step.members]

    def _had_its_turn(self, name: str) -> bool:
        """Whether the target pool could have been written: False if it only waits for budget or a pause."""
        if (controller := self._controller()) is None or (status := controller.status(name)) is None:
            return False
        writes = self._cache.clients.gce.budget.writes
        return bool(status.writing or status.error or status.plan.deferred) or 2 * writes.used < writes.limit

    def _may_gate(self, node: Node, new: _NewNode, snapshot: Snapshot) -> bool:
        state = snapshot.desired.state(node.vm)
        if self._controller() is None or state.missing:
            return False
        if clock.now() >= new.seen_at + _LATE and self._in_service(node, snapshot):
            return False
        return state is not VmState.UNKNOWN or node.vm is None or clock.now() >= new.seen_at + _VM_READ

    def _report(self, node: Node, new: _NewNode) -> None:
        if node.gated and not new.gated:
            self._listener.gated(node)
        elif new.gated and not node.gated:
            # If someone else has lifted the gate, do not gate the Node again.
            new.outcome = new.outcome or GateOutcome.CLEARED
            self._listener.gate_lifted(node, new.outcome)
        new.gated = node.gated


def _gate(node: Node) -> Json | None:
    return None if node.gated else with_taints([*node.taints, Taint(GATE_TAINT, "NoSchedule")])


def lift_gate(node: Node) -> Json | None:
    return with_taints([taint for taint in node.taints if taint.key != GATE_TAINT]) if node.gated else None
