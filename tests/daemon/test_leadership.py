import asyncio
import itertools

import pytest

from lbsync.daemon.election import Term
from lbsync.kube.objects import lease
from lbsync_fakes.compute import Unknowns
from tests.daemon.replicas import Replica, holder, in_sync, now, removed, replica, settles, small_world
from tests.support.command import eventually
from tests.support.transports import clients_for
from tests.support.virtual import on_virtual_time, our_writes


def writes_of(it):
    return sum(n for (method, _), n in it.clients.gce.calls.items() if method.endswith("Instance"))


def freeze(seconds):
    """The clock moves on while no task runs."""
    asyncio.get_running_loop()._clock.now += seconds


async def pause(world, paused=True):
    clients = clients_for(world, caller="kubectl")
    await lease.set_paused(clients.kube, "default", clients.wall_time() if paused else None)


@on_virtual_time
async def test_of_two_replicas_that_start_together_both_are_ready_and_one_writes():
    world, nodes, keys = small_world()
    world.delete_node(nodes[0])
    both = [Replica(world, "one"), Replica(world, "two")]
    await settles(world)

    assert all(it.daemon.ready for it in both)
    assert sorted((it.metric("leader"), writes_of(it)) for it in both) == [(0, 0), (1, len(keys))]
    for it in both:
        await it.stop()


@pytest.mark.parametrize("phase", [0, 0.7, 1.3, 1.9])
@pytest.mark.parametrize(("end", "limit"), [("kill", 17), ("stop", 2)])
@on_virtual_time
async def test_the_standby_takes_over(end, limit, phase):
    world, nodes, _ = small_world()
    async with replica(world) as one, replica(world, "two") as two:
        await asyncio.sleep(30 + phase)
        await getattr(one, end)()
        await two.writing(within=limit)

        world.delete_node(nodes[0])
        await settles(world, within=10)
        assert world.cluster.get("leases", "lbsync")["spec"]["leaseTransitions"] == 1


@pytest.mark.parametrize("refuses", [False, True])
@pytest.mark.parametrize("end", ["kill", "stop"])
@on_virtual_time
async def test_a_new_leader_waits_for_the_old_ones_operations_and_repeats_none(end, refuses):
    world, nodes, keys = small_world(latency=40, unknowns=Unknowns(refuses_second_operation=refuses))
    async with replica(world) as one, replica(world, "two"):
        world.delete_node(nodes[0])
        world.add_nodes("green", 1)
        await asyncio.sleep(1)
        await getattr(one, end)()
        await settles(world)

    assert [write.verb for write in our_writes(world)] == ["remove"] * len(keys) + ["add"] * len(keys)
    assert all(call.status == 200 for call in world.compute.calls if call.is_write)


@on_virtual_time
async def test_a_leader_that_is_cut_off_stops_writing_before_the_lease_can_pass():
    world, nodes, _ = small_world(services=100, latency=0.5)
    async with replica(world, budget={"max_in_flight": 1}) as one, replica(world, "two") as two:
        world.delete_node(nodes[0])
        await asyncio.sleep(1)
        world.cluster.faults.partitioned.add(one.name)
        await asyncio.sleep(10.1)
        written = writes_of(one)
        assert (one.metric("leader"), two.metric("leader")) == (0, 0)

        await settles(world)
        world.cluster.faults.clear()
        await asyncio.sleep(60)
        assert 0 < written == writes_of(one) < 100
        assert holder(world) == two.name


@on_virtual_time
async def test_a_frozen_leader_that_wakes_to_find_a_successor_writes_nothing():
    world, nodes, _ = small_world(services=20, latency=1)
    async with replica(world, budget={"max_in_flight": 1}) as one:
        world.delete_node(nodes[0])
        await asyncio.sleep(2.5)
        written = len(our_writes(world))

        freeze(16)
        world.cluster.patch("leases", "lbsync", {"spec": {"holderIdentity": "successor"}})
        await asyncio.sleep(14)
        assert len(our_writes(world)) == written
        assert one.metric("leader") == 0

        await settles(world)


@on_virtual_time
async def test_a_frozen_leader_that_kept_the_lease_reads_afresh_before_it_writes():
    world, nodes, keys = small_world(services=20, latency=1)
    async with replica(world, budget={"max_in_flight": 1}, resync=3600):
        world.delete_node(nodes[0])
        await asyncio.sleep(2.5)
        before = len(world.compute.calls)

        freeze(11)
        for key in keys:
            world.compute.set_members(world.target_pool(key), world.vms(nodes[1:]))
        await settles(world)

    assert not any(call.is_write for call in world.compute.calls[before:])


@on_virtual_time
async def test_a_term_that_has_lapsed_cannot_be_extended():
    term = Term(now() + 10)
    freeze(10)
    term.extend(now() + 10)

    assert not term.may_write()


@on_virtual_time
async def test_the_leave_to_write_counts_from_when_a_slow_renewal_was_sent():
    world, _, _ = small_world()
    async with replica(world) as one:
        world.cluster.faults.latency = 2.5
        await asyncio.sleep(20)
        world.cluster.faults.down = True
        await eventually(lambda: not one.daemon.election.leading)

        renewed = lease.state_of(world.cluster.get("leases", "lbsync")).renewed
        assert one.clients.wall_time() - renewed == pytest.approx(10, abs=0.1)


@on_virtual_time
async def test_a_few_failed_or_unanswered_renewals_do_not_end_the_term():
    world, _, _ = small_world()
    async with replica(world) as one, replica(world, "two"):
        controller = one.daemon.controller
        world.cluster.faults.fail("update", "leases", 503, times=3)
        await asyncio.sleep(30)
        world.cluster.faults.lost_reply_rate = 1
        await asyncio.sleep(4)
        world.cluster.faults.clear()
        await asyncio.sleep(30)

        assert one.daemon.controller is controller


@pytest.mark.parametrize("year", [2001, 2090])
@on_virtual_time
async def test_a_holder_is_judged_by_its_renewals_and_never_by_its_clock(year):
    world, _, _ = small_world()

    def renew(second):
        spec = {"holderIdentity": "other", "leaseDurationSeconds": 15}
        spec["renewTime"] = f"{year}-01-01T00:00:{second:02}.000000Z"
        world.cluster.put({"kind": "Lease", "metadata": {"name": "lbsync"}, "spec": spec})

    renew(0)
    async with replica(world) as one:
        for second in range(1, 10):
            await asyncio.sleep(10)
            assert holder(world) == "other"
            renew(second)

        await one.writing(within=17)


@on_virtual_time
async def test_deleting_the_lease_never_makes_two_leaders():
    world, _, _ = small_world()
    async with replica(world) as one, replica(world, "two") as two:
        for turn in range(200):
            if turn % 37 == 0:
                world.cluster.delete("leases", "lbsync")
            await asyncio.sleep(0.1)
            assert (one.daemon.election.leading, two.daemon.election.leading) == (True, False)


@on_virtual_time
async def test_a_standby_that_stops_leaves_the_lease_alone():
    world, _, _ = small_world()
    async with replica(world) as one, replica(world, "two") as two:
        await two.stop()

        assert holder(world) == one.name


@on_virtual_time
async def test_a_leader_that_cannot_release_the_lease_still_stops_within_seconds():
    world, _, _ = small_world()
    async with replica(world) as one:
        world.cluster.faults.partitioned.add(one.name)

        await asyncio.wait_for(one.stop(), 4)
        assert holder(world) == one.name


@on_virtual_time
async def test_no_two_operations_overlap_on_one_target_pool_through_a_rolling_update():
    world, nodes, _ = small_world(12)
    running = [Replica(world, "a"), Replica(world, "b")]
    for number, name in enumerate(nodes[:8]):
        world.delete_node(name)
        world.add_nodes("green", 1)
        await asyncio.sleep(4)
        running.append(Replica(world, str(number)))
        await running.pop(0).stop()
    await settles(world)
    for it in running:
        await it.stop()

    writes = sorted(our_writes(world), key=lambda write: (write.target_pool, write.at))
    assert all(a.done_at <= b.at for a, b in itertools.pairwise(writes) if a.target_pool == b.target_pool)
    assert removed(world) == set(nodes[:8])


@on_virtual_time
async def test_a_pause_halts_writes_within_seconds_and_resume_finishes_the_work():
    world, nodes, keys = small_world(services=50, latency=0.5)
    async with replica(world, budget={"max_in_flight": 1}) as one:
        world.delete_node(nodes[0])
        await asyncio.sleep(2)
        await pause(world)
        await asyncio.sleep(2.1)
        written, asked = len(our_writes(world)), len(world.cluster.calls)
        await asyncio.sleep(600)

        assert len(our_writes(world)) == written
        assert {call.resource for call in world.cluster.calls[asked:] if call.is_write} == {"leases"}
        assert (one.metric("paused"), one.metric("leader")) == (1, 1)
        assert one.metric("extra_members") == len(keys) - written

        await pause(world, False)
        await one.writing(within=3)
        await settles(world)
        assert len(our_writes(world)) == len(keys)


@pytest.mark.parametrize("end", ["kill", "stop"])
@on_virtual_time
async def test_a_pause_outlasts_a_failover(end):
    world, nodes, _ = small_world()
    async with replica(world) as one, replica(world, "two") as two:
        await pause(world)
        await getattr(one, end)()
        world.delete_node(nodes[0])
        await asyncio.sleep(120)

        assert holder(world) == two.name
        assert two.metric("paused") == 1
        assert our_writes(world) == []


@on_virtual_time
async def test_a_pause_outlasts_a_restart_and_the_deletion_of_the_lease():
    world, nodes, _ = small_world()
    async with replica(world):
        await pause(world)
    world.delete_node(nodes[0])
    async with replica(world, "two"):
        world.cluster.delete("leases", "lbsync")
        await asyncio.sleep(120)
        assert not in_sync(world)

        await pause(world, False)
        await settles(world, within=15)
