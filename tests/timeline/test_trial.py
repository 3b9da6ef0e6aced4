"""A trial beside the model of Google's controller, and the verdict on its records, on virtual time."""

import asyncio
import contextlib
import statistics

import pytest

from benchmarks.turnover import FakeStage, Play, Turnover
from lbsync.core.model import EXCLUDE_LABEL
from lbsync.kube.objects.lease import PAUSE_MARK
from lbsync_fakes.stock import Stock
from lbsync_fakes.world import World
from tests.daemon.replicas import Replica, replica, small_world
from tests.support.audit import audited, story_of
from tests.support.virtual import begin_change, on_virtual_time
from tests.sync.worlds import busiest_minute

SWAP = Turnover("Swap", replacements=6, every=0, overlap=0, pods=1)
ROLLING = Turnover("Rolling swap", replacements=6, every=5, overlap=4, pods=1)
OVERLAPPING = Turnover("Rolling swap, with overlap", replacements=12, every=4, overlap=20, pods=1)
SURGE = Turnover("Surge upgrade", replacements=6, every=60, overlap=40, pods=1)


@contextlib.asynccontextmanager
async def trial(world, name="one", found=None, **options):
    with audited(name, found) as records:
        async with replica(world, name, dry_run=True, **options):
            await asyncio.sleep(3)
            yield records
            await asyncio.sleep(15)


def verdict(records):
    return story_of(records).trial


def disagreements(records):
    return {tuple(cause): each.changes for cause, each in verdict(records).agreement.disagreements.items()}


async def played(turnover, services, *, dry_run, latency=9, workers=1):
    """The world, the truth and the story of a turnover."""
    world, nodes, _ = small_world(turnover.replacements, services, latency=latency)
    play = Play(turnover, FakeStage(world), nodes)
    await play.deploy()
    with audited() as records:
        async with Stock(world, workers=workers), replica(world, dry_run=dry_run):
            await asyncio.sleep(3.3)
            truth = await play.play(20_000)
            await asyncio.sleep(15)
    return world, truth, story_of(records)


@pytest.mark.slow
@pytest.mark.parametrize(("services", "latency", "workers"), [(4, 3, 1), (236, 9, 10)])
@on_virtual_time
async def test_each_outage_and_each_change_is_timed_within_three_seconds(services, latency, workers):
    world, truth, story = await played(SWAP, services, dry_run=True, latency=latency, workers=workers)

    told = {world.target_pool(key): sum(it.seconds for it in each) for key, each in story.outages.items()}
    assert told == pytest.approx(dict(truth.seconds_down), abs=3)
    assert story.trial.agreement.agreed == story.trial.agreement.changes == 12 * services
    assert story.trial.google.median == pytest.approx(statistics.median_high(truth.member_waits), abs=3)
    assert story.trial.google.longest == pytest.approx(max(truth.member_waits), abs=3)
    assert (story.trial.operations.median, story.trial.operations.count) == (latency, 2 * services)
    assert (story.trial.unwatched, story.live) == (0, None)
    assert len(story.episodes) <= 6
    world.compute.calls[:] = [call for call in world.compute.calls if call.caller != "stock"]
    assert busiest_minute(world, writes=False) < 750 / 3


@pytest.mark.slow
@pytest.mark.parametrize("turnover", [SWAP, ROLLING, OVERLAPPING, SURGE], ids=lambda it: it.title)
@on_virtual_time
async def test_the_estimate_is_near_what_a_live_daemon_loses(turnover):
    _, _, story = await played(turnover, 30, dry_run=True)
    _, truth, live = await played(turnover, 30, dry_run=False)

    lost = sum(truth.seconds_down.values())
    assert story.trial.would_lose == pytest.approx(lost, rel=0.2, abs=5)
    assert story.trial.lost.service_seconds > 5 * max(lost, 100)
    assert live.live.lost.service_seconds == pytest.approx(lost, abs=2 * 30)
    assert (live.trial, live.live.rescued > 0) == (None, turnover is not SURGE)


@pytest.mark.slow
@pytest.mark.parametrize("every", [0.05, 0.15, 0.4])
@on_virtual_time
async def test_changes_faster_than_a_trial_looks_put_the_estimate_out_by_about_one_operation(every):
    burst = Turnover("Burst", replacements=20, every=every, overlap=0, pods=1)
    _, _, story = await played(burst, 30, dry_run=True, workers=3)
    _, truth, _ = await played(burst, 30, dry_run=False, workers=3)

    assert story.trial.would_lose / 30 == pytest.approx(sum(truth.seconds_down.values()) / 30, abs=9 + 1)


@on_virtual_time
async def test_an_outage_that_lbsync_could_not_end_is_lost_with_it_too():
    world, _, _ = small_world(nodes=2, services=2)
    async with Stock(world), trial(world) as records:
        world.delete_node_pool("blue")
        await asyncio.sleep(300)
        world.add_nodes("green", 2)
        await asyncio.sleep(100)

    assert verdict(records).would_lose == pytest.approx(2 * (300 + 10), abs=6)


@on_virtual_time
async def test_an_outage_that_lbsync_would_have_begun_sooner_counts_against_it():
    world, nodes, keys = small_world(services=10)
    world.set_endpoints(keys[-1], nodes[:1])
    async with Stock(world), trial(world) as records:
        world.label(nodes[0], EXCLUDE_LABEL, "true")
        await asyncio.sleep(200)

    assert verdict(records).would_lose > verdict(records).lost.service_seconds > 0


@on_virtual_time
async def test_each_disagreement_has_its_reason():
    world, nodes, (web,) = small_world(nodes=8, services=1)
    async with trial(world) as records:
        await begin_change(world, web, "remove", nodes[:1])
        await asyncio.sleep(30)
        world.label(nodes[1], EXCLUDE_LABEL, "true")
        await asyncio.sleep(30)
        world.label(nodes[1], EXCLUDE_LABEL, None)
        world.delete_node(nodes[2])

    assert disagreements(records) == {
        ("only-google", "remove", "eligible"): 1,
        ("only-lbsync", "remove", "eligible"): 1,
        ("pending", "add", "eligible"): 1,
        ("pending", "remove", "vm_gone"): 1,
    }
    assert verdict(records).agreement.agreed == 0


@on_virtual_time
async def test_a_removal_that_the_brake_would_hold_is_a_disagreement():
    world, nodes, _ = small_world(nodes=3, services=2)
    async with Stock(world), trial(world) as records:
        for name in nodes[:2]:
            world.delete_node(name, vm=False)
        await asyncio.sleep(60)

    assert disagreements(records) == {("only-google", "remove", "brake"): 4}


@on_virtual_time
async def test_a_controller_that_is_faster_than_the_trials_view_agrees():
    world, nodes, _ = small_world(latency=0.01)
    async with Stock(world), trial(world) as records:
        world.add_node("new")
        world.delete_node(nodes[0], vm=False)

    assert (verdict(records).agreement.agreed, disagreements(records)) == (6, {})


@on_virtual_time
async def test_two_replicas_count_each_change_once_though_the_first_is_replaced():
    world, _, _ = small_world(services=8)
    async with Stock(world) as stock, contextlib.AsyncExitStack() as second:
        with audited("one") as records:
            async with replica(world, dry_run=True):
                started = asyncio.Event()

                async def run_second():
                    async with trial(world, "two", records):
                        started.set()
                        await asyncio.sleep(300)

                second.push_async_callback(asyncio.wait, [asyncio.create_task(run_second())])
                await started.wait()
                world.delete_node_pool("blue")
                world.add_nodes("green", 6)
                await asyncio.sleep(49)
        await stock.settle()

    found = verdict(records)
    assert (found.agreement.agreed, found.agreement.changes, found.operations.count) == (96, 96, 16)
    assert found.lost.service_seconds == pytest.approx(sum(range(9, 144, 18)), abs=3 * 8)
    assert found.would_lose == pytest.approx(8 * 10, abs=8 * 3)


@on_virtual_time
async def test_time_in_which_the_trial_cannot_see_is_not_counted_against_google():
    world, _, (web,) = small_world(services=1)
    async with trial(world) as records:
        world.delete_node_pool("blue")
        green = world.add_nodes("green", 2)
        await asyncio.sleep(10)
        world.compute.faults.down = True
        world.compute.set_members(world.target_pool(web), world.vms(green))
        await asyncio.sleep(600)
        world.compute.faults.down = False
        await asyncio.sleep(90)

    found = verdict(records)
    assert found.lost.service_seconds == pytest.approx(10, abs=3)
    assert found.google.longest == pytest.approx(10, abs=3)
    assert found.lost.is_lower_bound
    assert 600 < found.unwatched < 690


@on_virtual_time
async def test_an_idle_trial_reads_little_and_nothing_more_without_target_pools():
    for services, most in (3, 40), (0, 5):
        world = World()
        world.add_nodes("blue", 3)
        world.add_services(services)
        async with trial(world) as records:
            world.compute.calls.clear()
            await asyncio.sleep(900)

        assert busiest_minute(world, writes=False) <= most
        assert (verdict(records).agreement.changes, verdict(records).unwatched) == (0, 0)
        assert verdict(records).watched > 900


def serving_world(services):
    world, nodes, keys = small_world(services=services)
    for key in keys:
        world.set_endpoints(key, nodes[:1])
    return world, nodes, keys


async def unreachable(*_):
    raise ConnectionError


def swap(world, keys):
    world.delete_node_pool("blue")
    green = world.add_nodes("green", 3)
    for key in keys:
        world.set_endpoints(key, green[:1])


@on_virtual_time
async def test_operations_that_fail_would_have_failed_for_lbsync_too():
    world, _, keys = serving_world(4)
    async with Stock(world), trial(world) as records:
        world.compute.faults.operation_failure_rate = 1
        swap(world, keys)
        await asyncio.sleep(900)
        world.compute.faults.operation_failure_rate = 0
        await asyncio.sleep(500)

    assert verdict(records).failed_operations > 0
    assert verdict(records).would_lose > 4 * 600


@on_virtual_time
async def test_lbsyncs_head_start_on_a_scale_down_is_not_googles_delay():
    world, nodes, _ = serving_world(2)
    async with Stock(world), trial(world) as records:
        world.taint(nodes[1])
        await asyncio.sleep(600)
        world.delete_node(nodes[1])
        await asyncio.sleep(60)

    assert (verdict(records).agreement.agreed, verdict(records).agreement.changes) == (2, 2)
    assert verdict(records).google.longest == pytest.approx(18, abs=3)


@on_virtual_time
async def test_time_with_no_ready_pod_is_shown_apart_and_a_deleted_service_is_no_disagreement():
    world, _, keys = small_world(services=5)
    async with Stock(world), trial(world) as records:
        swap(world, keys[:1])
        await asyncio.sleep(20)
        world.delete_service(keys[-1])
        await asyncio.sleep(100)

    found = verdict(records)
    (with_pod,) = story_of(records).outages[keys[0]]
    assert found.lost.service_seconds - found.lost_without_pods == pytest.approx(with_pod.seconds, abs=3)
    assert found.lost_without_pods > 30
    assert disagreements(records) == {}


@pytest.mark.slow
@on_virtual_time
async def test_a_log_that_begins_late_or_lacks_a_record_gives_a_true_lower_bound():
    world, _, keys = serving_world(10)
    async with Stock(world), trial(world) as records:
        swap(world, keys)
        await asyncio.sleep(5)
        cut = len(records)
        await asyncio.sleep(3600)

    whole = verdict(records).lost.service_seconds
    late = verdict(records[cut:])
    holed = verdict([it for it in records if (it.get("service"), it.get("state")) != (keys[0], "reachable")])
    for lost in late.lost, holed.lost:
        assert lost.is_lower_bound
        assert whole - 200 < lost.service_seconds < whole
    assert (late.agreement.agreed, late.google) == (90, None)


@on_virtual_time
async def test_a_replica_that_cannot_read_compute_invents_no_outage(monkeypatch):
    world, _, keys = serving_world(4)
    async with Stock(world), trial(world) as records:
        with audited("two", records):
            blind = Replica(world, "two", dry_run=True)
        await asyncio.sleep(10)
        monkeypatch.setattr(blind.clients.gce.transport, "request", unreachable)
        green = world.add_nodes("green", 1)
        await asyncio.sleep(60)
        for key in keys:
            world.set_endpoints(key, green)
        await asyncio.sleep(600)
        await blind.stop()

    assert (verdict(records).lost.service_seconds, verdict(records).unwatched) == (0, 0)


@on_virtual_time
async def test_a_standbys_log_counts_where_the_leaders_is_missing():
    world, _, keys = serving_world(10)
    with audited("leader") as records:
        async with replica(world):
            with audited("standby", records):
                async with replica(world, "two"):
                    world.delete_node_pool("blue")
                    await asyncio.sleep(120)
                    swap(world, keys)
                    await asyncio.sleep(100)

    both = story_of(records).live.lost
    alone = story_of([it for it in records if it["actor"]["run"] == "standby"]).live.lost
    assert both.service_seconds == pytest.approx(10 * 130, abs=30)
    assert both.service_seconds <= alone.service_seconds <= both.service_seconds + 10 * 60


@on_virtual_time
async def test_a_restart_neither_joins_two_outages_nor_forgets_a_disagreement():
    world, nodes, (web,) = serving_world(1)
    everyone, records = world.vms(nodes), []
    for name in "one", "two":
        async with trial(world, name, records, resync=5):
            await asyncio.sleep(20)
            world.compute.set_members(world.target_pool(web), world.vms(nodes[1:]))
        world.compute.set_members(world.target_pool(web), everyone)

    assert len(story_of(records).outages[web]) == 2
    assert disagreements(records) == {
        ("only-google", "remove", "eligible"): 2,
        ("unseen", "add", "eligible"): 1,
        ("pending", "add", "eligible"): 1,
    }


@on_virtual_time
async def test_without_the_right_to_list_operations_it_says_so_once_and_still_times_the_outages(logs):
    world, _, keys = serving_world(2)
    world.compute.faults.fail("regionOperations.list", 403, times=None)
    async with Stock(world), trial(world) as records:
        swap(world, keys)
        await asyncio.sleep(150)

    assert sum(line["event"].startswith("Cannot list operations") for line in logs) == 1
    assert sum(call.method == "regionOperations.list" for call in world.compute.calls) <= 4
    assert verdict(records).lost.service_seconds == pytest.approx(9 + 27, abs=6)


@on_virtual_time
async def test_a_standbys_late_view_adds_nothing_after_the_leaders_last_record():
    world, _, keys = serving_world(10)
    with audited("leader") as records:
        async with replica(world):
            with audited("standby", records):
                async with replica(world, "two"):
                    swap(world, keys)
                    await asyncio.sleep(120)
                    so_far = list(records)

    alone = story_of([it for it in so_far if it["actor"]["run"] == "leader"])
    assert story_of(so_far).outages == alone.outages
    assert alone.live.lost.services == 10


@on_virtual_time
async def test_an_outage_whose_first_record_is_lost_is_not_dated_back_to_the_start():
    world, _, keys = serving_world(1)
    async with Stock(world), trial(world) as records:
        await asyncio.sleep(7000)
        swap(world, keys)
        await asyncio.sleep(60)

    holed = [it for it in records if it.get("state") not in ("down", "unreachable")]
    assert verdict(holed).lost.service_seconds <= verdict(records).lost.service_seconds < 12


@pytest.mark.slow
@pytest.mark.parametrize("paused", [False, True], ids=["working", "paused"])
@pytest.mark.parametrize("ending", ["stop", "kill"])
@pytest.mark.parametrize("ends_after", [0, 4, 12, 35, 200, 400])
@on_virtual_time
async def test_a_takeover_at_any_time_neither_hides_an_outage_nor_invents_one(paused, ending, ends_after):
    world, _, keys = serving_world(2)
    async with trial(world, "onlooker") as truth:
        with audited("one") as records:
            first = Replica(world)
            await first.writing()
            with audited("two", records):
                async with replica(world, "two"):
                    marks = {PAUSE_MARK: "true" if paused else None}
                    world.cluster.patch("leases", "lbsync", {"metadata": {"annotations": marks}}, "default")
                    await asyncio.sleep(20)
                    swap(world, keys)
                    await asyncio.sleep(ends_after)
                    await getattr(first, ending)()
                    await asyncio.sleep(350)
    if ending == "kill":
        records = [it for it in records if (it["actor"]["run"], it.get("state")) != ("one", "stopped")]

    expected = 2 * (ends_after + 350) if paused else verdict(truth).lost.service_seconds
    # A write that outlives its leader is seen only at the takeover.
    late = 15 if (paused, ending, ends_after) == (False, "kill", 4) else 3
    assert expected - 2 * 3 <= story_of(records).live.lost.service_seconds <= expected + 2 * late


@on_virtual_time
async def test_a_change_that_the_older_replica_records_while_it_cannot_see_counts_once(monkeypatch):
    world, nodes, _ = small_world(nodes=8, services=5)
    with audited("one") as records:
        blind = Replica(world, dry_run=True)
        await asyncio.sleep(10)
        async with trial(world, "two", records):
            monkeypatch.setattr(blind.clients.gce.transport, "request", unreachable)
            await asyncio.sleep(60)
            world.label(nodes[1], EXCLUDE_LABEL, "true")
            await asyncio.sleep(30)
            world.label(nodes[1], EXCLUDE_LABEL, None)
            await asyncio.sleep(60)
            monkeypatch.undo()
            await asyncio.sleep(100)
        await blind.stop()

    assert disagreements(records) == {("only-lbsync", "remove", "eligible"): 5}


@on_virtual_time
async def test_two_replicas_whose_logs_are_read_while_they_run_count_the_last_change_once():
    world, _, _ = serving_world(4)
    async with Stock(world), trial(world) as records:
        await asyncio.sleep(0.5)
        async with trial(world, "two", records):
            world.add_nodes("green", 3)
            await asyncio.sleep(60)
            so_far = list(records)

    assert (verdict(so_far).agreement.agreed, verdict(so_far).agreement.changes) == (12, 12)
