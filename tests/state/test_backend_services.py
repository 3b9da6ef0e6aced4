"""Reading backend services: only what is asked for, their health, and the draining timeout."""

import asyncio

import pytest

from lbsync.core.model import EXCLUDE_LABEL, VmRef
from lbsync.core.parts import Part
from lbsync.state.backend_services import healthy_in
from lbsync.state.cache import load_cache
from lbsync_fakes.backend_rules import KINDS
from lbsync_fakes.compute import BackendUnknowns
from lbsync_fakes.ingress_gce import IngressGce
from tests.guard.mixed import methods, mixed
from tests.support.transports import clients_for
from tests.support.virtual import on_virtual_time


async def loaded(world):
    cache = await load_cache(clients_for(world), Part.TO_REPORT)
    world.compute.calls.clear()
    return cache


@on_virtual_time
async def test_a_cache_by_itself_never_reads_backend_services():
    world = mixed()
    cache = await load_cache(clients_for(world))
    await cache.read(Part.TO_RESYNC)

    assert set(methods(world)) == {"targetPools.list", "instances.list"}


@on_virtual_time
async def test_groups_that_are_not_asked_for_stay_as_they_were_read():
    world = mixed(["internal-neg", "external-neg"])
    node, cache = world.nodes()[0], await loaded(world)
    world.label(node, EXCLUDE_LABEL, "true")
    world.backends.settle()

    await cache.read(Part.GROUPS, groups=lambda snapshot: snapshot.groups(zones=[world.vm(node)[0]]))

    assert [len(each.members) for each in cache.snapshot().serving.values()] == [5, 5]
    assert len(methods(world)) == 2


@on_virtual_time
async def test_what_follows_the_cluster_over_time_is_not_shown_backend_services_that_grow_old():
    world = mixed(["internal-neg"])
    cache = await loaded(world)
    world.add_service("shop/web")
    world.add_service("shop/later", kind="external-neg")

    await cache.read(Part.TO_SYNC)

    assert list(cache.followed().reachability) == ["shop/web"]


@on_virtual_time
async def test_a_neg_with_draining_members_is_read_though_its_size_says_empty():
    world = mixed((), backend_unknowns=BackendUnknowns(size_leaves_out_draining=True))
    services = world.add_services(3, kind="internal-neg", policy="Cluster")
    cache = await loaded(world)
    async with IngressGce(world):
        for node in world.nodes():
            world.label(node, EXCLUDE_LABEL, "true")
        await asyncio.sleep(15)
        await cache.read(Part.GROUPS | Part.DRAINING)

    found = cache.snapshot().serving[services[0]]
    assert found.members == found.draining == world.vms(world.nodes())


@pytest.mark.parametrize("kind", KINDS)
@on_virtual_time
async def test_only_members_that_pass_the_check_are_healthy(kind):
    world = mixed([kind])
    cache = await loaded(world)
    ready, unready = world.nodes("blue")[0], world.nodes("green")[0]
    world.set_endpoints(f"shop/{kind}", ready=[ready], unready=[unready])

    found = cache.snapshot().serving[f"shop/{kind}"]
    healthy = [await healthy_in(cache.compute, found, VmRef(*world.vm(name))) for name in (ready, unready)]
    assert (healthy, methods(world)) == ([True, False], ["regionBackendServices.getHealth"] * 2)
    assert "compute.regionBackendServices.get" in world.compute.used_permissions


@on_virtual_time
async def test_a_shared_group_drains_for_the_longest_timeout_of_those_that_use_it():
    world = mixed(["legacy-internal", "internal-neg"])
    world.add_service("shop/slow", kind="external-ig", draining_timeout=300)

    cache = await loaded(world)

    timeouts = {key: each.draining_timeout for key, each in cache.snapshot().serving.items()}
    assert timeouts == {"shop/legacy-internal": 300, "shop/slow": 300, "shop/internal-neg": 30}
