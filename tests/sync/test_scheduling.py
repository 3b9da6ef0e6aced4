import asyncio

import pytest

from lbsync_fakes import scenarios
from tests.support.virtual import on_virtual_time, our_writes, repair
from tests.sync.worlds import busiest_minute, most_at_once, partly_replaced, small


@on_virtual_time
async def test_no_minute_exceeds_a_tight_budget_counting_retries_pages_and_waits():
    world, keys, wanted = partly_replaced(60)
    faults = world.compute.faults
    faults.error_rate, faults.lost_reply_rate, faults.early_wait_rate, faults.page_size = 0.08, 0.08, 0.3, 10

    await repair(world, writes_per_minute=30, reads_per_minute=45)

    assert all(world.members(key) == wanted for key in keys)
    assert busiest_minute(world, writes=True) <= 30
    assert busiest_minute(world, writes=False) <= 45


@on_virtual_time
async def test_a_tight_budget_goes_to_the_most_urgent_work_first():
    world, *_ = small("abx", services=0)
    world.compute.latency = 7  # The urgent work ends before any other is overdue.
    world.add_node("tainted")
    world.taint("tainted")
    wrongs = {
        "leaver": ["a", "b", "tainted"],
        "add": "a",
        "dead": "abx",
        "dead-host": "abx",
        "host": "a",
        "rescue": "",
    }
    hosts = {"host": "ab", "dead-host": "ax"}
    for kind, members in wrongs.items():
        for number in range(3):
            world.add_service(f"{kind}/s{number}", members=members)
            world.set_endpoints(f"{kind}/s{number}", ready=hosts.get(kind, ""))
    world.delete_node("x")
    kinds = {name: key.partition("/")[0] for key, name in world.services.items()}

    await repair(world, writes_per_minute=24, max_in_flight=1)

    assert [kinds[write.target_pool] for write in our_writes(world)] == [
        k for k in reversed(wrongs) for _ in range(3)
    ]


@on_virtual_time
async def test_the_service_whose_only_pod_is_on_the_new_node_is_written_first():
    world, *services = small(services=201)
    world.add_node("new")
    world.set_endpoints(services[150], ready=["new"])

    await repair(world, writes_per_minute=30)

    assert our_writes(world)[0].target_pool == world.target_pool(services[150])


@on_virtual_time
async def test_a_write_that_has_waited_for_its_turn_uses_the_newest_nodes():
    world, _, _ = small(services=2)
    world.add_node("early")

    async def change_nodes():
        await asyncio.sleep(30)
        world.delete_node("early", vm=False)
        world.add_node("late")

    await asyncio.gather(repair(world, writes_per_minute=1), change_nodes())

    first, *rest = our_writes(world)
    assert [write.members for write in rest if write.target_pool != first.target_pool] == [
        world.vms(["late"])
    ]


@on_virtual_time
async def test_a_quota_that_others_have_used_up_is_waited_out_and_is_no_error(logs):
    world, keys, wanted = partly_replaced(100)
    world.compute.faults.write_quota, world.compute.faults.read_quota = 20, 30

    await repair(world)

    assert all(world.members(key) == wanted for key in keys)
    assert not [line for line in logs if line["log_level"] == "warning"]


@on_virtual_time
async def test_unfinished_operations_stay_under_the_cap():
    world = scenarios.incident(3, 50, replicas=0)
    await repair(world, max_in_flight=7)
    assert most_at_once(our_writes(world)) == 7


@on_virtual_time
async def test_a_refusal_of_concurrent_operations_lowers_the_cap():
    world, keys, wanted = partly_replaced(200)
    world.compute.faults.max_concurrent_operations = 20

    await repair(world)

    assert all(world.members(key) == wanted for key in keys)
    assert sum(call.status == 403 for call in world.compute.calls) < 150
    assert max(write.done_at for write in our_writes(world)) < 1.5 * 400 / 20 * 9


@pytest.mark.parametrize("members", ["", "ab"], ids=["rescue", "add"])
@on_virtual_time
async def test_at_equal_urgency_local_services_are_written_first(members):
    world, *_ = small(services=0)
    cluster = world.add_services(3, policy="Cluster", members=members)
    local = world.add_services(3, members=members)

    await repair(world, max_in_flight=1)

    written = [write.target_pool for write in our_writes(world)]
    assert ({*written[:3]}, {*written[3:]}) == (
        {*map(world.target_pool, local)},
        {*map(world.target_pool, cluster)},
    )
