import asyncio
import json
import random

import pytest

from lbsync.core.model import EXCLUDE_LABEL, Location, VmRef
from lbsync.core.plan import Verb
from lbsync.core.problem import Problem
from lbsync.gce.transport import MemberChange
from lbsync.util import clock, tasks
from lbsync_fakes.compute import Unknowns
from tests.support.transports import FakeComputeTransport
from tests.support.virtual import on_virtual_time, our_writes, repair, syncing
from tests.sync.worlds import most_at_once, partly_replaced, small


async def remove_as_another_writer(world, service, vms):
    location, members = Location("demo-project", "us-central1"), frozenset(VmRef(*vm) for vm in vms)
    change = MemberChange(location, world.target_pool(service), Verb.REMOVE, members)
    await FakeComputeTransport(world.compute, "other").mutate(change)


@pytest.mark.parametrize("unknowns", list(Unknowns.every()), ids=str)
@on_virtual_time
async def test_it_converges_through_errors_lost_replies_and_a_second_writer(unknowns):
    world, keys, wanted = partly_replaced(30, unknowns=unknowns)
    world.compute.faults.error_rate = world.compute.faults.lost_reply_rate = 0.08
    dead = sorted(vm for vm in world.compute.members(world.target_pool(keys[0])) if vm[1] not in wanted)

    async def meddle(service):
        await asyncio.sleep(random.uniform(0, 0.3) if random.random() < 0.5 else random.uniform(0, 12))
        await asyncio.gather(remove_as_another_writer(world, service, dead[:4]), return_exceptions=True)

    async with tasks.background(*map(meddle, keys)):
        plans = await repair(world)

    assert all(world.members(key) == wanted for key in keys)
    assert not any(plan.drifted for plan in plans)
    assert not any(
        vm[1] in wanted for write in our_writes(world) if write.verb == "remove" for vm in write.members
    )
    for name in world.services.values():
        assert most_at_once([write for write in our_writes(world) if write.target_pool == name]) == 1


@on_virtual_time
async def test_when_another_writer_removes_one_of_two_first_the_other_is_still_removed(logs):
    world, service = small("abxy")
    world.delete_node("x")
    world.delete_node("y")
    world.compute.faults.delay = 2

    async def get_there_first():
        while not any(call.is_write for call in world.compute.calls):
            await asyncio.sleep(0.1)
        world.compute.set_members(world.target_pool(service), world.vms("aby"))

    await asyncio.gather(repair(world), get_there_first())

    assert world.members(service) == set("ab")
    assert not [line for line in logs if line["log_level"] == "warning"]


@on_virtual_time
async def test_a_lost_reply_is_asked_again_without_a_second_operation():
    world, service = small()
    world.delete_node("c")

    def lose_this_reply(_write):
        world.compute.faults.lost_reply_rate = 1
        asyncio.get_running_loop().call_later(0.001, world.compute.faults.clear)

    world.compute.on_write.append(lose_this_reply)
    await repair(world)

    assert [call.status for call in world.compute.calls if call.is_write] == [0, 200]
    assert (len(our_writes(world)), world.members(service)) == (1, set("ab"))


@on_virtual_time
async def test_an_unreachable_zone_removes_nothing_there_and_the_rest_goes_on():
    world, service = small("abcdef")
    world.delete_node("a")
    world.delete_node("b")
    world.compute.faults.lost_zones.add(world.vm("a")[0])

    [plan] = await repair(world)

    assert (world.members(service), plan.undecided) == (set("acdef"), world.vms("a"))


@on_virtual_time
async def test_a_failed_page_of_vms_removes_nothing():
    world, service = small("abcdefghi")
    world.compute.faults.page_size = 1
    world.compute.faults.fail("instances.list", times=None, page=2)

    await repair(world)

    assert (world.members(service), our_writes(world)) == (set("abcdefghi"), [])


@on_virtual_time
async def test_a_failed_page_of_nodes_is_an_error_and_removes_nothing():
    world, _ = small()
    world.cluster.faults.page_size = 2
    world.cluster.faults.fail("list", "nodes", times=100, page=2)

    with pytest.raises(Problem, match="list nodes"):
        await repair(world)
    assert our_writes(world) == []


@on_virtual_time
async def test_short_and_empty_pages_are_read_to_the_end():
    world, keys, wanted = partly_replaced(20)
    faults = world.compute.faults
    faults.page_size, faults.short_page_rate, faults.empty_page_rate = 7, 0.4, 0.3

    await repair(world)

    assert all(world.members(key) == wanted for key in keys)
    assert len(our_writes(world)) == 40


@pytest.mark.parametrize(
    ("resource", "damage"),
    [
        ("nodes", {"spec": {"providerID": 7}}),
        ("nodes", {"spec": {"providerID": "gce://half"}}),
        ("nodes", {"status": {"conditions": "fine"}}),
        ("endpointslices", {"endpoints": [{"nodeName": 7}]}),
        ("endpointslices", {"metadata": {"labels": "none"}}),
    ],
    ids=json.dumps,
)
@on_virtual_time
async def test_a_malformed_object_causes_no_removal_and_the_rest_goes_on(resource, damage):
    world, service = small("abcx")
    world.set_endpoints(service, ready="a")
    world.taint("a")
    world.compute.delete_vm(*world.vm("x"))
    world.set_ready("x", False)
    world.add_node("new")
    victim = world.cluster.list(resource)[0]
    world.cluster.put(
        victim | {key: victim[key] | part if isinstance(part, dict) else part for key, part in damage.items()}
    )

    await repair(world)

    assert world.members(service) - {"x"} == {"a", "b", "c", "new"}


@on_virtual_time
async def test_a_target_pool_that_always_fails_delays_no_other():
    world, broken, *others = small(services=4)
    world.delete_node("c")
    world.compute.faults.fail_operation(world.target_pool(broken), times=None)

    plans = await repair(world)

    assert [plan.service.key for plan in plans if plan.drifted] == [broken]
    assert all(world.members(service) == set("ab") for service in others)
    assert max(write.done_at for write in our_writes(world) if not write.error) < 10


@pytest.mark.parametrize("fails_batch", [True, False])
@on_virtual_time
async def test_a_bad_instance_keeps_no_other_out(fails_batch):
    world, service = small("a", unknowns=Unknowns(bad_entry_fails_batch=fails_batch))
    new = world.add_nodes("green", 20)
    world.compute.faults.bad_vms.add(world.vm(new[7]))

    [plan] = await repair(world)

    assert world.members(service) == {"a", *new} - {new[7]}
    assert plan.deferred == world.vms([new[7]])


@on_virtual_time
async def test_a_bad_instance_that_compute_does_not_name_is_found_by_halving():
    world, service = small("a")
    new = world.add_nodes("green", 16)
    handle = world.compute.handle

    async def refuse_vaguely(request):
        if new[11].encode() in request.body:
            world.compute.faults.fail("targetPools.addInstance", 400, "invalid")
        return await handle(request)

    world.compute.handle = refuse_vaguely
    await repair(world)

    assert world.members(service) == {"a", *new} - {new[11]}


@on_virtual_time
async def test_an_operation_that_cannot_be_polled_is_settled_by_reading_the_target_pool():
    world, service = small()
    world.delete_node("c")
    world.compute.faults.fail("regionOperations.wait", 404, "notFound")

    await repair(world)

    assert (len(our_writes(world)), world.members(service)) == (1, set("ab"))


@on_virtual_time
async def test_a_rerun_waits_for_the_operations_that_a_stopped_run_left():
    world, keys, wanted = partly_replaced(5)
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(repair(world), 3)

    await repair(world)

    assert all(world.members(key) == wanted for key in keys)
    assert [write.error for write in our_writes(world)] == [None] * 10


@on_virtual_time
async def test_waits_that_return_at_once_do_not_spin():
    world, _ = small(latency=100)
    world.delete_node("c")
    world.compute.faults.early_wait_rate = 1

    await repair(world)

    assert sum(call.method.endswith("wait") for call in world.compute.calls) < 20
    assert clock.now() < 110


@on_virtual_time
async def test_the_brake_counts_nodes_that_go_missing_one_at_a_time():
    world, service = small("abcdef")
    async with syncing(world):
        for name in "abcde":
            world.delete_node(name, vm=False)
            await asyncio.sleep(30)
        assert world.members(service) == set("def")

        world.compute.delete_vm(*world.vm("d"))
        await asyncio.sleep(45)
        assert world.members(service) == set("ef")


@on_virtual_time
async def test_a_zone_that_hangs_holds_up_the_rescue_for_one_deadline_only():
    world, service = small()
    green = world.add_nodes("green", 3)
    world.delete_node_pool("blue")
    hung, handle = world.vm("a")[0], world.compute.handle

    async def hang(request):
        if f"/zones/{hung}/" in request.path:
            await asyncio.Event().wait()
        return await handle(request)

    world.compute.handle = hang
    await repair(world)

    assert our_writes(world)[0].at < 20
    assert world.members(service) == {*green, "a"}


@pytest.mark.parametrize("spec", [{"taints": "none"}, {"providerID": 7}])
@on_virtual_time
async def test_a_malformed_node_that_is_not_named_after_its_vm_causes_no_removal(spec):
    world, service = small()
    node = world.node("a")
    world.delete_node("a", vm=False)
    node["metadata"]["name"] = "custom-host-name"
    node["spec"] |= spec
    world.cluster.put(node)

    await repair(world)

    assert world.members(service) == {"a", "b", "c"}


@on_virtual_time
async def test_nodes_outside_the_chosen_region_are_left_alone():
    world, _ = small()
    world.add_node("far", zone="europe-west1-b")

    [plan] = await repair(world, region=world.compute.region)

    assert (plan.drifted, plan.undecided) == (False, set())
    assert not any(call.is_write for call in world.compute.calls)


@on_virtual_time
async def test_an_operation_that_cannot_be_waited_for_still_counts_as_in_flight():
    world, *_ = small(services=30, latency=30)
    world.delete_node("c")
    world.compute.faults.fail("regionOperations.wait", 503, times=100)

    await repair(world, max_in_flight=5)

    assert (len(our_writes(world)), most_at_once(our_writes(world))) == (30, 5)


@on_virtual_time
async def test_without_leave_to_wait_for_an_operation_no_second_one_is_begun():
    world, service = small()
    world.compute.faults.fail("regionOperations.wait", 403, "forbidden", times=None)
    async with syncing(world):
        world.delete_node("c")
        await asyncio.sleep(100)

    assert (len(our_writes(world)), world.members(service)) == (1, {"a", "b"})


@on_virtual_time
async def test_target_pools_that_reject_every_write_do_not_spend_the_budget_of_the_others():
    world, *services = small(services=40)
    for service in services[:30]:
        world.compute.faults.fail(
            "targetPools.addInstance", 400, "invalid", times=None, target=world.target_pool(service)
        )
    async with syncing(world):
        world.add_nodes("green", 60)
        await asyncio.sleep(20)
        [late] = world.add_nodes("red", 1)
        await asyncio.sleep(12)

        assert all(late in world.members(service) for service in services[30:])


@on_virtual_time
async def test_a_repair_goes_on_from_its_lists_when_a_watch_cannot_be_opened():
    world, service = small()
    world.delete_node("c")
    world.cluster.faults.fail("watch", "endpointslices", 503, times=10**6)

    await repair(world)

    assert world.members(service) == {"a", "b"}


@on_virtual_time
async def test_a_watch_that_is_slow_to_replay_a_long_outage_removes_nothing_on_its_old_view():
    world, service = small("abc")
    async with syncing(world):
        world.label("c", EXCLUDE_LABEL, "true")
        await asyncio.sleep(0.5)
        world.cluster.faults.fail("watch", "nodes", times=7)
        world.cluster.faults.watch_lag = 5
        world.cluster.cut_watches("nodes")
        world.label("c", EXCLUDE_LABEL, None)
        await asyncio.sleep(300)

    assert (our_writes(world), world.members(service)) == ([], set("abc"))


@pytest.mark.parametrize("unseen", ["deleted", "removed by hand"])
@on_virtual_time
async def test_the_last_vm_stays_when_the_other_has_gone_with_no_event(unseen):
    world, service = small("ab")
    async with syncing(world):
        if unseen == "deleted":
            world.compute.delete_vm(*world.vm("a"))
        else:
            world.compute.set_members(world.target_pool(service), [world.vm("b")])
        world.label("b", EXCLUDE_LABEL, "true")
        await asyncio.sleep(60)

    first = our_writes(world)[0]
    assert (first.verb, first.members) == ("remove" if unseen == "deleted" else "add", {world.vm("a")})
    assert world.members(service) == ({"b"} if unseen == "deleted" else {"a"})
