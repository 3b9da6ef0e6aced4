"""The things that lbsync reads, and the record of one that could not be read whole."""

import enum
from collections.abc import Collection
from dataclasses import dataclass

from lbsync.core.problem import Problem
from lbsync.util.wording import count, summarize_names


class Part(enum.Flag):
    """What `Cache.read` can be asked for."""

    NODES = enum.auto()
    SERVICES = enum.auto()
    ENDPOINTS = enum.auto()
    VERSION = enum.auto()
    """Of Kubernetes. A cache knows it from the start, so this only looks for an upgrade."""
    TARGET_POOLS = enum.auto()
    VMS = enum.auto()
    HEARTBEATS = enum.auto()
    """They tell a hidden VM from a deleted one, which can take 22 s. In most clusters none is needed."""
    OPERATIONS = enum.auto()
    """Those that others have left running on the target pools."""
    RULES = enum.auto()
    """The forwarding rules. They are listed only if a load balancer or a Service lacks the other."""
    BACKEND_SERVICES = enum.auto()
    GROUPS = enum.auto()
    """The members of backend services. A NEG whose size is 0 takes no call."""
    DRAINING = enum.auto()
    """With GROUPS, those NEGs too: a size may leave out the members that only keep old connections."""

    CLUSTER = NODES | SERVICES | ENDPOINTS
    TO_SYNC = CLUSTER | TARGET_POOLS | VMS | RULES
    """All that a plan for a target pool rests on."""
    TO_RESYNC = VERSION | TARGET_POOLS | VMS | RULES
    """That of it which no watch reports."""
    TO_REPORT = TO_SYNC | HEARTBEATS | BACKEND_SERVICES | GROUPS


NOTHING = Part(0)


@dataclass(frozen=True, slots=True)
class Gap:
    """Something that a snapshot lacks. Whatever it could have said counts as unknown."""

    part: Part
    problem: Problem
    names: tuple[str, ...] = ()
    """The zones, groups or objects that it concerns. Empty for the whole part."""
    malformed: bool = False
    """Those objects cannot be parsed. No real API server or Compute sends such a one."""


def malformed_gaps(part: Part, noun: str, names: Collection[str]) -> list[Gap]:
    """The gap that these objects leave, if any. One whose name cannot be read is given as ""."""
    if not names:
        return []
    named = tuple(sorted(filter(None, names)))
    cause = (
        f"Skipped {count(len(names), f'malformed {noun}')} ({summarize_names(named) or 'without a name'})."
    )
    return [Gap(part, Problem(cause, "Mend or delete what is malformed."), named, malformed=True)]
