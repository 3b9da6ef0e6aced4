"""What OpenTofu deletes, and when, with the real lbsync in the module's provisioners."""

import asyncio
import json
import re

import pytest
from aiohttp.test_utils import RawTestServer

from lbsync_fakes.served import served
from lbsync_fakes.world import World
from tests.rig.tools import ROOT
from tests.terraform.stand_in import RESOURCE, Gke, for_stand_in, swap_in_stand_in

pytestmark = pytest.mark.slow

BIGGER = '-var=node_config={machine_type="bigger"}'
RELABELLED = '-var=node_config={resource_labels={team="shop"}}'
CALLER = """
resource "terraform_data" "caller" {
  depends_on = [terraform_data.gate]
  lifecycle { create_before_destroy = true }
}
"""


@pytest.fixture
async def gke(terraform, offline, tmp_path):
    """The node pool "other", with one Service on it, and the module not yet applied."""
    world = World(latency=0.05)
    world.add_nodes("other", 1)
    world.add_service("shop/web")

    module = terraform / "modules/node-pool"
    swap_in_stand_in(module, world.compute.project)
    variables = {
        "project": world.compute.project,
        "location": "us-central1",
        "cluster": "prod",
        "name": "web",
    }
    (module / "terraform.tfvars.json").write_text(json.dumps(variables))

    gke = Gke(world, module)
    async with served(world, tmp_path) as fakes, RawTestServer(gke.create_node_pool) as server:
        gke.environment = offline | fakes | {"GKE": str(server.make_url("/")), "LBSYNC_TF_CONTEXT": "demo"}
        yield gke


@pytest.fixture
async def old(gke):
    """The name of the module's first node pool, whose nodes are in the target pool."""
    assert await gke.tofu("apply", LBSYNC_TF_BYPASS="true")
    gke.world.compute.set_members(gke.world.target_pool("shop/web"), gke.world.vms(gke.world.nodes()))
    (name,) = gke.node_pools
    return name


async def finished(gke, *command):
    process = await asyncio.create_subprocess_exec(*command, cwd=gke.module, env=gke.environment)
    return await process.wait()


async def test_the_first_creation_changes_no_node_and_no_target_pool(gke):
    assert await gke.tofu("apply")
    assert gke.world.compute.writes == []
    assert not any(node["spec"].get("unschedulable") for node in gke.world.cluster.list("nodes"))


@pytest.mark.parametrize(
    "change",
    [
        BIGGER,
        RELABELLED,
        "-var=name=renamed",
        f"-replace={RESOURCE}",
    ],
)
async def test_a_replacement_creates_then_drains_then_deletes(gke, old, change):
    assert await gke.tofu("apply", change)
    assert old not in gke.node_pools
    assert gke.deleted_while_listed == set()
    assert gke.listed() == set(gke.world.nodes())


async def test_a_change_is_still_drained_after_the_new_node_pool_could_not_be_created(gke, old):
    assert not await gke.tofu("apply", RELABELLED, GKE="")
    assert await gke.tofu("apply", RELABELLED)
    assert old not in gke.node_pools
    assert gke.deleted_while_listed == set()


async def test_a_node_pool_that_was_named_for_its_machines_alone_keeps_its_name(gke):
    main = gke.module / "main.tf"
    today = main.read_text()
    earlier = re.sub(r'(?ms)^resource "terraform_data" "first_settings".*?^}$', "", today)
    main.write_text(re.sub(r"(named_for += ).*", r"\1local.machines", earlier))
    settings = (RELABELLED, "-var=kubernetes_version=1.34")
    assert await gke.tofu("apply", *settings)
    (name,) = gke.node_pools

    main.write_text(today)

    assert await gke.tofu("apply", *settings)
    assert "1 added, 0 changed, 0 destroyed" in gke.output
    assert list(gke.node_pools) == [name]


async def test_a_callers_create_before_destroy_does_not_reorder_the_gate(gke, old):
    (gke.module / "caller.tf").write_text(CALLER)
    assert await gke.tofu("apply")
    assert await gke.tofu("apply", BIGGER)
    assert old not in gke.node_pools
    assert gke.deleted_while_listed == set()


async def test_a_failed_drain_keeps_the_old_node_pool_through_every_retry(gke, old):
    gke.world.compute.add_target_pool("hand-made", gke.world.vms(gke.node_pools[old]))
    for change in (BIGGER, BIGGER, "-var=name=renamed"):
        assert not await gke.tofu("apply", change)
        assert old in gke.node_pools
        assert "hand-made" in gke.output

    gke.world.compute.delete_target_pool("hand-made")
    assert await gke.tofu("apply", "-var=name=renamed")
    assert len(gke.node_pools) == 1
    assert old not in gke.node_pools
    assert gke.deleted_while_listed == set()


async def test_another_clusters_kubeconfig_does_not_open_the_gate(gke, old):
    assert not await gke.tofu("apply", BIGGER, LBSYNC_TF_CONTEXT="")
    assert old in gke.node_pools
    assert "gke_demo-project_us-central1_prod" in gke.output


async def test_a_destroy_is_refused_until_the_node_pool_is_drained(gke, old):
    assert not await gke.tofu("destroy")
    assert old in gke.node_pools
    assert f"lbsync drain {old}" in gke.output

    assert await finished(gke, "lbsync", "drain", old, "--yes") == 0
    assert await gke.tofu("destroy")
    assert gke.node_pools == {}
    assert gke.deleted_while_listed == set()


async def test_a_destroy_is_refused_when_compute_cannot_be_read(gke, old):
    gke.world.compute.permissions = set()
    assert not await gke.tofu("destroy")
    assert old in gke.node_pools


async def test_the_bypass_deletes_a_listed_node_pool(gke, old):
    nodes = gke.node_pools[old]
    assert await gke.tofu("destroy", LBSYNC_TF_BYPASS="true")
    assert gke.deleted_while_listed == nodes


async def test_changes_in_place_keep_the_node_pool(gke, old):
    in_place = '-var=node_config={tags=["edge"], labels={team="shop"}, resource_labels={}}'
    assert await gke.tofu(
        "apply", in_place, '-var=upgrade_settings={strategy="BLUE_GREEN"}', "-var=kubernetes_version=1.34"
    )
    assert list(gke.node_pools) == [old]


async def test_the_manuals_provisioner_guards_a_node_pool_that_already_exists(gke, tmp_path):
    manual = "".join(page.read_text() for page in (ROOT / "docs").rglob("*.md"))
    (provisioner,) = re.findall(r'(?s)```hcl\s+(provisioner "local-exec".*?)```', manual)
    main = gke.module / "main.tf"
    unguarded = main.read_text().partition("  lifecycle {\n    create_before")[0]
    main.write_text(unguarded + "}\n")
    assert await gke.tofu("apply")
    gke.world.compute.set_members(gke.world.target_pool("shop/web"), gke.world.vms(gke.world.nodes()))
    (name,) = gke.node_pools

    (gke.module / "lbsync").symlink_to(tmp_path)
    main.write_text(unguarded + for_stand_in(provisioner, gke.world.compute.project) + "}\n")
    assert await gke.tofu("apply")
    assert "0 added, 0 changed, 0 destroyed" in gke.output
    assert not await gke.tofu("apply", BIGGER)
    assert f"lbsync drain {name}" in gke.output
    assert list(gke.node_pools) == [name]

    assert await finished(gke, "lbsync", "drain", name, "--yes") == 0
    assert await gke.tofu("apply", BIGGER)
    assert name not in gke.node_pools
    assert gke.deleted_while_listed == set()


# The documented gaps. If one of these fails, OpenTofu has closed it and the manual should say so.


async def test_a_targeted_replacement_skips_the_gate(gke, old):
    nodes = gke.node_pools[old]
    assert await gke.tofu("apply", BIGGER, f"-target={RESOURCE}")
    assert gke.deleted_while_listed == nodes


async def test_a_node_pool_without_the_lineage_label_is_replaced_undrained(gke, old):
    nodes = gke.node_pools[old]
    for node in nodes:
        gke.world.cluster.patch("nodes", node, {"metadata": {"labels": {"lbsync.io/lineage": None}}})
    assert await gke.tofu("apply", BIGGER)
    assert gke.deleted_while_listed == nodes


async def test_untainting_a_failed_gate_lets_the_old_node_pool_go_undrained(gke, old):
    nodes = gke.node_pools[old]
    assert not await gke.tofu("apply", BIGGER, LBSYNC_TF_CONTEXT="missing")
    assert await finished(gke, "tofu", "untaint", "terraform_data.gate") == 0
    assert await gke.tofu("apply", BIGGER)
    assert gke.deleted_while_listed == nodes


async def test_deleting_the_block_skips_the_guard(gke, old):
    nodes = gke.node_pools[old]
    (gke.module / "main.tf").write_text("")
    assert await gke.tofu("apply")
    assert gke.deleted_while_listed == nodes


async def test_a_destroy_in_mid_replacement_skips_the_guard_for_the_old_node_pool(gke, old):
    nodes = gke.node_pools[old]
    assert not await gke.tofu("apply", BIGGER, LBSYNC_TF_CONTEXT="missing")
    await gke.tofu("destroy")
    assert gke.deleted_while_listed == nodes
