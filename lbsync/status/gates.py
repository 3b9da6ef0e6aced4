"""The Nodes that the node gate keeps pods off."""

from collections.abc import Iterator

from lbsync.core.finding import Finding, Severity
from lbsync.core.gate import lacking_from, synced_pools
from lbsync.core.model import GATE_TAINT
from lbsync.core.ownership import Scope
from lbsync.state.snapshot import Snapshot
from lbsync.util.wording import count, span, summarize_names


def gates(snapshot: Snapshot, scope: Scope, now: float, *, has_leader: bool) -> Iterator[Finding]:
    """One finding for all gated Nodes, with a remedy if no daemon will lift the gate. `now` is Unix time."""
    if not (nodes := [node for node in snapshot.nodes.values() if node.gated]):
        return
    pools, names = synced_pools(snapshot.ours(), scope), sorted(node.name for node in nodes)
    lacking = {name for node in nodes for name in lacking_from(node, pools)}
    oldest = max(0.0, now - min(node.created or now for node in nodes))
    yield Finding(
        "gated",
        Severity.NOTE,
        f"The gate keeps pods off {count(len(names), 'new node')} ({summarize_names(names)}), the oldest for "
        f"{span(round(oldest))}, with {count(len(lacking), 'target pool')} to go.",
        "" if has_leader else f"No daemon leads to lift it. Run `kubectl taint nodes --all {GATE_TAINT}-`.",
        names,
    )
