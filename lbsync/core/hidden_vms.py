"""Whether a VM that Compute does not show is gone, or only hidden.

Compute does not show Autopilot's VMs, though target pools list them. So "not found" does not prove that a VM
is deleted if Compute has never shown it, or if its kubelet still renews its Lease.
"""

import enum

from lbsync.core.model import Node, VmRef, VmState

_AUTOPILOT_PREFIX = "gk3-"


class Heartbeat(enum.Enum):
    """Whether a kubelet has renewed its Lease since Compute reported its VM as not found."""

    RENEWED = enum.auto()
    STOPPED = enum.auto()
    UNKNOWN = enum.auto()
    """The next renewal is not yet due, or the Lease cannot be read."""


def is_autopilot(vm: VmRef, node: Node | None) -> bool:
    return vm.name.startswith(_AUTOPILOT_PREFIX) or (node is not None and node.autopilot)


def may_be_alive(node: Node) -> bool:
    """Whether the Node's heartbeat is worth reading.

    For a Node with no known VM it always is, as its Ready condition proves too little.
    """
    return node.ready or node.vm is None


def resolve(vm: VmRef, state: VmState, node: Node | None, heartbeat: Heartbeat, *, current: bool) -> VmState:
    """The VM's state from Compute, corrected by its Node and heartbeat. NOT_SHOWN if still unclear.

    `current` is whether the list of Nodes is complete and fresh enough to justify a removal.
    """
    if state is VmState.UNREADABLE and node is not None and is_autopilot(vm, node):
        return VmState.HIDDEN  # No answer would have shown it.
    if not state.missing:
        return state
    alive = node is not None and may_be_alive(node)
    if alive and heartbeat is Heartbeat.RENEWED:
        return VmState.HIDDEN
    if state is VmState.ABSENT:
        return state
    if is_autopilot(vm, node):
        return VmState.HIDDEN
    dead = heartbeat is Heartbeat.STOPPED if alive else current
    return VmState.ABSENT if dead else state
