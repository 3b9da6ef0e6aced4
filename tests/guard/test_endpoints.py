"""A node pool is not clear while a LoadBalancer Service has all its ready endpoints on it."""

import pytest

from lbsync.guard.check import GuardOptions, check
from lbsync.guard.result import GuardVerdict
from lbsync.guard.target import Target
from tests.guard.worlds import drain, swapping
from tests.support.transports import clients_for
from tests.support.virtual import on_virtual_time
from tests.webhook.asking import ask
from tests.webhook.kinds import CONNECTOR

CLEAR, REFUSED, UNKNOWN = GuardVerdict.CLEAR, GuardVerdict.REFUSED, GuardVerdict.UNKNOWN
API = "shop/anywhere"


def with_endpoints_on(*node_pools, **service):
    """Blue is out of every target pool."""
    world = swapping(services=1)
    world.add_nodes("red", 1)
    world.add_service(API, **{"policy": "Cluster"} | service)
    world.set_endpoints(API, ready=[world.nodes(name)[0] for name in node_pools])
    return drain(world)


async def guard(world, *node_pools, **options):
    targets = [Target(name, here=True) for name in node_pools]
    return await check(clients_for(world), targets, GuardOptions(**options))


@pytest.mark.parametrize("policy", ["Cluster", "Local"])
@on_virtual_time
async def test_it_refuses_unless_the_outage_is_accepted(policy):
    world = with_endpoints_on("blue", policy=policy)

    (refused,), (accepted,) = await guard(world, "blue"), await guard(world, "blue", accept_outage=True)

    assert (refused.verdict, accepted.verdict) == (REFUSED, CLEAR)
    assert f"Every ready endpoint of 1 Service ({API}) is there." in refused.message


@pytest.mark.parametrize("node_pools", [("blue", "green"), ("green",), ()], ids=str)
@on_virtual_time
async def test_a_service_that_loses_nothing_or_keeps_an_endpoint_does_not_block(node_pools):
    assert [it.verdict for it in await guard(with_endpoints_on(*node_pools), "blue")] == [CLEAR]


@pytest.mark.parametrize(("dead", "verdict"), [("green", REFUSED), ("blue", CLEAR)])
@on_virtual_time
async def test_an_endpoint_on_a_stopped_vm_counts_for_nothing(dead, verdict):
    world = with_endpoints_on(*{"blue", dead})
    world.compute.set_vm_status(*world.vm(world.nodes(dead)[0]), "TERMINATED")

    assert [it.verdict for it in await guard(world, "blue")] == [verdict]


@on_virtual_time
async def test_node_pools_that_are_deleted_together_cannot_count_on_each_other():
    world = drain(with_endpoints_on("blue", "red"), "red")

    assert [it.verdict for it in await guard(world, "blue")] == [CLEAR]
    assert [it.verdict for it in await guard(world, "blue", "red")] == [REFUSED, REFUSED]


@on_virtual_time
async def test_endpoints_that_cannot_be_read_are_cannot_tell():
    world = with_endpoints_on("green")
    world.cluster.faults.forbidden.add(("list", "endpointslices"))

    assert [it.verdict for it in await guard(world, "blue")] == [UNKNOWN]


@on_virtual_time
async def test_the_webhook_refuses_too_and_names_its_way_past():
    world = with_endpoints_on("blue")

    answer = await ask(world, CONNECTOR.review(CONNECTOR.make(world, "blue")))

    assert (answer.allowed, API in answer.reason, "lbsync.io/allow-delete" in answer.reason) == (
        False,
        True,
        True,
    )
