"""The node gate's rules: which new Nodes must wait for the target pools, and when the wait ends."""

import enum
from collections.abc import Iterable

from lbsync.core.desired import DesiredMembers
from lbsync.core.hidden_vms import is_autopilot
from lbsync.core.membership import excluded
from lbsync.core.model import Node, Service, TargetPool, Version, VmRef, VmState
from lbsync.core.ownership import Scope, why_not_synced

DEFAULT_TIMEOUT = 180.0


class GateOutcome(enum.StrEnum):
    """Why a gate was lifted."""

    LISTED = "listed"
    WAIVED = "waived"
    TIMED_OUT = "timed_out"
    CLEARED = "cleared"

    @property
    def text(self) -> str:
        return {
            GateOutcome.LISTED: "all target pools list the node",
            GateOutcome.WAIVED: "the only target pools that lack the node are stuck",
            GateOutcome.TIMED_OUT: "it has timed out, and some target pools may still lack the node",
            GateOutcome.CLEARED: "the gate is turned off, or lbsync does not add this node",
        }[self]


def will_join(node: Node, desired: DesiredMembers, version: Version) -> bool:
    """Whether lbsync is expected to add the Node to the target pools, now or once it has started."""
    vm = desired.vm_of.get(node.name)
    if node.departing or excluded(node, version) or is_autopilot(vm or VmRef("", node.name), node):
        return False
    # A Node gets its provider ID shortly after it registers. If it has one but no VM, it is in another
    # project or region.
    return desired.state(vm) is not VmState.HIDDEN if vm else not node.provider_id


def synced_pools(ours: Iterable[tuple[TargetPool, Service]], scope: Scope) -> list[TargetPool]:
    """The target pools that a gate waits for."""
    return [pool for pool, service in ours if not why_not_synced(service, pool, scope)]


def lacking_from(node: Node, pools: Iterable[TargetPool]) -> list[str]:
    """The names of the target pools that do not list the Node."""
    return [pool.name for pool in pools if node.vm not in pool.members]


def seconds_left(node: Node, timeout: float, now: float) -> float:
    """Seconds until the Node's gate times out.

    Counted from the Node's creation, so that every replica agrees. `now` is Unix time.
    """
    return 0.0 if node.created is None else node.created + timeout - now
