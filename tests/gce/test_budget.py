import asyncio
import itertools

import pytest

from lbsync.core.plan import Priority
from lbsync.gce.budget import Budget, Waiter
from lbsync.util import clock, tasks
from lbsync_fakes.virtual import wall_time
from tests.support.virtual import on_virtual_time


def writes(**options):
    return Budget(wall_time=wall_time, **options).writes


async def call(limiter, waiter):
    (await limiter.take(waiter)).spend()
    limiter.release(waiter)
    return clock.now()


async def calls(limiter, number, priority=Priority.RESCUE):
    return await asyncio.gather(*(call(limiter, Waiter(priority)) for _ in range(number)))


@on_virtual_time
async def test_a_wave_of_writes_starts_within_a_second_and_a_half():
    assert max(await calls(writes(), 256)) < 1.5


@on_virtual_time
async def test_no_minute_holds_more_than_the_limit_and_none_is_wasted():
    times = sorted(await calls(writes(writes_per_minute=100), 1000))
    assert all(60 <= later - earlier < 61 for earlier, later in zip(times, times[100:], strict=False))


@on_virtual_time
async def test_the_last_third_is_kept_for_urgent_work():
    limiter = writes(writes_per_minute=30)
    routine = asyncio.create_task(calls(limiter, 25, Priority.ADD))
    await asyncio.sleep(5)

    assert max(await calls(limiter, 10, Priority.RESCUE)) < 6
    assert sum(at < 60 for at in await routine) == 20


@on_virtual_time
async def test_a_job_that_becomes_urgent_while_waiting_goes_next():
    limiter = writes(writes_per_minute=1)
    tickets = [Waiter(Priority.ADD) for _ in range(3)]
    jobs = asyncio.gather(*(call(limiter, waiter) for waiter in tickets))
    await asyncio.sleep(1)

    tickets[2].reprioritize(Priority.RESCUE)

    assert [round(at) for at in await jobs] == [0, 120, 60]


@on_virtual_time
async def test_a_cancelled_job_costs_no_token():
    limiter = writes(writes_per_minute=1)
    await calls(limiter, 1)
    waiting = asyncio.create_task(calls(limiter, 3))
    await asyncio.sleep(1)
    waiting.cancel()

    assert round(*await calls(limiter, 1)) == 60


@on_virtual_time
async def test_a_quota_refusal_pauses_everything_until_the_next_minute():
    limiter = writes()
    await asyncio.sleep(100)
    limiter.pause()
    assert 120 < min(await calls(limiter, 5)) < 122


async def granted_at_once(limiter, priority, *, is_wait=False):
    """Takes all that it can get without waiting for the minute to pass."""
    for number in range(limiter.limit + 1):
        try:
            async with asyncio.timeout(1):
                (await limiter.take(Waiter(priority), is_wait=is_wait)).spend()
        except TimeoutError:
            return number
    raise AssertionError("The limit was passed.")


@on_virtual_time
async def test_each_more_urgent_kind_of_write_finds_some_budget_left():
    limiter = writes(writes_per_minute=120)
    kinds = (Priority.REMOVE_DEAD, Priority.REMOVE_DEAD_HOST, Priority.ADD_HOST, Priority.RESCUE)
    assert [await granted_at_once(limiter, kind) for kind in kinds] == [80, 20, 10, 10]


@on_virtual_time
async def test_ordinary_writes_stop_where_their_waits_could_not_be_afforded():
    assert await granted_at_once(writes(reads_per_minute=60), Priority.REMOVE_DEAD) == 50


@on_virtual_time
async def test_a_long_backlog_gets_half_of_the_reserve_but_never_holds_up_a_rescue():
    limiter = writes(writes_per_minute=120)
    async with tasks.background(calls(limiter, 1000, Priority.REMOVE_DEAD)):
        await asyncio.sleep(100)
        assert limiter.used == 100
        assert await granted_at_once(limiter, Priority.RESCUE) == 20


@pytest.mark.parametrize("lesser", [Priority.REMOVE_DEAD_HOST, Priority.ADD, Priority.BACKGROUND])
@on_virtual_time
async def test_a_flood_of_urgent_writes_leaves_other_work_a_twelfth(lesser):
    limiter = writes(writes_per_minute=120)
    async with tasks.background(calls(limiter, 1000, Priority.ADD_HOST)):
        await asyncio.sleep(1)
        assert [int(at // 60) for at in await calls(limiter, 20, lesser)] == [2] * 10 + [3] * 10


@pytest.mark.parametrize(("later", "add_is_first"), [(20, False), (40, True)])
@on_virtual_time
async def test_an_add_gives_way_to_the_removal_of_the_dead_for_half_a_minute(later, add_is_first):
    limiter = writes(writes_per_minute=1)
    await calls(limiter, 1)
    add = asyncio.create_task(calls(limiter, 1, Priority.ADD))
    await asyncio.sleep(later)

    assert (await calls(limiter, 1, Priority.REMOVE_DEAD) > await add) == add_is_first


@pytest.mark.parametrize("flood_is_waits", [True, False])
@on_virtual_time
async def test_neither_waits_nor_other_reads_crowd_out_the_other_kind(flood_is_waits):
    reads = Budget(reads_per_minute=100, wall_time=wall_time).reads

    assert await granted_at_once(reads, Priority.REMOVE_DEAD, is_wait=flood_is_waits) == 90
    assert await granted_at_once(reads, Priority.RESCUE, is_wait=flood_is_waits) == 8
    assert await granted_at_once(reads, Priority.RESCUE, is_wait=not flood_is_waits) == 2


@on_virtual_time
async def test_ordinary_operations_that_do_not_end_leave_a_slot_for_a_rescue():
    limiter = writes(max_in_flight=50)
    async with tasks.background(*(limiter.take(Waiter(Priority.REMOVE_DEAD)) for _ in range(60))):
        await asyncio.sleep(5)
        assert limiter.in_flight == 49
        assert round(*await calls(limiter, 1)) == 5


def for_cluster_service(priority):
    waiter = Waiter(priority)
    waiter.reprioritize(priority, cluster_policy=True)
    return waiter


@pytest.mark.parametrize("priority", Priority)
@pytest.mark.parametrize(("later", "local_is_first"), [(20, True), (40, False)])
@on_virtual_time
async def test_a_cluster_service_gives_way_to_local_ones_for_half_a_minute(priority, later, local_is_first):
    limiter = writes(writes_per_minute=1)
    await calls(limiter, 1)
    cluster = asyncio.create_task(call(limiter, for_cluster_service(priority)))
    await asyncio.sleep(later)

    assert (await call(limiter, Waiter(priority)) < await cluster) == local_is_first


@pytest.mark.parametrize(("more", "less"), list(itertools.pairwise(Priority)))
@on_virtual_time
async def test_a_cluster_service_goes_before_a_local_one_that_is_less_urgent(more, less):
    limiter = writes(writes_per_minute=1)
    await calls(limiter, 1)

    local, cluster = await asyncio.gather(
        call(limiter, Waiter(less)), call(limiter, for_cluster_service(more))
    )

    assert cluster < local
