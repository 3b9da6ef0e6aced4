import asyncio

import pytest

from lbsync.core.model import Location, VmRef
from lbsync.core.ownership import Scope
from lbsync.core.plan import Priority, Verb
from lbsync.gce.budget import Waiter
from lbsync.gce.compute import Compute
from lbsync.gce.transport import MemberChange
from lbsync_fakes import scenarios
from lbsync_fakes.world import World
from tests.support.transports import clients_for
from tests.support.virtual import on_virtual_time, our_writes, repair
from tests.sync.worlds import partly_replaced, small, verbs_by_target_pool

EXCLUDE = "node.kubernetes.io/exclude-from-external-load-balancers"


@on_virtual_time
async def test_each_target_pool_gets_one_removal_then_one_add_and_a_second_run_writes_nothing():
    world, keys, wanted = partly_replaced(236)

    plans = await repair(world)

    assert len(our_writes(world)) == 472
    assert all(verbs == ["remove", "add"] for verbs in verbs_by_target_pool(world).values())
    assert all(world.members(key) == wanted for key in keys)
    assert not any(plan.drifted for plan in plans)

    await repair(world)
    assert len(our_writes(world)) == 472


@on_virtual_time
async def test_after_a_swap_every_add_goes_first_and_at_once_and_orphans_cost_nothing():
    world = scenarios.incident(60, 116, orphans=100)
    ours = set(world.services.values())

    await repair(world)

    assert verbs_by_target_pool(world) == {name: ["add", "remove"] for name in ours}
    adds = [write for write in our_writes(world) if write.verb == "add"]
    assert max(write.at for write in adds) < min(write.done_at for write in adds)
    assert not {call.target for call in world.compute.calls} & (set(world.compute.target_pools) - ours)


@pytest.mark.parametrize("spelling", ["number", "host", "version", "partial", "mixed"])
@on_virtual_time
async def test_members_match_however_their_urls_and_nodes_are_spelled(spelling):
    world, _ = small(["a.c.demo-project.internal", "b.us-central1-b.c.demo-project.internal", "c"])
    world.compute.spelling = spelling

    [plan] = await repair(world)

    assert (plan.drifted, plan.living, our_writes(world)) == (False, 3, [])


@on_virtual_time
async def test_cordoned_and_not_ready_nodes_stay_in_the_target_pool():
    world, service = small()
    for name in "abc":
        world.cordon(name)
    world.set_ready("a", False)

    await repair(world)

    assert world.members(service) == set("abc")


@on_virtual_time
async def test_only_our_own_writable_target_pools_are_touched():
    world, ours = small()
    world.add_service("shop/cluster", policy="Cluster")
    world.add_service("shop/ignored", annotations={"lbsync.io/ignore": "true"})
    world.add_service("shop/deleted")
    world.cluster.delete("services", "deleted", "shop")
    world.add_service("shop/internal", target_pool=False)
    world.add_orphan("abc", service=ours)
    world.compute.add_target_pool("hand-made", world.vms("abc"))
    world.delete_node("c")

    await repair(world, scope=Scope(cluster_policy=False))
    assert set(verbs_by_target_pool(world)) == {world.target_pool(ours)}

    await repair(world)
    assert set(verbs_by_target_pool(world)) == {world.target_pool(ours), world.target_pool("shop/cluster")}


@on_virtual_time
async def test_nothing_is_written_before_the_services_are_listed_whole():
    world, service = small()
    world.delete_node("c")
    world.cluster.faults.list_delay["services"] = 25

    await repair(world)

    assert min(write.at for write in our_writes(world)) > 25
    assert world.members(service) == set("ab")


@on_virtual_time
async def test_a_node_that_joins_during_the_reads_is_not_taken_for_missing():
    world, service = small()
    world.compute.faults.delay = 4

    async def join():
        await asyncio.sleep(1)
        world.add_node("d")
        world.compute.set_members(world.target_pool(service), world.vms("abcd"))

    await asyncio.gather(repair(world), join())

    assert our_writes(world) == []


@on_virtual_time
async def test_a_stopped_vm_is_neither_added_nor_removed_nor_waited_for():
    world, service = small()
    world.add_node("d")
    for name in "cd":
        world.compute.set_vm_status(*world.vm(name), "TERMINATED")

    [plan] = await repair(world)

    assert (world.members(service), plan.drifted, plan.undecided) == (set("abc"), False, set())


@on_virtual_time
async def test_the_brake_holds_a_mass_removal_until_it_is_forced():
    world, service = small("abcdef")
    for name in "abc":
        world.delete_node(name, vm=False)
    world.delete_node("d")

    [plan] = await repair(world)
    assert world.members(service) == set("abcef")
    assert plan.held.members == world.vms("abc")

    await repair(world, force=True)
    assert world.members(service) == set("ef")


@on_virtual_time
async def test_labelling_every_node_does_not_empty_the_target_pool():
    world, service = small()
    for name in "abc":
        world.label(name, EXCLUDE, "true")

    [plan] = await repair(world)

    assert (world.members(service), plan.held.reason) == (set("abc"), "last_vm")


@on_virtual_time
async def test_a_target_pool_of_thousands_is_written_a_thousand_at_a_time():
    world = World()
    world.add_service("shop/web")
    nodes = world.add_nodes("blue", 2100)

    await repair(world)

    assert [len(write.members) for write in our_writes(world)] == [1000, 1000, 100]
    assert world.members("shop/web") == set(nodes)


@on_virtual_time
async def test_a_removal_that_another_writer_begins_during_a_repair_is_waited_for_and_mended():
    world, service = small()
    world.add_node("d")
    other = Compute(clients_for(world, caller="other").gce, Location("demo-project", "us-central1"))
    removal = MemberChange(
        other.location, world.target_pool(service), Verb.REMOVE, frozenset([VmRef(*world.vm("a"))])
    )

    running = asyncio.create_task(repair(world))
    await asyncio.sleep(5)
    await other.submit(removal, await other.api.budget.writes.take(Waiter(Priority.REMOVE)))
    await running
    await asyncio.sleep(30)

    assert world.members(service) == set("abcd")
