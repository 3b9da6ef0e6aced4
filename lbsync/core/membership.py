"""Whether one VM belongs in a target pool. The rules are Google's controller's, so the two agree."""

import enum

from lbsync.core.model import Node, Version, VmState

_FALSE = frozenset({"false", "False", "FALSE", "f", "F", "0"})
_LABEL_READS_AS_BOOLEAN = Version(1, 34)
_NOT_READY_STAYS = Version(1, 27)


class Action(enum.StrEnum):
    """What should happen to a VM in a target pool."""

    IN = "in"
    OUT = "out"
    DEPARTING = "departing"
    """Never added, and removed once it hosts no endpoint of the Service."""
    UNCHANGED = "leave"
    """Neither added nor removed."""


class Verdict(enum.Enum):
    """An action with its reason. The name, in lower case, is the reason's code in JSON and logs."""

    ELIGIBLE = Action.IN, "Node is eligible"
    VM_GONE = Action.OUT, "VM does not exist"
    NODE_GONE = Action.OUT, "Node does not exist"
    EXCLUDED = Action.OUT, "Node has the exclude label"
    SCALING_DOWN = Action.DEPARTING, "autoscaler is about to delete the Node"
    NODE_DELETING = Action.DEPARTING, "Node is being deleted"
    VM_STOPPED = Action.UNCHANGED, "VM is not running"
    VM_HIDDEN = Action.UNCHANGED, "Compute does not show the VM, as on Autopilot"
    UNRESOLVED = Action.UNCHANGED, "Node cannot be resolved to a VM"
    NOT_READY = Action.UNCHANGED, "Node is NotReady, on Kubernetes before 1.27"
    VM_UNKNOWN = Action.UNCHANGED, "VM could not be read"
    NODE_UNKNOWN = Action.UNCHANGED, "Node's state is not confirmed"

    def __init__(self, action: Action, reason: str) -> None:
        self.action = action
        self.reason = reason

    @property
    def code(self) -> str:
        return self.name.lower()


def excluded(node: Node, version: Version) -> bool:
    if node.exclude_label is None:
        return False
    return version < _LABEL_READS_AS_BOOLEAN or node.exclude_label not in _FALSE


def verdict(node: Node | None, vm: VmState, version: Version, *, current: bool = True) -> Verdict:
    """Whether a VM belongs in a target pool, and why.

    `current` is whether the list of Nodes is complete and fresh enough to justify a removal.
    """
    if vm is VmState.ABSENT:
        return Verdict.VM_GONE
    if vm is VmState.NOT_SHOWN:
        return Verdict.VM_UNKNOWN
    if vm is VmState.HIDDEN and node is not None:
        return Verdict.VM_HIDDEN
    found = _by_node(node, vm, version)
    if found.action in (Action.OUT, Action.DEPARTING):
        # The brake counts existing VMs, so the VM must be read even when the Node is the reason for removal.
        if not vm.exists:
            return Verdict.VM_UNKNOWN
        if not current:
            return Verdict.NODE_UNKNOWN
    return found


def _by_node(node: Node | None, vm: VmState, version: Version) -> Verdict:
    if node is None:
        return Verdict.NODE_GONE
    if node.vm is None:
        return Verdict.UNRESOLVED
    if excluded(node, version):
        return Verdict.EXCLUDED
    if node.scaling_down:
        return Verdict.SCALING_DOWN
    if node.deleting:
        return Verdict.NODE_DELETING
    if vm is VmState.STOPPED:
        return Verdict.VM_STOPPED
    # An unreadable VM with a Ready Node is assumed to run. Adding one by mistake does no harm.
    if vm is VmState.UNKNOWN or (vm is VmState.UNREADABLE and not node.ready):
        return Verdict.VM_UNKNOWN
    if not node.ready and version < _NOT_READY_STAYS:
        return Verdict.NOT_READY
    # Google's controller keeps NotReady and cordoned nodes. Removing one would be undone at its next sync.
    return Verdict.ELIGIBLE
