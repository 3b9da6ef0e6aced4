"""The last check before a removal: one that is too large to be plausible is held and reported."""

import enum
from dataclasses import dataclass

from lbsync.core.model import NO_MEMBERS, Members

MEMORY = 600.0
"""Seconds for which earlier removals count, so that a mass removal cannot pass a few VMs at a time."""


class HoldReason(enum.StrEnum):
    """Why the brake holds a removal."""

    LAST_VM = "last_vm"
    MAJORITY = "majority"

    @property
    def text(self) -> str:
        if self is HoldReason.LAST_VM:
            return "no existing VM would be left"
        return "over half of the existing VMs would leave only because their Nodes are missing"


@dataclass(frozen=True, slots=True)
class Hold:
    """A removal that the brake forbids."""

    members: Members
    reason: HoldReason


def brake(*, existing: int, node_gone: Members, others: Members = NO_MEMBERS, recent: int = 0) -> Hold | None:
    """Judges the removal of VMs that exist. VMs confirmed gone may always be removed.

    `existing` counts the members whose VM exists, `node_gone` are those leaving only for want of a Node,
    `others` those leaving on any other ground, and `recent` counts VMs that left for want of a Node lately.
    """
    too_many = bool(node_gone) and 2 * (len(node_gone) + recent) > existing + recent
    leaving = node_gone | others
    if leaving and len(leaving) >= existing:
        # Were only the majority held, the last VMs that have a Node could leave behind it.
        return Hold(leaving, HoldReason.LAST_VM)
    return Hold(node_gone, HoldReason.MAJORITY) if too_many else None
