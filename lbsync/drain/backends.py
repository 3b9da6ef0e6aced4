"""The load balancers on backend services. A drain cannot write to them, so it waits for Google."""

import math
from collections.abc import Collection, Iterator, Mapping

from lbsync.core.backend_service import BackendGroup, GroupMembers
from lbsync.core.load_balancer import LoadBalancer, LoadBalancerKind
from lbsync.core.membership import excluded
from lbsync.core.model import NO_MEMBERS, Members, Node, VmRef
from lbsync.core.parts import Part
from lbsync.drain.waits import Cause, Wait
from lbsync.gce import errors
from lbsync.kube.objects import marks
from lbsync.state.backend_services import read_groups
from lbsync.state.cache import Cache
from lbsync.state.clients import OUTAGES
from lbsync.state.snapshot import Snapshot
from lbsync.util import clock

_POLL = 5.0
_PARTS = Part.BACKEND_SERVICES | Part.GROUPS | Part.DRAINING
# Beyond its draining timeout, how long a load balancer of no Service is given to let a VM go.
_OTHERS_DUE = 120.0


class BackendWatch:
    """Reads them for one drain, and says what is left to wait for."""

    def __init__(self, cache: Cache, ignored: Collection[str]) -> None:
        self._cache = cache
        self._ignored = ignored
        self._zones: frozenset[str] | None = None
        self._vms = NO_MEMBERS
        self._poll_at = 0.0
        self._out, self._out_at = NO_MEMBERS, 0.0
        """The VMs that should be leaving the groups, and when the last of them was labelled."""
        self._held = NO_MEMBERS
        """Those of them that an instance group has listed during this run."""
        self._left_at: dict[VmRef, float] = {}
        """The Unix time by which each had left the instance groups."""
        self._room: dict[BackendGroup, GroupMembers] = {}
        """The instance groups that the remaining nodes should be in."""

    def snapshot(self) -> Snapshot:
        return self._cache.snapshot()

    async def load(self, vms: Members) -> None:
        """Reads every group that could hold these VMs. A cluster that has none pays for one list in all."""
        snapshot = self._cache.snapshot()
        self._vms, self._zones = vms, frozenset(vm.zone for vm in vms)
        if (
            not snapshot.has(Part.BACKEND_SERVICES)
            or snapshot.region.backend_services
            or _any_expected(snapshot)
        ):
            await self._cache.read(_PARTS | Part.RULES, groups=lambda it: it.groups(zones=self._zones))
            for gap in (snapshot := self.snapshot()).gaps_in(_PARTS):
                if isinstance(gap.problem, errors.ComputeDenied):
                    raise gap.problem
            await self._read_room(
                {it: read for it, read in snapshot.region.groups.items() if it.zone in self._zones}
            )
        self.note_labels(self.snapshot())
        self._note_read()

    def note_labels(self, snapshot: Snapshot) -> None:
        """Notes which of the drain's VMs should be leaving: those that are excluded, or have no Node."""
        out = self._vms - {
            node.vm for node in snapshot.nodes.values() if not excluded(node, snapshot.version)
        }
        grown, self._out = not out <= self._out, out
        if grown:
            self._out_at = clock.now()
            self._note_members()

    async def follow(self, vms: Members, *, lacks_room: bool) -> None:
        """Reads again whatever is waited for, if that is due. `vms` are all those of the drain."""
        self._vms, due = vms, clock.now() >= self._poll_at
        if (
            self._zones is None
            or any(vm.zone not in self._zones for vm in vms)
            or (due and self.snapshot().gaps_in(Part.BACKEND_SERVICES))
        ):
            await self.load(vms)
        elif due and (lacks_room or any(self._listing(self.snapshot()))):
            await self._cache.read(_PARTS, groups=self._awaited)
            if lacks_room:
                await self._read_room({})
            self._note_read()

    def waits(self, snapshot: Snapshot) -> list[Wait]:
        waits = [
            Wait(Cause.BACKEND_REMOVAL, each.label, each.error.cause if each.error else "")
            for each in self._listing(snapshot)
        ]
        listing = {wait.subject for wait in waits}
        return waits + [wait for wait in self.connection_draining(snapshot) if wait.subject not in listing]

    def connection_draining(self, snapshot: Snapshot) -> list[Wait]:
        """A NEG lists a VM until its connections have drained. An instance group may drop it at the start."""
        since = self._cache.clients.wall_time() - max(self._left_at.values(), default=-math.inf)
        return [
            Wait(Cause.CONNECTION_DRAINING, each.label)
            for each in self._on_instance_groups(snapshot)
            if since < each.draining_timeout
        ]

    def departures(self, nodes: Collection[Node]) -> dict[str, float]:
        """By name, when these Nodes left the instance groups, where a later run would need to know."""
        times = {node.name: self._left_at.get(node.vm, -math.inf) for node in nodes if node.vm}
        return {name: when for name, when in times.items() if when > -math.inf}

    def without_room(self, snapshot: Snapshot, staying: Members) -> list[Wait]:
        """Those of ours that no remaining node could serve, for all that can be read.

        A NEG holds a subset of the nodes, and may take a remaining one only once others have gone. So it
        needs no more than to be attached in a remaining zone.
        """
        zones = {vm.zone for vm in staying}
        for gap in snapshot.gaps_in(Part.BACKEND_SERVICES):
            expected = (it for it in snapshot.balanced.values() if it.on_backend_service)
            return [Wait(Cause.BACKEND_ROOM, service.key, gap.problem.cause) for service in expected]
        waits = []
        for each in self._followed(snapshot):
            if not (each.ours and (each.members or each.error)):
                continue
            groups = [group for group in each.groups if group.zone in zones]
            read = [self._room[group] for group in groups if group in self._room]
            joined = any(not staying.isdisjoint(it.vms) for it in read)
            if not (joined or any(group.is_neg for group in groups)):
                error = next((it.error.cause for it in read if it.error), "")
                waits.append(Wait(Cause.BACKEND_ROOM, each.label, error))
        return waits

    def needs_flip_for_room(self, snapshot: Snapshot, staying: Members) -> bool:
        """Whether an instance group has yet to take in a remaining node."""
        cramped = {wait.subject for wait in self.without_room(snapshot, staying)}
        return any(each.label in cramped for each in self._on_instance_groups(snapshot))

    def needs_flip(self, snapshot: Snapshot) -> bool:
        """Whether an instance group still has an excluded VM, or may have, for all that can be read."""
        if snapshot.gaps_in(Part.BACKEND_SERVICES):
            return _any_expected(snapshot)
        return any(each.kind is LoadBalancerKind.INSTANCE_GROUP for each in self._listing(snapshot))

    def _followed(self, snapshot: Snapshot) -> Iterator[LoadBalancer]:
        """Those that block, and that Google's controllers take an excluded node out of."""
        kept = (each for each in snapshot.load_balancers if not each.is_target_pool and each.follows_nodes)
        return (each for each in kept if each.blocks(self._ignored))

    def _on_instance_groups(self, snapshot: Snapshot) -> list[LoadBalancer]:
        return [each for each in self._followed(snapshot) if each.kind is LoadBalancerKind.INSTANCE_GROUP]

    async def _read_room(self, known: Mapping[BackendGroup, GroupMembers]) -> None:
        """All load balancers share them, so this is at most one call for each zone."""
        snapshot = self.snapshot()
        zones = {vm.zone for vm in snapshot.desired.wanted - self._vms}
        ours = (each for each in self._on_instance_groups(snapshot) if each.ours)
        groups = {group for backends in ours for group in backends.groups if group.zone in zones}
        self._room = {**known, **await read_groups(self._cache.compute, groups - known.keys())}

    def _listing(self, snapshot: Snapshot) -> Iterator[LoadBalancer]:
        """Those of them that have yet to let an excluded VM go, or that could not be read just now."""
        for each in self._followed(snapshot) if self._out else ():
            due = math.inf if each.ours else self._out_at + each.draining_timeout + _OTHERS_DUE
            held = (each.members & self._out) - each.in_managed_groups
            if (held or isinstance(each.error, OUTAGES)) and clock.now() < due:
                yield each

    def _note_read(self) -> None:
        self._note_members()
        # Half of the read budget is left for everything else.
        pause = self._cache.clients.gce.budget.share(1 / 2).interval(len(self._awaited(self.snapshot())))
        self._poll_at = clock.now() + max(_POLL, pause)

    def _awaited(self, snapshot: Snapshot) -> list[BackendGroup]:
        read = snapshot.region.groups.items()
        return [group for group, members in read if members.error or not members.vms.isdisjoint(self._out)]

    def _note_members(self) -> None:
        snapshot = self.snapshot()
        found = [it for it in self._on_instance_groups(snapshot) if it.draining_timeout]
        if not found or any(each.error for each in found):
            return
        held = NO_MEMBERS.union(*(each.members & self._out for each in found))
        self._held |= held
        nodes = {node.vm: node for node in snapshot.nodes.values()}
        self._left_at = {
            vm: self._left_at[vm] if vm in self._left_at else self._when_it_left(vm, nodes.get(vm))
            for vm in self._out - held
        }

    def _when_it_left(self, vm: VmRef, node: Node | None) -> float:
        """The latest that it can have been, for a VM that is first seen to be in no instance group."""
        now = self._cache.clients.wall_time()
        if vm in self._held:
            return now
        if node and (marked := marks.left_at(node)):
            return min(marked, now)
        return now if node and marks.excluded_by_drain(node) and marks.last_active(node) else -math.inf


def _any_expected(snapshot: Snapshot) -> bool:
    return any(service.on_backend_service for service in snapshot.balanced.values())
