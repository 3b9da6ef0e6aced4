"""Recent removals of VMs that had no Node, by any writer. The brake counts them."""

from collections import deque
from collections.abc import Mapping

from lbsync.core.brake import MEMORY
from lbsync.core.desired import DesiredMembers
from lbsync.core.membership import Verdict
from lbsync.core.model import NO_MEMBERS, Members, TargetPool
from lbsync.gce.records import shared
from lbsync.util import clock


class RecentRemovals:
    """By target pool, the VMs that left it without a Node in the last `MEMORY` seconds."""

    def __init__(self) -> None:
        self._left: dict[str, deque[tuple[float, Members]]] = {}

    def note(self, target_pool: str, members: Members) -> None:
        if members:
            self._left.setdefault(target_pool, deque()).append((clock.now(), shared(members)))

    def _of(self, target_pool: str) -> Members:
        entries = self._left.get(target_pool)
        if entries is None:
            return NO_MEMBERS
        while entries and entries[0][0] < clock.now() - MEMORY:
            entries.popleft()
        if not entries:
            del self._left[target_pool]
        return entries[0][1] if len(entries) == 1 else NO_MEMBERS.union(*(members for _, members in entries))

    def count(self, pool: TargetPool, desired: DesiredMembers) -> int:
        """How many removals count towards the brake. One whose VM has since been deleted does not."""
        removed = self._of(pool.name)
        return len((removed & desired.having(Verdict.NODE_GONE)) - pool.members) if removed else 0

    def counts(self, pools: Mapping[str, TargetPool], desired: DesiredMembers) -> dict[str, int]:
        return {name: self.count(pools[name], desired) for name in list(self._left) if name in pools}

    def all(self) -> Members:
        return NO_MEMBERS.union(*{self._of(target_pool) for target_pool in list(self._left)})
