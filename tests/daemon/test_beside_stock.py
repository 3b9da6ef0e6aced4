"""The daemon beside Google's real controller, which builds the load balancers and has the last word."""

import asyncio

import pytest

from lbsync.core.model import AUTOSCALER_TAINT, EXCLUDE_LABEL
from tests.daemon.replicas import process
from tests.rig.stock import stock_rig

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]

SERVICES = {"shop/web": "Local", "shop/api": "Local", "shop/everywhere": "Cluster"}


def labelled(value):
    return {"metadata": {"labels": {EXCLUDE_LABEL: value}}}


async def test_both_end_at_the_same_members_and_the_stock_controller_undoes_no_write(tmp_path):
    async with stock_rig(tmp_path) as rig:
        nodes = await rig.add_nodes("blue", 8)
        for key, policy in SERVICES.items():
            await rig.add_service(key, policy=policy)
        await rig.start(workers=3)
        rig.compute.latency = 0.5
        wanted, ours = set(nodes), []

        async def chapter(change, *, leave=(), enter=()):
            """After each change Google's controller is made to sync, and must find nothing to undo."""
            before = len(rig.compute.writes)
            wanted.update(await change or (), enter)
            wanted.difference_update(leave)
            for key in ("shop/web", "shop/api"):
                await rig.until(lambda key=key: rig.members(key) == wanted)
            await rig.quiet()
            wanted.update(await rig.add_nodes("nudge"))
            await rig.until(lambda: all(rig.members(key) == wanted for key in SERVICES))
            await rig.quiet()

            assert all(rig.members(key) == wanted for key in SERVICES)
            for write in rig.compute.writes[before:]:
                names = {name for _, name in write.members}
                assert names <= wanted if write.verb == "add" else names.isdisjoint(wanted), write
            ours.extend(write for write in rig.compute.writes[before:] if write.caller == "lbsync")

        async def unwell():
            await rig.patch_node(nodes[1], {"status": {"conditions": [{"type": "Ready", "status": "False"}]}})
            await rig.patch_node(nodes[2], {"spec": {"unschedulable": True}})
            rig.compute.set_vm_status(*rig.vms[nodes[3]], "TERMINATED")

        async def drift():
            target_pool = rig.target_pools["shop/web"]
            rig.compute.set_members(target_pool, rig.compute.members(target_pool) - {rig.vms[nodes[7]]})

        def taints(*keys):
            return {"spec": {"taints": [{"key": key, "effect": "NoSchedule"} for key in keys]}}

        async with process("--resync", "2s", env=rig.env) as daemon:
            await daemon.says("Writing")
            await chapter(rig.add_nodes("green", 2))
            await chapter(rig.delete_nodes(nodes[:1]), leave=nodes[:1])
            await chapter(unwell())
            await chapter(rig.patch_node(nodes[4], taints(AUTOSCALER_TAINT)), leave=[nodes[4]])
            await chapter(rig.patch_node(nodes[4], taints("example.com/other")), enter=[nodes[4]])
            await chapter(rig.patch_node(nodes[5], labelled("true")), leave=[nodes[5]])
            await chapter(rig.patch_node(nodes[6], labelled("false")), leave=[nodes[6]])
            await chapter(rig.patch_node(nodes[5], labelled(None)), enter=[nodes[5]])
            await chapter(drift())

            written = len(rig.compute.writes)
            await asyncio.sleep(6)
            assert rig.compute.writes[written:] == []
            assert {write.verb for write in ours} == {"add", "remove"}
            assert await daemon.metric("conflicts_total") == 0


async def test_a_new_node_that_the_stock_controller_removes_from_an_old_list_is_put_back(tmp_path):
    async with stock_rig(tmp_path) as rig:
        blue = await rig.add_nodes("blue", 2)
        await rig.add_service("shop/web", built=True)
        await rig.start()

        async with process("--resync", "2s", env=rig.env) as daemon:
            await daemon.says("Writing")
            async with rig.held_while_ensuring("shop/web"):
                green = await rig.add_nodes("green")
                await rig.until(lambda: rig.members("shop/web") == {*blue, *green})
            await rig.until(lambda: rig.members("shop/web") == {*blue, *green})

            moves = [(write.caller, write.verb) for write in rig.compute.writes]
            assert moves == [("lbsync", "add"), ("stock", "remove"), ("lbsync", "add")]
            assert await daemon.metric("conflicts_total") == 1
