"""Everything that lbsync has read, kept up to date. `Cache.read` fills it, and `Cache.snapshot` shows it."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Iterator
from dataclasses import replace
from typing import NoReturn, Self

from lbsync.core.backend_service import BackendGroup
from lbsync.core.desired import DesiredMembers
from lbsync.core.hidden_vms import is_autopilot, may_be_alive
from lbsync.core.location import confine, locate
from lbsync.core.membership import Verdict
from lbsync.core.model import (
    NO_MEMBERS,
    ForwardingRule,
    Location,
    Members,
    Node,
    Service,
    Version,
    VmRef,
    VmState,
)
from lbsync.core.orphans import maybe_restored
from lbsync.core.ownership import Owners, has_stock_name, target_pool_name
from lbsync.core.parts import NOT_SYNCED, NOTHING, Gap, Part
from lbsync.core.plan import Priority, Step
from lbsync.core.problem import Problem
from lbsync.core.region import Region
from lbsync.gce import errors
from lbsync.gce.budget import Waiter
from lbsync.gce.compute import Compute
from lbsync.state.backend_services import BackendServices
from lbsync.state.changes import Changes
from lbsync.state.clients import Clients
from lbsync.state.cluster import Cluster
from lbsync.state.heartbeats import Heartbeats
from lbsync.state.recent_removals import RecentRemovals
from lbsync.state.service_states import record_changes
from lbsync.state.snapshot import Snapshot
from lbsync.state.target_pools import TargetPools
from lbsync.state.vms import Vms
from lbsync.telemetry import audit
from lbsync.util import clock, tasks

_DEPENDS_ON_VM_STATE = (Verdict.VM_UNKNOWN, Verdict.VM_STOPPED, Verdict.NODE_GONE)
# A hint for the size of pages, where there are no Nodes to count.
_REMOTE_SIZE = 1_000
# A failure to read these is always recorded as a gap, which reports and the guard can explain.
_NEVER_RAISE = Part.RULES | NOT_SYNCED

GroupChoice = Callable[[Snapshot], Collection[BackendGroup]]
"""Picks the groups to read, from a snapshot that has the backend services."""


class Cache:
    """The copies of the cluster and of Compute. It is filled by `read`, and kept current by `follow`."""

    def __init__(self, clients: Clients, cluster: Cluster, location: Location, version: Version) -> None:
        self.clients = clients
        self.cluster = cluster
        self.version = version
        self.compute = Compute(clients.gce, location)
        self.vms = Vms(self.compute, self._verdicts_changed)
        self.pools = TargetPools(self.compute, self._pools_changed)
        self.recent_removals = RecentRemovals()
        self.last_join = float("-inf")
        self._heartbeats = Heartbeats(clients, self._verdicts_changed)
        self._backends = BackendServices(self.compute, clients.kube)
        self._rules: tuple[ForwardingRule, ...] | None = None
        self._parts = NOTHING
        self._failures: dict[Part, Problem] = {}
        self._tracking = False
        """Whether both members and Nodes have been read. Changes are processed only from then on."""
        self._missing: frozenset[str] = frozenset()
        """The target pools that the last full list lacked, though their Services had addresses."""
        self._desired: DesiredMembers | None = None
        self._outdated = asyncio.Event()
        self._subscribers: list[Changes] = []
        self._judged_members: dict[str, Members] = {}
        """For each of our target pools, the members that the verdicts cover."""
        self._unconfirmed: dict[VmRef, int] = {}
        """VMs that another writer added or removed against our verdict, with the tick when we saw it."""

    @classmethod
    async def open(cls, clients: Clients, cluster: Cluster | None = None) -> Self:
        """A new cache for the Nodes' project and region. Raises a Problem if those cannot be determined."""
        cluster, version = cluster or Cluster(clients.kube), await clients.kube.version()
        await cluster.nodes.load()
        location = locate(cluster.nodes.items.values(), project=clients.project, region=clients.region)
        return cls(clients, cluster, location, version)

    @classmethod
    def of_region(cls, clients: Clients, location: Location) -> Self:
        """A cache that reads only Compute. It has no Services, so all load balancers count as foreign."""
        return cls(clients, Cluster(clients.kube), location, Version(0, 0))

    @property
    def desired(self) -> DesiredMembers:
        if self._desired is None:
            self._desired = self._judge()
        return self._desired

    def snapshot(self) -> Snapshot:
        """An immutable copy of the cache. Makes no API call."""
        cluster, pools, backends, desired = self.cluster, self.pools, self._backends, self.desired
        services, balanced = dict(cluster.services.items), dict(cluster.balanced)
        gaps = (
            *(Gap(part, problem) for part, problem in self._failures.items()),
            *(gap for gap in cluster.gaps() if gap.part in self._parts),
            *(gap for reader in (pools, backends, self.vms, self._heartbeats) for gap in reader.gaps()),
        )
        snapshot = Snapshot(
            location=self.compute.location,
            parts=self._parts,
            gaps=gaps,
            version=self.version,
            nodes=dict(cluster.nodes.items),
            owners=Owners(services, balanced, desired, complete=cluster.services.current),
            endpoints=cluster.known_endpoints(),
            region=Region(
                target_pools=dict(pools.items),
                rules=self._rules,
                backend_services=backends.listed.items,
                cluster_hashes=backends.cluster_hashes,
            ),
            missing_target_pools=self._missing,
            recent_removals=self.recent_removals.counts(pools.items, desired),
            operations=dict(pools.operations),
        )
        return snapshot.with_groups(backends.groups) if Part.GROUPS in self._parts else snapshot

    def followed(self) -> Snapshot:
        """A snapshot without the backend services, which `follow` does not keep current."""
        snapshot, unfollowed = self.snapshot(), NOT_SYNCED | Part.GROUPS
        region = replace(snapshot.region, backend_services=(), groups={})
        return replace(
            snapshot, parts=snapshot.parts & ~unfollowed, gaps=snapshot.gaps_in(~unfollowed), region=region
        )

    async def read(
        self,
        parts: Part,
        *,
        priority: Priority = Priority.RESCUE,
        optional: Part = NOTHING,
        groups: GroupChoice = Snapshot.groups,
    ) -> None:
        """Reads `parts` afresh, members first, so that a member with no Node or VM is really gone.

        Raises when the cluster or the target pools cannot be listed, or the VMs are forbidden, unless
        that part is `optional`. Any other failure is a gap. Optional OPERATIONS get only a few seconds.
        """
        self.pools.typical_size = len(self.cluster.nodes.items) if self.cluster.nodes.listed else _REMOTE_SIZE
        if Part.OPERATIONS in parts:
            await self.pools.load_operations(priority, optional=Part.OPERATIONS in optional)
        expected = self._expected_pools()
        await self._read_members(parts, priority, optional)
        members_read = clock.tick()
        # The cluster is read after the members. Otherwise a new load balancer could look like an orphan, or a
        # new VM like one that is gone.
        for part, informer in self.cluster.informers.items():
            if part in parts:
                await (informer.refresh() if part in optional else informer.load())
                expected = self._expected_pools()
        self._parts |= parts & ~Part.GROUPS
        if not self._tracking and Part.CLUSTER in self._parts:
            self._begin_tracking(members_read)
        await self._read_owners(parts, priority, expected)
        if Part.TO_SYNC in parts & ~optional:
            self.pools.stop_expecting()
        for error in self.vms.failures.values() if Part.VMS in parts & ~optional else ():
            if isinstance(error, errors.ComputeDenied):
                raise error
        if Part.GROUPS in parts:
            await self._backends.load_groups(groups(self.snapshot()), skip_empty=Part.DRAINING not in parts)
            self._parts |= Part.GROUPS
        if Part.HEARTBEATS in parts:
            await self._settle_heartbeats()
        if Part.VERSION in parts:
            await self._read_version()

    async def follow(self, *, strict: bool = False) -> NoReturn:
        """Keeps the cache up to date. With `strict`, a denied watch ends it."""
        watches = (informer.follow(strict=strict) for informer in self.cluster.informers.values())
        polls = (self.vms.follow(), self.pools.follow(), self._heartbeats.follow())
        await tasks.forever(*watches, *polls, self._keep_scheduling_reads())

    @contextlib.asynccontextmanager
    async def following(self) -> AsyncIterator[None]:
        """Keeps the cache current during the block, which starts once each watch has been tried.

        For commands: a denied watch raises.
        """
        audited = [record_changes(self.followed)] if audit.current() else []
        async with tasks.background(self.follow(strict=True), *audited):
            for informer in self.cluster.informers.values():
                await informer.tried.wait()
            yield

    @contextlib.contextmanager
    def subscribe(self) -> Iterator[Changes]:
        """During the block, the queue gets the name of each target pool whose plan may have changed."""
        queue = Changes()
        self._subscribers.append(queue)
        try:
            yield queue
        finally:
            self._subscribers.remove(queue)

    def wrote(self, name: str, step: Step) -> None:
        """Applies our own successful write to the cache, which saves reading it back."""
        nodeless = self._nodeless()
        self.pools.wrote(name, step)
        if name in self._judged_members and (pool := self.pools.items.get(name)):
            self._note_members(name, pool.members, nodeless)
        self._announce([name])

    async def _read_members(self, parts: Part, priority: Priority, optional: Part) -> None:
        async with tasks.group() as reads:
            if Part.TARGET_POOLS in parts:
                reads.create_task(self._attempt(Part.TARGET_POOLS, self.pools.load(priority), optional))
            if Part.BACKEND_SERVICES in parts:
                reads.create_task(self._attempt(Part.BACKEND_SERVICES, self._backends.load()))

    async def _read_owners(self, parts: Part, priority: Priority, expected: frozenset[str]) -> None:
        """Reads the VMs and forwarding rules, which show whether members exist and who owns what."""
        if Part.BACKEND_SERVICES in parts and Part.SERVICES in self._parts:
            await self._backends.identify_cluster(self.snapshot().owners)
        missing = expected.difference(self.pools.items) if Part.TARGET_POOLS in parts else self._missing
        reads = [self._read_vms(priority)] if Part.VMS in parts else []
        if Part.RULES in parts and (missing or Part.RULES in self._failures or self._needs_rules(parts)):
            reads.append(self._attempt(Part.RULES, self._load_rules(priority)))
        await tasks.gather(*reads)
        if Part.RULES in parts:
            self._missing = missing
            self._verdicts_changed()

    async def _attempt(self, part: Part, read: Awaitable[None], optional: Part = NOTHING) -> None:
        try:
            await read
            self._failures.pop(part, None)
        except Problem as problem:
            if part not in optional | _NEVER_RAISE:
                raise
            self._failures[part] = problem

    async def _load_rules(self, priority: Priority) -> None:
        try:
            self._rules = tuple(await self.compute.forwarding_rules(Waiter(priority)))
        except Problem:
            self._rules = None
            raise

    async def _read_version(self) -> None:
        with contextlib.suppress(Problem):  # The watches report an API server that is away.
            if (version := await self.clients.kube.once(5).version()) != self.version:
                self.version = version
                self._verdicts_changed()

    async def _settle_heartbeats(self) -> None:
        """Returns once each VM that Compute does not show is known to be gone or hidden, if it can be."""
        desired = self.desired
        if not_shown := [vm for vm in desired.node_of if desired.state(vm) is VmState.NOT_SHOWN]:
            self._schedule_reads()
            await self._heartbeats.settle(lambda: VmState.NOT_SHOWN in map(self.desired.state, not_shown))

    def _begin_tracking(self, members_read: int) -> None:
        cluster = self.cluster
        cluster.on_node, cluster.on_service = self._node_changed, self._service_changed
        cluster.on_endpoints = lambda service: self._announce([target_pool_name(service)])
        cluster.on_trust = self._verdicts_changed
        self._tracking, self._desired = True, None
        self._pools_changed(list(self.pools.items), members_read)

    def _expected_pools(self) -> frozenset[str]:
        return frozenset(name for name, it in self.cluster.balanced.items() if it.expects_target_pool)

    def _needs_rules(self, parts: Part) -> bool:
        """Whether the forwarding rules are worth listing.

        The guard and the reports need them to see whether an orphan is in use, and a resync to see which load
        balancer serves a Service.
        """
        pools, balanced = self.pools.items, self.cluster.balanced
        if Part.BACKEND_SERVICES in parts and (now := self.snapshot()).region.has_unclaimed_backend_service(
            now.owners
        ):
            return True
        if not any(has_stock_name(name) and name not in balanced for name in pools):
            return False
        lacks_pool = any(not it.other_balancer and name not in pools for name, it in balanced.items())
        return Part.SERVICES in parts or lacks_pool or bool(maybe_restored(pools, balanced))

    async def _read_vms(self, priority: Priority) -> None:
        self._schedule_reads()
        tracked = self.desired.verdicts
        members = NO_MEMBERS.union(*{pool.members for pool in self.pools.items.values()})
        await self.vms.survey(priority, [vm for vm in members if vm not in tracked])
        self._verdicts_changed()  # Also lets go of the VMs that have left.

    def _judge(self) -> DesiredMembers:
        informer = self.cluster.nodes
        nodes = confine(informer.items.values(), self.compute.location)
        judged = self._members() | {node.vm for node in nodes if node.vm} | self.recent_removals.all()
        return DesiredMembers(
            nodes,
            {vm: self.vms.state(vm) for vm in judged},
            self.version,
            current=informer.current and not self.cluster.services.stale,
            unconfirmed={vm for vm, since in self._unconfirmed.items() if since > informer.listed},
            heartbeats=self._heartbeats.by_node(),
            outsiders=self.vms.outsiders,
        )

    async def _keep_scheduling_reads(self) -> NoReturn:
        while True:
            self._schedule_reads()
            await tasks.wait_event(self._outdated)

    def _schedule_reads(self) -> None:
        """Schedules the reads that undecided verdicts depend on."""
        desired, informer, vms = self.desired, self.cluster.nodes, self.vms
        self._unconfirmed = {vm: since for vm, since in self._unconfirmed.items() if since > informer.listed}
        if self._unconfirmed:
            informer.request_list(after=max(self._unconfirmed.values()))
        vms.track(desired.verdicts)
        members, node_of = self._members(), desired.node_of
        unread = (vm for vm in desired.unread if vm in desired.verdicts and not vms.state(vm).missing)
        dependent = (vm for vm in desired.having(*_DEPENDS_ON_VM_STATE) if vm in members or vm in node_of)
        # A VM that is recreated keeps its name, and often its Node. Autopilot's will never be shown.
        missing = [
            vm
            for vm in desired.having(
                Verdict.VM_GONE, Verdict.VM_HIDDEN, Verdict.VM_UNKNOWN, Verdict.NODE_UNKNOWN
            )
            if vm in node_of and vms.state(vm).missing
            if not (vms.state(vm) is VmState.NOT_SHOWN and is_autopilot(vm, node_of[vm]))
        ]
        vms.keep_checking([*unread, *dependent, *missing])
        self._heartbeats.track(filter(may_be_alive, (node_of[vm] for vm in missing)))

    def _members(self) -> Members:
        return NO_MEMBERS.union(*set(self._judged_members.values()))

    def _node_changed(self, old: Node | None, new: Node | None) -> None:
        if new and not old:
            self.last_join = clock.now()
        if old and new and (old.uid, old.vm) == (new.uid, new.vm):
            if new.vm and new.ready and not old.ready and self.vms.state(new.vm) is not VmState.RUNNING:
                self.vms.recheck([new.vm])
        elif old and old.vm and not new:
            if not self.vms.state(old.vm).missing:
                self.vms.sweep(clock.tick())
                self.vms.forget(old.vm)
        else:
            for node in (old, new):
                if node and node.vm:
                    self.vms.forget(node.vm)
        self._verdicts_changed()

    def _service_changed(self, old: Service | None, new: Service | None) -> None:
        if old and new and replace(old, selector=new.selector) == new:
            self._announce([target_pool_name(new)])
            return
        names = [target_pool_name(service) for service in (old, new) if service]
        if old:
            self.pools.stop_expecting(names[0])
        if new and new.balanced and not new.other_balancer and not new.deleting:
            self.pools.expect(names[-1], at_once=new.address is not None)
        self._pools_changed(names)

    def _pools_changed(self, names: Collection[str], read_at: int | None = None) -> None:
        """Handles changed target pools.

        A VM that another writer added or removed against our verdict is unconfirmed until the Nodes are
        listed again.
        """
        if not self._tracking:
            return
        moves: set[tuple[Members | None, Members]] = set()
        for name in names:
            pool = self.pools.items.get(name)
            if pool is None or name not in self.cluster.balanced:
                self._judged_members.pop(name, None)
            elif pool.members != self._judged_members.get(name):
                moves.add((self._judged_members.get(name), pool.members))
        if moves:
            wanted, nodeless, now = self.desired.wanted, self._nodeless(), read_at or clock.tick()
            for before, after in moves:
                surprises = (
                    after ^ wanted
                    if before is None
                    else (after - before - wanted) | (before - after) & wanted
                )
                for vm in surprises:
                    self._unconfirmed[vm] = now
                    self.vms.forget(vm)
            for name in names:
                if name in self.cluster.balanced and (pool := self.pools.items.get(name)):
                    self._note_members(name, pool.members, nodeless)
            self._verdicts_changed()
        self._announce(names)

    def _nodeless(self) -> Members:
        """The VMs with no Node, for the brake's count.

        Unknown verdicts are included, so that a removal still counts if its verdict turns unknown meanwhile.
        """
        doubted = self.desired.having(Verdict.NODE_GONE, Verdict.NODE_UNKNOWN, Verdict.VM_UNKNOWN)
        return frozenset(vm for vm in doubted if vm not in self.desired.node_of)

    def _note_members(self, name: str, members: Members, nodeless: Members) -> None:
        before, self._judged_members[name] = self._judged_members.get(name, NO_MEMBERS), members
        self.recent_removals.note(name, (before & nodeless) - members)

    def _verdicts_changed(self) -> None:
        self._desired = None
        self._outdated.set()
        for queue in self._subscribers:
            queue.add_all()

    def _announce(self, names: Collection[str]) -> None:
        for queue in self._subscribers:
            queue.add(names)


async def load_cache(
    clients: Clients,
    parts: Part = Part.TO_SYNC,
    *,
    optional: Part = NOTHING,
    groups: GroupChoice = Snapshot.groups,
) -> Cache:
    """`Cache.open`, and a first `Cache.read`."""
    cache = await Cache.open(clients)
    await cache.read(parts, optional=optional, groups=groups)
    return cache
