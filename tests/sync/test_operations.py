"""The list of operations, which tells what other writers have left running."""

import asyncio

import pytest

from lbsync.core.ownership import Scope
from lbsync.core.parts import Part
from lbsync.core.plan import Priority, Verb
from lbsync.gce import compute
from lbsync.gce.budget import Waiter
from lbsync.state.cache import load_cache
from lbsync.sync.controller import Controller
from lbsync.util import clock, tasks
from lbsync_fakes import scenarios
from tests.support.transports import clients_for
from tests.support.virtual import begin_change, on_virtual_time, our_writes, repair
from tests.sync.worlds import small

LIST = "regionOperations.list"


def lists(world):
    return sum(call.method == LIST for call in world.compute.calls)


async def leave_running(world, seconds):
    """Another process writes for that long, and is killed."""
    cache = await load_cache(clients_for(world))
    async with tasks.background(Controller(cache, Scope()).run()):
        await asyncio.sleep(seconds)


@on_virtual_time
async def test_running_operations_are_found_while_filtered_lists_are_refused():
    world = scenarios.incident(3, 5, replicas=0)
    world.compute.faults.refuses_filtered_lists = True
    await leave_running(world, 1)

    snapshot = (await load_cache(clients_for(world), Part.TO_SYNC | Part.OPERATIONS)).snapshot()

    assert (len(snapshot.operations), snapshot.has(Part.OPERATIONS)) == (5, True)


@pytest.mark.parametrize(("status", "reason"), [(403, "rateLimitExceeded"), (429, None), (503, None)])
@on_virtual_time
async def test_it_repairs_at_once_when_only_the_list_of_operations_is_refused(status, reason):
    world = scenarios.incident(3, 5, replicas=0)
    world.compute.faults.fail(LIST, status, reason, times=None)

    assert all(plan.in_sync for plan in await repair(world))
    assert our_writes(world)[0].at < 7
    assert (
        (await load_cache(clients_for(world), Part.TO_SYNC | Part.OPERATIONS))
        .snapshot()
        .gaps_in(Part.OPERATIONS)
    )


@on_virtual_time
async def test_a_write_whose_outcome_is_unknown_is_made_up_for_without_the_list():
    world, service = small()
    world.add_node("new")
    world.compute.faults.fail(LIST, 403, "rateLimitExceeded", times=None)
    world.compute.faults.fail("targetPools.addInstance", times=6)

    await repair(world)

    assert "new" in world.members(service)
    assert clock.now() < 30


@on_virtual_time
async def test_the_list_is_read_no_further_back_than_an_operation_runs():
    world = scenarios.incident(3, 20, replicas=0)
    await repair(world)
    world.compute.faults.page_size, before = 10, lists(world)
    await asyncio.sleep(601)

    cache = await load_cache(clients_for(world), Part.TO_SYNC | Part.OPERATIONS)

    assert (lists(world) - before, cache.snapshot().has(Part.OPERATIONS)) == (1, True)


@on_virtual_time
async def test_a_list_that_is_cut_short_says_so_and_keeps_what_it_found(monkeypatch):
    monkeypatch.setattr(compute, "_MOST_OPERATIONS", 10)
    world = scenarios.incident(3, 20, replicas=0)
    world.compute.faults.page_size = 10
    await leave_running(world, 1)

    snapshot = (await load_cache(clients_for(world), Part.TO_SYNC | Part.OPERATIONS)).snapshot()

    assert len(snapshot.operations) == 10
    assert "too many to look through" in snapshot.gaps_in(Part.OPERATIONS)[0].problem.cause


@on_virtual_time
async def test_target_pools_share_a_list_but_none_that_began_before_they_asked():
    world, *services = small(services=10)
    pools = (await load_cache(clients_for(world))).pools
    first, *others = map(world.target_pool, services)
    world.add_node("new")
    world.compute.faults.delay = 4

    async with tasks.background(pools.load_operations_of(first, Waiter(Priority.ADD))):
        await asyncio.sleep(3.5)  # Compute has taken its list, and the answer is on its way.
        world.compute.faults.delay = 0
        await begin_change(world, services[1], Verb.ADD, ["new"])
        await tasks.gather(*(pools.load_operations_of(name, Waiter(Priority.ADD)) for name in others))

    assert (lists(world), list(pools.operations)) == (2, others[:1])


@pytest.mark.parametrize(("optional", "found"), [(True, 4), (False, 10)])
@on_virtual_time
async def test_only_an_optional_list_has_one_deadline_for_all_its_pages(optional, found):
    world = scenarios.incident(3, 10, replicas=0)
    world.compute.faults.operation_stall_rate = 1
    await leave_running(world, 1)
    pools = (await load_cache(clients_for(world))).pools
    world.compute.faults.page_size, world.compute.faults.delay = 2, 2

    await pools.load_operations(Priority.RESCUE, optional=optional)

    assert (len(pools.operations), bool(pools.operations_error)) == (found, optional)


@on_virtual_time
async def test_lists_for_one_target_pool_after_another_take_a_quarter_of_the_reads():
    world = scenarios.incident(3, 10, replicas=0)
    await leave_running(world, 1)
    pools = (await load_cache(clients_for(world, reads_per_minute=100))).pools
    world.compute.faults.page_size = 2

    async def ask():
        for name in 6 * list(pools.items):
            await pools.load_operations_of(name, Waiter(Priority.ADD))

    async with tasks.background(ask()):
        await asyncio.sleep(60)

    assert lists(world) == 25


@on_virtual_time
async def test_a_long_list_of_operations_holds_up_a_repair_for_one_deadline_only():
    world = scenarios.incident(3, 20, replicas=0)
    await repair(world)
    world.add_node("new")
    handle, began, before = world.compute.handle, clock.now(), len(our_writes(world))

    async def list_slowly(request):
        listing = request.path.endswith("/operations")
        world.compute.faults.page_size = 2 if listing else 500
        await asyncio.sleep(2 if listing else 0)
        return await handle(request)

    world.compute.handle = list_slowly
    await repair(world)

    assert our_writes(world)[before].at < began + 7
