"""Keeping up with backend services during a drain. No watch reports them, and each group costs a call."""

from lbsync.core.backend_service import BackendGroup, GroupMembers
from lbsync.core.model import Members
from lbsync.core.parts import NOT_SYNCED, Part
from lbsync.drain.rules.load_balancers import on_instance_groups
from lbsync.drain.rules.options import DrainOptions
from lbsync.drain.rules.state import History
from lbsync.gce import errors
from lbsync.state.backend_services import read_groups
from lbsync.state.cache import Cache
from lbsync.state.snapshot import Snapshot
from lbsync.util import clock

_POLL = 5.0
_PARTS = NOT_SYNCED | Part.GROUPS | Part.DRAINING
_SHARE = 1 / 2


class BackendPolls:
    """Has the cache read the groups that could hold the drain's VMs, and again those that are waited for."""

    def __init__(self, cache: Cache, options: DrainOptions) -> None:
        self.remaining_groups: dict[BackendGroup, GroupMembers] = {}
        """The instance groups that the remaining nodes should be in. The verification ignores them."""
        self._cache = cache
        self._options = options
        self._zones: frozenset[str] | None = None
        self._poll_at = 0.0

    async def load(self, history: History) -> None:
        """Reads all backend services and groups afresh. With none, one list serves the whole drain."""
        before = self._cache.snapshot()
        self._zones = zones = frozenset(vm.zone for vm in history.vms)
        expected = any(service.on_backend_service for service in before.balanced.values())
        if expected or before.region.backend_services or not before.has(Part.BACKEND_SERVICES):
            await self._cache.read(_PARTS | Part.RULES, groups=lambda it: it.groups(zones=zones))
            snapshot = self._cache.snapshot()
            for gap in snapshot.gaps_in(_PARTS):
                if isinstance(gap.problem, errors.ComputeDenied):
                    raise gap.problem
            known = {group: read for group, read in snapshot.region.groups.items() if group.zone in zones}
            await self._read_remaining(history.vms, known)
        self._poll_at = clock.now() + _POLL

    async def follow(self, history: History, *, for_removal: bool, for_room: bool) -> None:
        """Polls what is waited for, if that is due. A poll does not see a VM join another group."""
        due = clock.now() >= self._poll_at
        failed = due and self._cache.snapshot().gaps_in(Part.BACKEND_SERVICES)
        if self._zones is None or failed or any(vm.zone not in self._zones for vm in history.vms):
            await self.load(history)
        elif due and (for_removal or for_room):
            await self._cache.read(_PARTS, groups=lambda it: _still_listing(it, history.out))
            if for_room:
                await self._read_remaining(history.vms, {})
        else:
            return
        calls = len(_still_listing(self._cache.snapshot(), history.out))
        self._poll_at = clock.now() + max(_POLL, self._cache.clients.gce.budget.share(_SHARE).interval(calls))

    async def _read_remaining(self, leaving: Members, known: dict[BackendGroup, GroupMembers]) -> None:
        """Reads the remaining nodes' instance groups. They are shared, so it is one call for each zone."""
        snapshot = self._cache.snapshot()
        zones = {vm.zone for vm in snapshot.desired.wanted - leaving}
        ours = (each for each in on_instance_groups(snapshot, self._options) if each.ours)
        groups = {group for each in ours for group in each.groups if group.zone in zones}
        self.remaining_groups = known | await read_groups(self._cache.compute, groups - known.keys())


def _still_listing(snapshot: Snapshot, out: Members) -> list[BackendGroup]:
    return [
        group for group, read in snapshot.region.groups.items() if read.error or not out.isdisjoint(read.vms)
    ]
