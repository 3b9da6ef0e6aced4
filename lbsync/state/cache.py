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
from lbsync.core.parts import NOTHING, Gap, Part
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

_HANGS_ON_VM = (Verdict.VM_UNKNOWN, Verdict.VM_STOPPED, Verdict.NODE_GONE)
# A hint for the size of pages, where there are no Nodes to count.
_REMOTE_SIZE = 1_000
# Reports and the guard can say what they lack of these, so a failure is only ever a gap.
_NEVER_RAISE = Part.RULES | Part.BACKEND_SERVICES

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
        """Whether the members and the Nodes have both been read, so that a change of either is news."""
        self._missing: frozenset[str] = frozenset()
        """The target pools that the last whole read did not find, though their Services had addresses."""
        self._desired: DesiredMembers | None = None
        self._outdated = asyncio.Event()
        self._subscribers: list[Changes] = []
        self._vetted: dict[str, Members] = {}
        """By target pool of ours, the members that the verdicts take into account."""
        self._unconfirmed: dict[VmRef, int] = {}
        """VMs that another writer has placed against our verdict, with the tick at which that was seen."""

    @classmethod
    async def open(cls, clients: Clients, cluster: Cluster | None = None) -> Self:
        """An empty cache of the place that the Nodes are in. Raises a Problem when they do not tell."""
        cluster, version = cluster or Cluster(clients.kube), await clients.kube.version()
        await cluster.nodes.load()
        location = locate(cluster.nodes.items.values(), project=clients.project, region=clients.region)
        return cls(clients, cluster, location, version)

    @classmethod
    def of_region(cls, clients: Clients, location: Location) -> Self:
        """For Compute's parts alone. With no Services to own them, all load balancers are foreign."""
        return cls(clients, Cluster(clients.kube), location, Version(0, 0))

    @property
    def desired(self) -> DesiredMembers:
        if self._desired is None:
            self._desired = self._judge()
        return self._desired

    def snapshot(self) -> Snapshot:
        """What is cached now. It reads nothing."""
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
        """For judging Services over time: a snapshot without the backend services, which grow old."""
        snapshot, unfollowed = self.snapshot(), Part.BACKEND_SERVICES | Part.GROUPS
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
        """Reads these afresh, in an order by which a member's absence can be trusted.

        It raises when the cluster or the target pools cannot be listed, or the VMs are forbidden, unless
        that part is `optional`. Any other failure is a gap. Optional OPERATIONS get only a few seconds.
        """
        self.pools.typical_size = len(self.cluster.nodes.items) if self.cluster.nodes.listed else _REMOTE_SIZE
        if Part.OPERATIONS in parts:
            await self.pools.load_operations(priority, optional=Part.OPERATIONS in optional)
        expected = self._expected_pools()
        await self._read_members(parts, priority, optional)
        members_read = clock.tick()
        # These come after the members, so that no new load balancer seems an orphan, nor a new VM gone.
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
        """For a command: follows during the block, which begins once no watch has been denied."""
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
        """Our own write has succeeded, so there is no need to read it back."""
        nodeless = self._nodeless()
        self.pools.wrote(name, step)
        if name in self._vetted and (pool := self.pools.items.get(name)):
            self._note_members(name, pool.members, nodeless)
        self._announce([name])

    async def _read_members(self, parts: Part, priority: Priority, optional: Part) -> None:
        async with tasks.group() as reads:
            if Part.TARGET_POOLS in parts:
                reads.create_task(self._attempt(Part.TARGET_POOLS, self.pools.load(priority), optional))
            if Part.BACKEND_SERVICES in parts:
                reads.create_task(self._attempt(Part.BACKEND_SERVICES, self._backends.load()))

    async def _read_owners(self, parts: Part, priority: Priority, expected: frozenset[str]) -> None:
        """Reads what says whether each member exists, and whose each load balancer is."""
        if Part.BACKEND_SERVICES in parts and Part.SERVICES in self._parts:
            await self._backends.identify_cluster(self.snapshot().owners)
        missing = expected.difference(self.pools.items) if Part.TARGET_POOLS in parts else self._missing
        reads = [self._survey(priority)] if Part.VMS in parts else []
        if Part.RULES in parts and (missing or self._needs_rules(parts)):
            reads.append(self._attempt(Part.RULES, self._load_rules(priority)))
        elif Part.RULES in parts:
            self._failures.pop(Part.RULES, None)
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
        if open_cases := [vm for vm in desired.node_of if desired.state(vm) is VmState.NOT_SHOWN]:
            self._schedule_reads()
            await self._heartbeats.settle(lambda: VmState.NOT_SHOWN in map(self.desired.state, open_cases))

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
        """The guard and the reports ask whether any orphan is in use. A resync asks what serves a Service."""
        pools, balanced = self.pools.items, self.cluster.balanced
        if Part.BACKEND_SERVICES in parts and (now := self.snapshot()).region.has_unclaimed_backend_service(
            now.owners
        ):
            return True
        if not any(has_stock_name(name) and name not in balanced for name in pools):
            return False
        lacks_pool = any(not it.other_balancer and name not in pools for name, it in balanced.items())
        return Part.SERVICES in parts or lacks_pool or bool(maybe_restored(pools, balanced))

    async def _survey(self, priority: Priority) -> None:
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
        """Starts the reads that open verdicts wait for."""
        desired, informer, vms = self.desired, self.cluster.nodes, self.vms
        self._unconfirmed = {vm: since for vm, since in self._unconfirmed.items() if since > informer.listed}
        if self._unconfirmed:
            informer.request_list(after=max(self._unconfirmed.values()))
        vms.track(desired.verdicts)
        members, node_of = self._members(), desired.node_of
        unread = (vm for vm in desired.unread if vm in desired.verdicts and not vms.state(vm).missing)
        hanging = (vm for vm in desired.having(*_HANGS_ON_VM) if vm in members or vm in node_of)
        # A VM that is recreated keeps its name, and often its Node. Autopilot's will never be shown.
        missing = [
            vm
            for vm in desired.having(
                Verdict.VM_GONE, Verdict.VM_HIDDEN, Verdict.VM_UNKNOWN, Verdict.NODE_UNKNOWN
            )
            if vm in node_of and vms.state(vm).missing
            if not (vms.state(vm) is VmState.NOT_SHOWN and is_autopilot(vm, node_of[vm]))
        ]
        vms.keep_checking([*unread, *hanging, *missing])
        self._heartbeats.track(filter(may_be_alive, (node_of[vm] for vm in missing)))

    def _members(self) -> Members:
        return NO_MEMBERS.union(*set(self._vetted.values()))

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
        """A member that another writer has placed against our verdict is unconfirmed until a Node list."""
        if not self._tracking:
            return
        moves: set[tuple[Members | None, Members]] = set()
        for name in names:
            pool = self.pools.items.get(name)
            if pool is None or name not in self.cluster.balanced:
                self._vetted.pop(name, None)
            elif pool.members != self._vetted.get(name):
                moves.add((self._vetted.get(name), pool.members))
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
        """Wider than the verdict: a doubt that arises during a removal must not hide it from the brake."""
        doubted = self.desired.having(Verdict.NODE_GONE, Verdict.NODE_UNKNOWN, Verdict.VM_UNKNOWN)
        return frozenset(vm for vm in doubted if vm not in self.desired.node_of)

    def _note_members(self, name: str, members: Members, nodeless: Members) -> None:
        before, self._vetted[name] = self._vetted.get(name, NO_MEMBERS), members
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
