"""What a drain asks of the backend services: a cheap poll, health, and the draining timeout."""

import asyncio

import pytest

from lbsync.core.model import EXCLUDE_LABEL, VmRef
from lbsync.state.backend_services import BackendServices
from lbsync.state.cache import load_cache
from lbsync_fakes.backend_rules import KINDS
from lbsync_fakes.compute import BackendUnknowns
from lbsync_fakes.ingress_gce import IngressGce
from tests.guard.mixed import methods, mixed
from tests.support.transports import clients_for
from tests.support.virtual import on_virtual_time


async def loaded(world):
    """The source, and a function that gives its load balancers by Service."""
    cache = await load_cache(clients_for(world))
    source = BackendServices(cache.compute, cache.clients.kube)
    await source.load(cache.snapshot().owners)
    world.compute.calls.clear()
    return source, lambda: cache.snapshot().with_backends(source.view).serving


@on_virtual_time
async def test_a_cache_by_itself_never_reads_backend_services():
    world = mixed()
    cache = await load_cache(clients_for(world))
    await cache.resync()

    assert set(methods(world)) == {"targetPools.list", "instances.list"}


@on_virtual_time
async def test_a_poll_reads_only_the_groups_that_still_held_the_vms():
    world = mixed(["internal-neg", "external-neg"])
    node = world.nodes()[0]
    source, serving = await loaded(world)
    world.label(node, EXCLUDE_LABEL, "true")
    world.backends.settle()

    await source.poll(world.vms([node]))
    await source.poll(world.vms([node]))

    assert [len(each.members) for each in serving().values()] == [5, 5]
    assert len(methods(world)) == (1 + 2) + 1


@on_virtual_time
async def test_a_neg_that_had_members_is_read_though_its_size_says_empty():
    world = mixed((), backend_unknowns=BackendUnknowns(size_leaves_out_draining=True))
    services = world.add_services(3, kind="internal-neg", policy="Cluster")
    source, serving = await loaded(world)
    async with IngressGce(world):
        for node in world.nodes():
            world.label(node, EXCLUDE_LABEL, "true")
        await asyncio.sleep(15)
        await source.poll(world.vms(world.nodes()))

    found = serving()[services[0]]
    assert found.members == found.backends.draining == world.vms(world.nodes())


@pytest.mark.parametrize("kind", KINDS)
@on_virtual_time
async def test_only_members_that_pass_the_check_are_healthy(kind):
    world = mixed([kind])
    source, serving = await loaded(world)
    ready, unready = world.nodes("blue")[0], world.nodes("green")[0]
    world.set_endpoints(f"shop/{kind}", ready=[ready], unready=[unready])

    asked = frozenset(map(VmRef._make, world.vms([ready, unready])))
    assert await source.healthy(serving()[f"shop/{kind}"], asked) == world.vms([ready])
    assert methods(world) == ["regionBackendServices.getHealth"]
    assert "compute.regionBackendServices.get" in world.compute.used_permissions


@on_virtual_time
async def test_a_shared_group_drains_for_the_longest_timeout_of_those_that_use_it():
    world = mixed(["legacy-internal", "internal-neg"])
    world.add_service("shop/slow", kind="external-ig", draining_timeout=300)

    _, serving = await loaded(world)

    timeouts = {key: each.backends.draining_timeout for key, each in serving().items()}
    assert timeouts == {"shop/legacy-internal": 300, "shop/slow": 300, "shop/internal-neg": 30}
