"""Everything that lbsync has read, kept up to date. `Cache.snapshot` is how the layers above look at it."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Collection, Iterator
from dataclasses import replace
from types import MappingProxyType
from typing import NoReturn

from lbsync.core.desired import DesiredMembers
from lbsync.core.hidden_vms import is_autopilot, may_be_alive
from lbsync.core.location import confine, locate
from lbsync.core.membership import Verdict
from lbsync.core.model import NO_MEMBERS, Members, Node, Service, Version, VmRef, VmState
from lbsync.core.orphan_use import maybe_restored
from lbsync.core.ownership import Owners, has_stock_name, target_pool_name
from lbsync.core.plan import Priority, Step
from lbsync.core.problem import Problem
from lbsync.gce import errors
from lbsync.gce.compute import Compute
from lbsync.kube.informer import Informer
from lbsync.state import malformed
from lbsync.state.clients import Clients
from lbsync.state.cluster import Cluster, Relist
from lbsync.state.heartbeats import Heartbeats
from lbsync.state.recent_removals import RecentRemovals
from lbsync.state.service_states import record_changes
from lbsync.state.snapshot import Snapshot
from lbsync.state.target_pools import TargetPools
from lbsync.state.vms import Vms
from lbsync.state.work_queue import WorkQueue
from lbsync.telemetry import audit
from lbsync.util import clock, tasks

_HANGS_ON_VM = (Verdict.VM_UNKNOWN, Verdict.VM_STOPPED, Verdict.NODE_GONE)


class Cache:
    """The caches of the cluster and of Compute. It is filled by `load`, and kept current by `follow`."""

    # The first load sets these, since it finds out where the cluster is.
    compute: Compute
    pools: TargetPools
    vms: Vms
    version: Version

    def __init__(self, clients: Clients) -> None:
        self.clients = clients
        self.cluster = Cluster(
            clients.kube,
            on_node=self._node_changed,
            on_service=self._service_changed,
            on_endpoints=lambda service: self._announce([target_pool_name(service)]),
            on_trust=self._verdicts_changed,
        )
        self.recent_removals = RecentRemovals()
        self.last_join = float("-inf")
        self._heartbeats = Heartbeats(clients, self._verdicts_changed)
        self._located = self._loaded = False
        self._missing: frozenset[str] = frozenset()
        """The target pools that the last whole read did not find, though their Services had addresses."""
        self._desired: DesiredMembers | None = None
        self._outdated = asyncio.Event()
        self._subscribers: list[WorkQueue] = []
        self._vetted: dict[str, Members] = {}
        """By target pool of ours, the members that the verdicts take into account."""
        self._unconfirmed: dict[VmRef, int] = {}
        """VMs that another writer has placed against our verdict, with the tick at which that was seen."""

    @property
    def desired(self) -> DesiredMembers:
        if self._desired is None:
            self._desired = self._judge()
        return self._desired

    def snapshot(self) -> Snapshot:
        """What is cached now. It reads nothing."""
        cluster, pools, desired = self.cluster, self.pools, self.desired
        owners = Owners(
            MappingProxyType(dict(cluster.services.items)),
            MappingProxyType(dict(cluster.balanced)),
            desired,
            complete=malformed.all_services_known(cluster.services),
        )
        ours = (pool for name, pool in pools.items.items() if name in cluster.balanced)
        return Snapshot(
            location=self.compute.location,
            load_balancers=tuple(pools.load_balancers(owners)),
            gaps=(*pools.gaps(), *malformed.node_gaps(cluster.nodes)),
            version=self.version,
            nodes=MappingProxyType(dict(cluster.nodes.items)),
            nodes_current=cluster.nodes.current,
            owners=owners,
            services_current=cluster.services.current,
            endpoints=MappingProxyType(cluster.known_endpoints()),
            heartbeats_error=self._heartbeats.error,
            zone_errors=MappingProxyType(dict(self.vms.failures)),
            skipped=(
                *malformed.skipped_objects("Node", cluster.nodes),
                *malformed.skipped_objects("Service", cluster.services),
                *malformed.skipped_objects("EndpointSlice", cluster.slices),
                *malformed.skipped_target_pools(ours, pools.nameless),
            ),
            target_pools=MappingProxyType(dict(pools.items)),
            missing_target_pools=self._missing,
            recent_removals=MappingProxyType(self.recent_removals.counts(pools.items, desired)),
            operations=MappingProxyType(dict(pools.operations)),
            operations_error=pools.operations_error,
            forwarding_rules=pools.rules,
            rules_error=pools.rules_error,
        )

    async def load(self, *, operations: bool = False, optional_operations: bool = False) -> None:
        """Reads everything afresh, and raises a Problem when it cannot.

        With `operations` it also notes those that others have left running. With `optional_operations` that
        list gets only a few seconds, since writes wait for it.
        """
        await self.locate()
        await self._read(
            Priority.RESCUE,
            Informer.load,
            operations=operations,
            optional_operations=optional_operations,
        )
        self.pools.stop_expecting()
        for error in self.vms.failures.values():
            if isinstance(error, errors.ComputeDenied):
                raise error

    async def catch_up(self) -> None:
        """`load` for a cache that is followed. What cannot be read is doubted, but for the target pools."""
        await self._read(Priority.RESCUE, Informer.refresh, operations=True, optional_operations=True)

    async def resync(self) -> None:
        """Reads again what no watch reports. Raises if the target pools cannot be listed."""
        await self._read(Priority.BACKGROUND, None)
        with contextlib.suppress(Problem):  # The watches report an API server that is away.
            if (version := await self.clients.kube.once(5).version()) != self.version:
                self.version = version
                self._verdicts_changed()

    async def reread_cluster(self) -> None:
        """Lists Services, Nodes and EndpointSlices again, for a decision that must not rest on a watch."""
        await self.cluster.load()

    async def reread_target_pools(self) -> None:
        """Lists them again, to see what another writer has done."""
        await self.pools.load(Priority.BACKGROUND)

    async def wait_for_heartbeats(self) -> None:
        """Returns once each VM that Compute does not show is known to be gone or hidden, if it can be.

        That takes up to 22 s where such a VM's Node is Ready and its kubelet was alive a moment ago.
        """
        desired = self.desired
        if open_cases := [vm for vm in desired.node_of if desired.state(vm) is VmState.NOT_SHOWN]:
            self._schedule_reads()
            await self._heartbeats.settle(lambda: VmState.NOT_SHOWN in map(self.desired.state, open_cases))

    async def follow(self, *, strict: bool = False) -> NoReturn:
        """Keeps the cache up to date. With `strict`, a denied watch ends it."""
        watches = (informer.follow(strict=strict) for informer in self.cluster.informers)
        polls = (self.vms.follow(), self.pools.follow(), self._heartbeats.follow())
        await tasks.forever(*watches, *polls, self._keep_scheduling_reads())

    @contextlib.asynccontextmanager
    async def following(self) -> AsyncIterator[None]:
        """For a command: follows during the block, which begins once no watch has been denied."""
        audited = [record_changes(self.snapshot)] if audit.current() else []
        async with tasks.background(self.follow(strict=True), *audited):
            for informer in self.cluster.informers:
                await informer.tried.wait()
            yield

    @contextlib.contextmanager
    def subscribe(self) -> Iterator[WorkQueue]:
        """During the block, the queue gets the name of each target pool whose plan may have changed."""
        queue = WorkQueue()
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

    async def locate(self) -> None:
        """Finds out where the cluster is, unless that is known. `load` begins with this."""
        if self._located:
            return
        clients, nodes = self.clients, self.cluster.nodes
        self.version = await clients.kube.version()
        await nodes.load()
        location = locate(nodes.items.values(), project=clients.project, region=clients.region)
        self.compute = Compute(clients.gce, location)
        self.vms = Vms(self.compute, self._verdicts_changed)
        self.pools = TargetPools(self.compute, self._pools_changed)
        self._located = True

    async def _read(
        self,
        priority: Priority,
        relist: Relist | None,
        *,
        operations: bool = False,
        optional_operations: bool = False,
    ) -> None:
        """The one order of reads. What could prove a member's absence is read after the members are."""
        pools = self.pools
        pools.typical_size = len(self.cluster.nodes.items)
        if operations:
            await pools.load_operations(priority, optional=optional_operations)
        expected = self._expected_pools()
        await pools.load(priority)
        members_read = clock.tick()
        if relist:
            await self.cluster.load(relist)
            expected = self._expected_pools()
        if not self._loaded:
            self._loaded, self._desired = True, None
            self._pools_changed(list(pools.items), members_read)
        missing = expected.difference(pools.items)
        rules = (
            [pools.load_rules(priority)] if missing or self._needs_rules(every_orphan=bool(relist)) else []
        )
        await tasks.gather(self._survey(priority), *rules)
        if missing != self._missing or rules:
            self._missing = missing
            self._verdicts_changed()

    def _expected_pools(self) -> frozenset[str]:
        return frozenset(name for name, it in self.cluster.balanced.items() if it.expects_target_pool)

    def _needs_rules(self, *, every_orphan: bool) -> bool:
        """The guard and the reports ask whether any orphan is in use. A resync asks what serves a Service."""
        pools, balanced = self.pools.items, self.cluster.balanced
        if not any(has_stock_name(name) and name not in balanced for name in pools):
            return False
        homeless = any(not it.other_balancer and name not in pools for name, it in balanced.items())
        return every_orphan or homeless or bool(maybe_restored(pools, balanced))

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
            all_nodes_named=malformed.all_nodes_named(informer),
            unconfirmed={vm for vm, since in self._unconfirmed.items() if since > informer.listed},
            heartbeats=self._heartbeats.by_node(),
            bystanders=self.vms.bystanders,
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
        if not self._loaded:
            return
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
        if not self._loaded:
            return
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
        if not self._loaded:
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
    clients: Clients, *, operations: bool = False, optional_operations: bool = False
) -> Cache:
    """A cache that has just read everything. Raises a Problem that names the cause when it cannot."""
    cache = Cache(clients)
    await cache.load(operations=operations, optional_operations=optional_operations)
    return cache


async def read_snapshot(clients: Clients) -> Snapshot:
    """One whole read, for a report. It waits for the heartbeats that tell a hidden VM from a deleted one."""
    cache = await load_cache(clients)
    await cache.wait_for_heartbeats()
    return cache.snapshot()
