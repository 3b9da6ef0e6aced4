import asyncio

import pytest

from lbsync.daemon.election import WRITE_FOR
from lbsync.daemon.pause import until_halted
from lbsync.kube.objects import lease
from tests.daemon.replicas import now, replica, small_world
from tests.support.transports import clients_for
from tests.support.virtual import on_virtual_time


@pytest.mark.parametrize(("cut_off", "within"), [(False, 3), (True, WRITE_FOR + 1)])
@on_virtual_time
async def test_no_write_begins_once_a_pause_has_returned(cut_off, within):
    world, nodes, _ = small_world()
    clients = clients_for(world)
    async with replica(world) as one:
        await asyncio.sleep(0.5)
        if cut_off:
            world.cluster.faults.partitioned.add(one.name)
        began = now()
        await until_halted(clients.kube, await lease.set_paused(clients.kube, "default", clients.wall_time()))
        assert now() - began < within

        assert one.daemon.election.paused or not one.daemon.election.leading
        world.delete_node(nodes[0])
        await asyncio.sleep(90)

    assert world.compute.writes == []
