"""`doctor` says how many node changes a minute the budget carries."""

import pytest

from lbsync.core.finding import Severity
from lbsync.gce.budget import Limits
from lbsync.kube.objects import lease
from tests.doctor.patient import examine, healthy, publish
from tests.support.transports import clients_for
from tests.support.virtual import on_virtual_time


def cluster(local, other=0):
    world = healthy()
    world.add_services(local - 1)
    world.add_services(other, policy="Cluster")
    return world


@on_virtual_time
async def test_the_default_budget_carries_two_changes_a_minute_in_236_target_pools():
    check = (await examine(cluster(236)))["budget"]

    assert check.severity is Severity.OK
    assert "carries 2.1 node changes a minute in 236 target pools" in check.message
    assert "2,124 of each would keep up" in check.message


@pytest.mark.parametrize("limits", [Limits(30, 750), Limits(750, 24)])
@on_virtual_time
async def test_a_daemon_that_cannot_replace_a_node_a_minute_is_told_what_to_raise_its_budget_to(limits):
    world = cluster(20)
    publish(world, limits.word)

    check = (await examine(world))["budget"]

    assert check.severity is Severity.WARNING
    assert check.message.startswith("The daemon's budget")
    assert "to 60 for one node replaced a minute, or to 180 for any rate" in check.remedy


@pytest.mark.parametrize(("limit", "says"), [(60, "carries 2 node changes"), (180, "keeps up with any rate")])
@on_virtual_time
async def test_the_advice_once_followed_does_what_it_said(limit, says):
    world = cluster(20)
    publish(world, Limits(limit, limit).word)

    check = (await examine(world))["budget"]

    assert (check.severity, says in check.message) == (Severity.OK, True)


@pytest.mark.parametrize(("features", "synced"), [((), 2), ((lease.EVERY_POLICY,), 5)])
@on_virtual_time
async def test_only_the_target_pools_that_the_daemon_syncs_count(features, synced):
    world = cluster(2, other=3)
    publish(world, *features)

    assert f"in {synced} target pools" in (await examine(world))["budget"].message


@on_virtual_time
async def test_without_a_readable_budget_on_the_lease_it_judges_its_own():
    world = cluster(2)
    publish(world, "budget=many/-1")

    check = (await examine(world, gce=clients_for(world, writes_per_minute=900).gce))["budget"]

    assert check.message.startswith("This command's budget of 900 writes and 750 reads")


@on_virtual_time
async def test_with_no_daemon_every_target_pool_counts():
    world = cluster(2, other=3)
    world.cluster.delete("leases", "lbsync", "tools")

    assert "in 5 target pools" in (await examine(world))["budget"].message


@on_virtual_time
async def test_the_budget_of_a_daemon_whose_lease_cannot_be_read_is_not_checked():
    world = cluster(2)
    world.cluster.faults.forbidden = {("list", "leases")}

    assert (await examine(world))["budget"].severity is Severity.DOUBT
