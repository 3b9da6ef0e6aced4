"""A VM that Compute does not show is gone only if the cluster agrees."""

import asyncio
from dataclasses import replace

import pytest

from lbsync.core.membership import Verdict
from lbsync.core.model import AUTOPILOT_LABEL
from lbsync.core.reachability import Reachability
from lbsync.util.reply import Reply
from lbsync_fakes.heartbeats import heartbeats, renew_lease
from lbsync_fakes.virtual import wall_time
from lbsync_fakes.world import World
from tests.daemon.replicas import now, removed, replica
from tests.support.command import eventually
from tests.support.transports import clients_for
from tests.support.virtual import on_virtual_time, our_writes, read_snapshot, repair

WEB = "shop/web"


def with_hidden(*names, visible="", **node):
    world = World()
    for name in names:
        world.add_node(name, hidden=True, **node)
    for name in visible:
        world.add_node(name)
    world.add_service(WEB)
    world.set_endpoints(WEB, names[:1])
    return world


def verdicts(snapshot):
    return {vm.name: found for vm, found in snapshot.desired.verdicts.items()}


@pytest.mark.parametrize(("name", "labels"), [("gk3-prod-1", {}), ("managed", {AUTOPILOT_LABEL: "true"})])
@on_virtual_time
async def test_a_vm_marked_as_autopilots_stays_and_is_living_with_no_heartbeat_read(name, labels):
    world = with_hidden(name, visible="a", labels=labels)

    await repair(world)
    snapshot = await read_snapshot(clients_for(world))

    assert world.compute.writes == []
    assert verdicts(snapshot)[name] is Verdict.VM_HIDDEN
    assert snapshot.reachability[WEB] is Reachability.REACHABLE
    assert not [call for call in world.cluster.calls if call.resource == "leases"]


@on_virtual_time
async def test_a_hidden_node_is_not_added_either():
    world = with_hidden("gk3-1", visible="a")
    world.add_node("gk3-2", hidden=True)

    assert [plan.in_sync for plan in await repair(world)] == [True]
    assert world.compute.writes == []


@on_virtual_time
async def test_a_hidden_vm_whose_node_is_not_ready_stays_but_is_not_living():
    world = with_hidden("gk3-1", ready=False)

    await repair(world)

    assert world.members(WEB) == {"gk3-1"}
    assert (await read_snapshot(clients_for(world))).reachability[WEB] is Reachability.DOWN


@on_virtual_time
async def test_an_autopilot_vm_leaves_with_its_node_but_the_brake_keeps_the_last():
    world = with_hidden("gk3-1", "gk3-2", "gk3-3")
    world.delete_node("gk3-3")
    await repair(world, project="demo-project", region="us-central1")
    assert world.members(WEB) == {"gk3-1", "gk3-2"}

    for name in world.nodes():
        world.delete_node(name, vm=False)
    (plan,) = await repair(world, project="demo-project", region="us-central1")

    assert (plan.held.reason, world.members(WEB)) == ("last_vm", {"gk3-1", "gk3-2"})


@on_virtual_time
async def test_an_unmarked_vm_whose_kubelet_renews_its_lease_is_hidden():
    world = with_hidden("x", "y", visible="a")
    async with heartbeats(world):
        (plan,) = await repair(world)
        snapshot = await read_snapshot(clients_for(world))

    assert (plan.in_sync, plan.living, world.compute.writes) == (True, 3, [])
    assert verdicts(snapshot) == {"a": Verdict.ELIGIBLE, "x": Verdict.VM_HIDDEN, "y": Verdict.VM_HIDDEN}


@pytest.mark.parametrize("sign", ["no Lease", "old Lease", "NotReady", "no Node"])
@on_virtual_time
async def test_a_never_seen_vm_without_a_sign_of_life_leaves_at_once(sign):
    world = with_hidden(visible="abx")
    world.compute.delete_vm(*world.vm("x"))
    renew_lease(world, "a", age=8)
    if sign != "no Lease":
        renew_lease(world, "x", age=45 if sign == "old Lease" else 0)
    if sign == "NotReady":
        world.set_ready("x", False)
    elif sign == "no Node":
        world.delete_node("x")

    await repair(world)

    assert world.members(WEB) == {"a", "b"}
    assert our_writes(world)[0].at < 1


@pytest.mark.parametrize("first_back", ["", "x"])
@on_virtual_time
async def test_leases_that_expired_while_the_api_server_was_away_condemn_nobody(first_back):
    world = with_hidden(*"xyz")
    async with heartbeats(world):
        world.cluster.faults.down = True
        await asyncio.sleep(52.5)  # The kubelets have just tried in vain.
        world.cluster.faults.down = False
        for name in first_back:
            renew_lease(world, name)
        (plan,) = await repair(world)

    assert (plan.living, world.compute.writes) == (3, [])


@on_virtual_time
async def test_an_expired_lease_with_no_other_to_compare_is_watched_for_a_round_of_retries():
    world = with_hidden("x", visible="a")
    renew_lease(world, "x", age=45)

    await repair(world)

    assert world.members(WEB) == {"a"}
    assert 8 < our_writes(world)[0].at < 15


@pytest.mark.parametrize("begins", range(60, 90, 6))
@on_virtual_time
async def test_an_outage_between_two_reads_is_not_taken_for_silence(begins):
    world = with_hidden("x", visible="a")
    async with heartbeats(world), replica(world):
        await asyncio.sleep(begins)
        world.cluster.faults.down = True
        await asyncio.sleep(28)
        world.cluster.faults.down = False
        await asyncio.sleep(60)

    assert world.compute.writes == []


@on_virtual_time
async def test_reads_too_far_apart_to_prove_a_silence_leave_the_vm_undecided():
    world = with_hidden("x", visible="a")
    renew_lease(world, "x")
    world.cluster.faults.list_delay["leases"] = 4.5

    (plan,) = await repair(world)

    assert (world.compute.writes, {vm.name for vm in plan.undecided}) == ([], {"x"})


@on_virtual_time
async def test_a_fresh_lease_that_is_never_renewed_delays_the_removal_and_no_rescue():
    world = with_hidden(visible="x")
    renew_lease(world, "x")
    world.compute.delete_vm(*world.vm("x"))
    world.add_node("a")

    (plan,) = await repair(world)

    add, remove = our_writes(world)
    assert (add.verb, remove.verb, plan.in_sync) == ("add", "remove", True)
    assert add.at < 1
    assert 20 < remove.at < 30


@on_virtual_time
async def test_a_ready_nodes_vm_stays_while_heartbeats_may_not_be_read():
    world = with_hidden("x", visible="a")
    world.cluster.faults.forbidden.add(("list", "leases"))

    (plan,) = await repair(world)

    assert (world.compute.writes, {vm.name for vm in plan.undecided}) == ([], {"x"})


@on_virtual_time
async def test_a_clock_that_runs_ahead_here_does_not_condemn_a_living_kubelet():
    world = with_hidden("x", visible="a")
    clients = replace(clients_for(world), wall_time=lambda: wall_time() + 600)
    request = clients.kube.transport.request

    async def dated(*args):
        reply = await request(*args)
        return Reply(reply.status, reply.body, {"Date": "Fri, 15 Jan 2027 08:00:00 GMT"})

    clients.kube.transport.request = dated
    async with heartbeats(world):
        assert verdicts(await read_snapshot(clients))["x"] is Verdict.VM_HIDDEN


@pytest.mark.parametrize("may_read", [True, False])
@on_virtual_time
async def test_a_vm_that_the_daemon_has_seen_leaves_as_soon_as_it_is_missed(may_read):
    world = with_hidden(visible="abx")
    if not may_read:
        world.cluster.faults.forbidden.add(("list", "leases"))
    async with heartbeats(world), replica(world, resync=20):
        await asyncio.sleep(19)
        world.compute.delete_vm(*world.vm("x"))
        deleted = now()
        await eventually(lambda: our_writes(world))

    assert removed(world) == {"x"}
    assert our_writes(world)[0].at < deleted + 3


@on_virtual_time
async def test_the_daemon_keeps_a_hidden_vm_through_an_outage_and_removes_it_once_its_heartbeat_stops():
    world = with_hidden("x", visible="ab")
    async with heartbeats(world), replica(world):
        await asyncio.sleep(120)
        world.cluster.faults.down = True
        await asyncio.sleep(120)
        world.cluster.faults.down = False
        await asyncio.sleep(120)
        assert world.compute.writes == []

        world.compute.delete_vm(*world.vm("x"))
        await eventually(lambda: world.members(WEB) == {"a", "b"}, 90)


@on_virtual_time
async def test_an_autopilot_vm_is_hidden_and_not_added_while_its_zone_cannot_be_read():
    world = with_hidden(visible="a")
    world.add_node("gk3-1", hidden=True)
    world.compute.faults.lost_zones.add(world.vm("gk3-1")[0])

    await repair(world)

    assert world.compute.writes == []
    assert verdicts(await read_snapshot(clients_for(world)))["gk3-1"] is Verdict.VM_HIDDEN
