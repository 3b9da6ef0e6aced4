import asyncio
from collections import Counter

import pytest

from lbsync.core.model import EXCLUDE_LABEL
from lbsync.kube.client import Kube
from tests.daemon.replicas import in_sync, now, removed, replica, settles, small_world
from tests.support.command import eventually
from tests.support.virtual import on_virtual_time, our_writes

NEVER = 80_000


def spy_on_full_lists(monkeypatch, plural):
    """Fills with the client that began each."""
    clients, pages = [], Kube.pages

    def counted(kube, resource, namespace=None, params=None):
        if resource.plural == plural and not params:
            clients.append(kube)
        return pages(kube, resource, namespace, params)

    monkeypatch.setattr(Kube, "pages", counted)
    return clients


@on_virtual_time
async def test_a_death_and_a_join_take_two_operations_and_four_calls_a_target_pool():
    world, nodes, keys = small_world(60, 236)
    async with replica(world):
        began, before = now(), len(world.compute.calls)
        world.delete_node(nodes[0])
        world.add_nodes("blue", 1)
        await asyncio.sleep(9 * 1.25)
        assert not any(nodes[0] in world.members(key) for key in keys)

        await asyncio.sleep(began + 18 * 1.25 - now())
        assert in_sync(world)
        assert len(world.compute.calls) - before <= 4.1 * 236


@on_virtual_time
async def test_heartbeats_ready_flips_cordons_and_pod_churn_cause_no_compute_call():
    world, nodes, keys = small_world()
    async with replica(world, resync=NEVER):
        before = len(world.compute.calls)
        for turn in range(50):
            world.heartbeat(nodes[turn % 6])
            world.set_ready(nodes[0], turn % 2 == 1)
            world.cordon(nodes[turn % 6])
            world.label(nodes[1], "example.com/turn", str(turn))
            world.set_endpoints(keys[0], ready=nodes[turn % 6 :])
            world.set_endpoints(keys[1], terminating=[nodes[turn % 6]])
            world.add_service(f"knative/revision-{turn}", type="ClusterIP")
            await asyncio.sleep(2)

        assert world.compute.calls[before:] == []


@on_virtual_time
async def test_an_idle_daemon_only_lists_at_each_resync():
    world, _, _ = small_world(60, 236)
    async with replica(world):
        before = len(world.compute.calls)
        await asyncio.sleep(610)

    calls = Counter(call.method for call in world.compute.calls[before:])
    assert calls == {"targetPools.list": 10, "instances.list": 30}


@on_virtual_time
async def test_twenty_nodes_that_join_within_a_second_take_two_adds_at_most():
    world, _, _ = small_world()
    async with replica(world):
        for _ in range(20):
            world.add_nodes("green", 1)
            await asyncio.sleep(0.05)
        await settles(world)

    assert max(Counter(write.target_pool for write in our_writes(world)).values()) <= 2


async def join_one_by_one(world, count, every):
    for _ in range(count):
        world.add_nodes("green", 1)
        await asyncio.sleep(every)


@pytest.mark.parametrize("call_seconds", [0, 0.4])
@on_virtual_time
async def test_a_swap_whose_nodes_join_over_two_seconds_takes_one_add_and_one_removal(call_seconds):
    world, _, _ = small_world()
    async with replica(world):
        world.compute.faults.delay = call_seconds
        await join_one_by_one(world, 1, every=0)
        world.delete_node_pool("blue")
        await join_one_by_one(world, 20, every=0.1)
        await settles(world)

    assert Counter(write.verb for write in our_writes(world)) == {"add": 3, "remove": 3}


@on_virtual_time
async def test_a_swap_whose_nodes_die_in_a_burst_starts_with_the_rescue():
    world, nodes, _ = small_world()
    async with replica(world):
        await join_one_by_one(world, 6, every=0.01)
        for name in nodes:
            world.compute.delete_vm(*world.vm(name))
        for name in nodes:
            world.delete_node(name)
            await asyncio.sleep(0.05)
        await settles(world)

    assert [write.verb for write in our_writes(world)] == 3 * ["add"] + 3 * ["remove"]


@on_virtual_time
async def test_nodes_that_keep_joining_delay_a_rescue_by_three_seconds_at_most():
    world, _, _ = small_world()
    async with replica(world):
        began = now()
        await join_one_by_one(world, 1, every=0)
        world.delete_node_pool("blue")
        await join_one_by_one(world, 100, every=0.1)

    assert our_writes(world)[0].at - began < 3.2


@on_virtual_time
async def test_a_death_is_not_held_back_by_a_join_that_waits_to_be_merged():
    world, nodes, _ = small_world()
    async with replica(world):
        world.add_nodes("green", 1)
        await asyncio.sleep(0.2)
        died = now()
        world.delete_node(nodes[0])
        await settles(world)

    first = our_writes(world)[0]
    assert first.verb == "remove"
    assert first.at - died < 0.2


@on_virtual_time
async def test_a_new_services_target_pool_is_picked_up_without_a_resync():
    world, nodes, _ = small_world()
    async with replica(world, resync=NEVER):
        name = world.add_service("shop/new", target_pool=False)
        await asyncio.sleep(5)
        world.compute.add_load_balancer(name, "shop/new", world.vms(nodes[:2]))

        await settles(world, within=20)


@on_virtual_time
async def test_a_target_pool_that_took_long_to_build_is_picked_up_when_its_service_gets_an_address():
    world, nodes, _ = small_world()
    async with replica(world, resync=NEVER):
        name = world.add_service("shop/new", target_pool=False)
        await asyncio.sleep(1800)
        address = world.compute.add_load_balancer(name, "shop/new", world.vms(nodes[:2]))
        world.cluster.patch(
            "services", "new", {"status": {"loadBalancer": {"ingress": [{"ip": address}]}}}, "shop"
        )

        await settles(world, within=12)


@on_virtual_time
async def test_a_resync_repairs_drift_that_has_no_kubernetes_event():
    world, nodes, keys = small_world()
    async with replica(world):
        world.compute.set_members(world.target_pool(keys[0]), world.vms(nodes[2:]))
        world.compute.delete_vm(*world.vm(nodes[5]))
        await asyncio.sleep(60 + 25)

    assert all(world.members(key) == set(nodes[:5]) for key in keys)


@on_virtual_time
async def test_a_vm_that_starts_after_its_node_joined_is_added_within_seconds():
    world, _, _ = small_world()
    async with replica(world, resync=NEVER):
        vm = world.add_node("late")
        world.compute.set_vm_status(*vm, "STAGING")
        await asyncio.sleep(5)
        assert our_writes(world) == []

        world.compute.set_vm_status(*vm, "RUNNING")
        await settles(world, within=15)


@on_virtual_time
async def test_a_vm_that_returns_under_its_name_is_added_again():
    world, nodes, _ = small_world()
    async with replica(world):
        world.delete_node(nodes[0])
        await asyncio.sleep(3)
        world.add_node(nodes[0])
        await asyncio.sleep(10)

        await settles(world, within=15)


@on_virtual_time
async def test_a_tainted_node_leaves_each_target_pool_when_its_last_endpoint_there_has_gone():
    world, nodes, keys = small_world()
    world.set_endpoints(keys[0], terminating=[nodes[0]])
    async with replica(world, resync=NEVER):
        world.taint(nodes[0])
        await asyncio.sleep(30)
        assert [nodes[0] in world.members(key) for key in keys] == [True, False, False]

        world.set_endpoints(keys[0], ready=[nodes[1]])
        await asyncio.sleep(15)
        assert nodes[0] not in world.members(keys[0])

        world.untaint(nodes[0])
        await settles(world, within=15)


@on_virtual_time
async def test_a_scale_down_of_a_node_with_ten_services_reads_that_node_and_not_all(monkeypatch):
    world, nodes, keys = small_world(services=10)
    for key in keys:
        world.set_endpoints(key, ready=nodes[:2])
    async with replica(world, "one"), replica(world, "two"):
        lists = spy_on_full_lists(monkeypatch, "nodes")
        world.taint(nodes[0])
        for key in keys:
            await asyncio.sleep(3)
            world.set_endpoints(key, ready=nodes[1:2])
        await asyncio.sleep(11)
        assert not any(nodes[0] in world.members(key) for key in keys)
        world.delete_node(nodes[0])
        await settles(world)

    assert max(Counter(lists).values(), default=0) <= 2


@on_virtual_time
async def test_a_service_is_left_alone_while_it_is_annotated_and_synced_once_it_is_not():
    world, nodes, _ = small_world()
    world.add_service("shop/mine", annotations={"lbsync.io/ignore": "true"})
    async with replica(world, resync=NEVER):
        world.delete_node(nodes[0])
        await asyncio.sleep(60)
        assert nodes[0] in world.members("shop/mine")

        world.cluster.patch("services", "mine", {"metadata": {"annotations": None}}, "shop")
        await settles(world, within=15)


@on_virtual_time
async def test_a_deleted_service_leaves_no_worker_and_its_leaked_target_pool_gets_no_write():
    world, nodes, keys = small_world()
    async with replica(world) as one:
        world.delete_service(keys[0], leak=True)
        await asyncio.sleep(1)
        world.delete_node(nodes[0])
        await settles(world)

        assert world.members(keys[0]) == set(nodes)
        assert world.target_pool(keys[0]) not in one.daemon.controller.statuses()


@on_virtual_time
async def test_a_failing_target_pool_backs_off_alone_and_is_repaired_when_it_recovers():
    world, nodes, keys = small_world()
    broken = world.target_pool(keys[0])
    world.compute.faults.fail_operation(broken, times=None)
    async with replica(world):
        world.delete_node(nodes[0])
        await asyncio.sleep(11)
        assert [nodes[0] in world.members(key) for key in keys] == [True, False, False]

        await asyncio.sleep(600)
        assert sum(write.target_pool == broken for write in our_writes(world)) < 20

        world.compute.faults.clear()
        await settles(world, within=90)


@on_virtual_time
async def test_a_node_that_a_stale_writer_removes_is_restored_and_the_conflict_counted():
    world, nodes, keys = small_world()
    async with replica(world) as one:
        world.add_nodes("green", 1)
        await eventually(lambda: in_sync(world))
        await asyncio.sleep(1)
        world.compute.set_members(world.target_pool(keys[0]), world.vms(nodes))

        await settles(world, within=80)
        assert one.metric("conflicts_total") == 1


@on_virtual_time
async def test_a_member_that_another_writer_keeps_putting_back_is_reported_and_not_fought():
    world, nodes, keys = small_world(services=1)
    target_pool = world.target_pool(keys[0])
    async with replica(world):
        world.label(nodes[0], EXCLUDE_LABEL, "true")
        for _ in range(3600 // 5):
            await asyncio.sleep(5)
            world.compute.set_members(target_pool, world.compute.members(target_pool) | world.vms(nodes[:1]))
        assert len(our_writes(world)) <= 10
        assert "MembersContested" in [event["reason"] for event in world.cluster.list("events")]

        world.delete_node(nodes[1])
        await eventually(lambda: nodes[1] not in world.members(keys[0]), 11)
        await eventually(lambda: nodes[0] not in world.members(keys[0]), 1000)


@on_virtual_time
async def test_a_contested_member_whose_vm_is_then_deleted_leaves_at_once():
    world, nodes, keys = small_world(services=1)
    target_pool = world.target_pool(keys[0])
    async with replica(world) as one:
        world.label(nodes[0], EXCLUDE_LABEL, "true")
        while one.metric("conflicts_total") < 5:
            world.compute.set_members(target_pool, world.vms(nodes))
            await asyncio.sleep(5)

        world.delete_node(nodes[0])
        await settles(world, within=12)


@on_virtual_time
async def test_a_write_that_waited_its_turn_uses_the_newest_nodes():
    world, _, _ = small_world()
    async with replica(world, budget={"max_in_flight": 1}):
        [brief] = world.add_nodes("green", 1)
        await asyncio.sleep(3)
        world.delete_node(brief)
        world.add_nodes("green", 1)
        await settles(world)

    assert sum(world.vm(brief) in write.members for write in our_writes(world) if write.verb == "add") == 1


@on_virtual_time
async def test_on_a_tight_budget_the_service_whose_only_pod_is_on_the_new_node_goes_first():
    world, _, keys = small_world(services=200)
    async with replica(world, budget={"writes_per_minute": 30}):
        [new] = world.add_nodes("green", 1)
        world.set_endpoints(keys[150], ready=[new])
        await asyncio.sleep(5)

    assert our_writes(world)[0].target_pool == world.target_pool(keys[150])


@on_virtual_time
async def test_the_brake_holds_when_most_nodes_vanish_and_lets_go_when_their_vms_do():
    world, nodes, keys = small_world()
    async with replica(world) as one:
        for name in nodes[:4]:
            world.delete_node(name, vm=False)
        await asyncio.sleep(900)
        assert removed(world) == set()
        assert one.metric("held_removals") == 4 * len(keys)
        assert [event["reason"] for event in world.cluster.list("events")] == ["RemovalHeld"] * len(keys)

        for name in nodes[:4]:
            world.compute.delete_vm(*world.vm(name))
        await settles(world, within=60)
        assert one.metric("held_removals") == 0


@on_virtual_time
async def test_a_node_that_keeps_dying_and_returning_is_no_conflict_when_the_other_writer_adds_it_first():
    world, nodes, keys = small_world(services=1)
    async with replica(world, resync=0.5) as one:
        for _ in range(5):
            world.delete_node(nodes[0])
            await eventually(lambda: in_sync(world), 10)
            await asyncio.sleep(1)
            world.add_node(nodes[0])
            await asyncio.sleep(0.2)
            world.compute.set_members(world.target_pool(keys[0]), world.vms(nodes))
            await asyncio.sleep(15)

        assert one.metric("conflicts_total") == 0


@on_virtual_time
async def test_the_leader_fences_and_holds_when_asked_to():
    world, nodes, keys = small_world()
    async with replica(world, fence_after=30, hold_scale_down=True):
        world.set_ready(nodes[0], False)
        await asyncio.sleep(50)

    assert world.members(keys[0]) == set(nodes[1:])
    assert any(it.startswith("delay-deletion.") for it in world.node(nodes[1])["metadata"]["annotations"])


@on_virtual_time
async def test_a_new_selector_causes_no_compute_call():
    world, _, _ = small_world()
    async with replica(world, resync=3600):
        await asyncio.sleep(5)
        before = len(world.compute.calls)
        world.cluster.patch("services", "web", {"spec": {"selector": {"version": "2"}}}, "shop")
        await asyncio.sleep(60)

    assert world.compute.calls[before:] == []


@on_virtual_time
async def test_a_contested_member_is_tried_again_when_its_service_goes_down():
    world, (contested, other), [service] = small_world(nodes=2, services=1)
    async with replica(world):
        for _ in range(4):
            world.compute.set_members(world.target_pool(service), [world.vm(other)])
            await asyncio.sleep(75)
        assert world.members(service) == {other}

        world.delete_node(other)
        await asyncio.sleep(12)

        assert contested in world.members(service)


@on_virtual_time
async def test_a_swap_whose_old_nodes_go_just_before_the_new_join_starts_with_the_rescue():
    world, _, _ = small_world()
    async with replica(world):
        world.delete_node_pool("blue")
        await asyncio.sleep(0.5)
        await join_one_by_one(world, 6, every=0.05)
        await settles(world)

    assert [write.verb for write in our_writes(world)] == 3 * ["add"] + 3 * ["remove"]


@on_virtual_time
async def test_deaths_that_one_zones_list_reveals_have_the_other_zones_read_before_any_removal():
    world, nodes, _ = small_world()
    async with replica(world):
        for name in nodes:
            world.compute.delete_vm(*world.vm(name))
        for name in "abcd":
            world.add_node(name, "green", zone=world.compute.zones[0])
        await asyncio.sleep(30)

    assert [write.verb for write in our_writes(world)] == 3 * ["add"] + 3 * ["remove"]
