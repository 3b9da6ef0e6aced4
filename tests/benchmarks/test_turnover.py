"""The score of a turnover, against cases that can be worked out by hand."""

import asyncio
from dataclasses import replace

import pytest

from benchmarks.turnover import LANDS_WITHIN, FakeStage, Play, Turnover
from lbsync_fakes import scenarios
from tests.support.virtual import on_virtual_time

ONE_NODE = Turnover("One node", replacements=1, every=0, overlap=10, pods=1)


async def play(world):
    it = Play(ONE_NODE, FakeStage(world), world.nodes())
    await it.deploy()
    return await it.run()


@on_virtual_time
async def test_waits_that_never_end_count_up_to_the_horizon():
    figures = await play(scenarios.steady(1, 2, replicas=0))

    assert figures["still_wrong"] == 2
    assert figures["unreachable_service_seconds"] == pytest.approx(2 * LANDS_WITHIN, abs=1)
    assert figures["longest_add_seconds"] == pytest.approx(10 + LANDS_WITHIN, abs=1)


@on_virtual_time
async def test_a_service_is_unreachable_from_its_nodes_death_until_the_successor_is_a_member():
    world = scenarios.steady(1, 1, replicas=0)
    (name,) = world.compute.target_pools
    loop = asyncio.get_running_loop()
    loop.call_later(
        17, lambda: world.compute.set_members(name, world.compute.members(name) | {*world.compute.vms})
    )
    loop.call_later(30, lambda: world.compute.set_members(name, world.compute.vms))

    figures = await play(world)

    waits = [figures[f"longest_{kind}_seconds"] for kind in ("outage", "host_add", "add", "removal")]
    assert (figures["unreachable_service_seconds"], waits) == (7, [7, 7, 17, 20])
    assert (figures["still_wrong"], round(figures["observed_seconds"])) == (0, 30)


@on_virtual_time
async def test_a_cluster_service_is_reachable_through_any_living_member():
    world = scenarios.steady(2, 1, replicas=0, cluster_services=1)
    it = Play(replace(ONE_NODE, pods=2), FakeStage(world), world.nodes())
    await it.deploy()

    figures = await it.run()

    assert (figures["unreachable_service_seconds"], figures["longest_host_add_seconds"]) == (0, 0)
    assert figures["longest_cluster_removal_seconds"] == pytest.approx(LANDS_WITHIN, abs=1)
