"""How a short budget is shared out: which calls may be made with how much of it left, and in what order."""

import math
from collections.abc import Mapping
from typing import NamedTuple, Protocol

from lbsync.core.plan import Priority

Rank = tuple[float, ...]
"""Among the calls that have room, the lowest goes first."""


class Claim(NamedTuple):
    """What a call is for. Calls with equal claims are served oldest first."""

    priority: Priority
    has_slot: bool = False
    """Its job is already counted among those with an unfinished operation."""
    is_wait: bool = False
    """It waits for an operation."""
    cluster_policy: bool = False
    """It is for the target pool of a `Cluster` Service."""


Usage = Mapping[Claim, int]
"""The calls of the last 60 seconds."""


class Ceilings(Protocol):
    """The rules of one budget."""

    limit: int
    overdue_after: float
    """Seconds of waiting after which a call gets more room."""

    def rank(self, claim: Claim, since: float, usage: Usage, *, overdue: bool) -> Rank | None:
        """None while there is no room for the oldest call with this claim, which has waited `since` then."""


def ordinary_writes(writes_per_minute: int, reads_per_minute: int) -> int:
    """How many writes a minute may go to work that is not urgent."""
    return WriteCeilings(writes_per_minute, reads_per_minute).ceiling(Priority.ADD, overdue=False)


def budget_for(ordinary: int) -> int:
    """The writes a minute, and as many reads, that allow this many ordinary writes."""
    return math.ceil(ordinary * 3 / 2)


class WriteCeilings:
    """The less a write helps clients, the earlier it stops, so that budget is left for those that do."""

    overdue_after = 70.0

    def __init__(self, limit: int, read_limit: int) -> None:
        self.limit = limit
        # Each write needs a read to wait for it. Without one it would hold its target pool and its slot.
        self._affordable = read_limit - read_limit // 6

    def ceiling(self, priority: Priority, *, overdue: bool) -> int:
        """Such a write is made only while the last 60 seconds hold fewer than this."""
        limit = self.limit
        if priority is Priority.RESCUE:
            return limit
        if priority is Priority.ADD_HOST:
            return limit - limit // 12
        if priority is Priority.REMOVE_DEAD_HOST:
            return limit - limit // 6
        return min(limit - limit // (6 if overdue else 3), self._affordable)

    def rank(self, claim: Claim, since: float, usage: Usage, *, overdue: bool) -> Rank | None:
        priority, ceiling = claim.priority, self.ceiling(claim.priority, overdue=overdue)
        due = priority.due(since)
        if priority is Priority.RESCUE:
            rank: Rank = (0, since)
        elif overdue and self.is_starved(priority, usage):
            rank, ceiling = (1, due), self.ceiling(Priority.ADD_HOST, overdue=True)
        else:
            rank = (2, priority, since) if priority.urgent else (3, due)
        return rank if sum(usage.values()) < ceiling else None

    def is_starved(self, priority: Priority, usage: Usage) -> bool:
        """Whether work of this kind has had less than a twelfth of the budget. Ordinary work is one kind."""
        kind = {priority} if priority.urgent else {each for each in Priority if not each.urgent}
        had = sum(count for claim, count in usage.items() if claim.priority in kind)
        return had < max(1, self.limit // 12)


class ReadCeilings:
    """Keeps some reads for urgent work, and lets neither waits nor other reads take the last of them."""

    overdue_after = 30.0

    def __init__(self, limit: int) -> None:
        self.limit = limit

    def rank(self, claim: Claim, since: float, usage: Usage, *, overdue: bool) -> Rank | None:
        limit, used = self.limit, sum(usage.values())
        if not (claim.priority.urgent or overdue):
            return (2, since) if used < limit - limit // 10 else None
        alike = sum(count for other, count in usage.items() if other.is_wait == claim.is_wait)
        # Only a few: the guard's largest check is all of one kind, and needs nearly the whole budget.
        if used >= limit - (limit // 50 if 2 * alike > limit else 0):
            return None
        return (0 if claim.priority is Priority.RESCUE else 1, since)
