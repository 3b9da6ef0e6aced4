"""What `status` and `repair` say of a Service without a target pool of its own, and their remedies."""

import pytest

from lbsync.core.finding import Severity
from lbsync.core.model import EXCLUDE_LABEL
from lbsync.core.ownership import Scope
from lbsync.state.cache import load_cache
from lbsync.status.repair_report import report_dry_run, report_repair
from lbsync.status.report import read_status
from lbsync.sync.controller import Controller
from lbsync.sync.repair import ONE_PASS
from lbsync_fakes.world import World
from tests.support.transports import clients_for
from tests.support.virtual import on_virtual_time, read_snapshot

WEB = "shop/web"
NARROW = Scope(namespace="shop", services=frozenset([WEB]))
NARROWED = "shop/web -n shop"


async def status(world, scope=None):
    return await read_status(clients_for(world), scope or Scope())


async def dry_run(world, scope=None):
    return report_dry_run(await read_snapshot(clients_for(world)), scope or Scope())


both_reports = pytest.mark.parametrize("read", [status, dry_run])


def two_services(nodes="a", **web):
    world = World()
    for name in nodes:
        world.add_node(name, zone="us-central1-a")
    world.add_service(WEB, **web)
    world.add_service("pay/api")
    return world


def remedies(report):
    return {finding.code: finding.remedy for finding in report.findings}


@both_reports
@on_virtual_time
async def test_a_service_whose_target_pool_is_gone_is_down(read):
    world = two_services()
    world.compute.delete_load_balancer(world.target_pool(WEB))

    report = await read(world)

    assert [(it.code, it.names) for it in report.findings] == [("no_target_pool", [WEB])]
    assert (report.snapshot.reachability[WEB], report.severity) == ("down", Severity.UNFINISHED)


@both_reports
@on_virtual_time
async def test_a_service_whose_address_leads_to_another_kind_of_load_balancer_is_not_down(read):
    world = two_services(kind="external-ig")
    world.cluster.patch("services", "web", {"metadata": {"annotations": None, "finalizers": None}}, "shop")
    world.compute.faults.fail("regionBackendServices.list", 403, "forbidden", times=None)

    report = await read(world)

    assert report.snapshot.services[WEB].expects_target_pool
    assert (report.snapshot.outages, report.severity) == (
        [],
        Severity.DOUBT if read is status else Severity.NOTE,
    )


@both_reports
@pytest.mark.parametrize("case", ["restored", "restored and rebuilt", "deleted"])
@on_virtual_time
async def test_without_the_forwarding_rules_it_cannot_tell_what_serves_a_service(read, case):
    world = two_services()
    if case == "deleted":
        world.compute.delete_load_balancer(world.target_pool(WEB))
    else:
        world.restore_service(WEB)
    if case == "restored and rebuilt":
        world.compute.add_target_pool(world.target_pool(WEB), world.vms(["a"]))
    world.compute.faults.fail("forwardingRules.list", 403, "forbidden", times=None)

    report = await read(world)

    assert (report.snapshot.reachability, report.severity) == (
        {WEB: "unknown", "pay/api": "idle"},
        Severity.DOUBT,
    )
    assert "forwarding rules" in report.findings[0].message


@on_virtual_time
async def test_a_restored_service_that_is_down_gets_a_whole_gcloud_command_for_each_zone():
    world = two_services()
    old = world.restore_service(WEB)
    world.delete_node("a")
    for name, zone in ("ba", "ca", "db"):
        world.add_node(name, zone=f"us-central1-{zone}")

    remedy = next(it.remedy for it in (await status(world)).findings if it.names == [WEB])

    assert remedy.split("`")[1:4:2] == [
        f"gcloud compute target-pools add-instances {old} --instances={names} "
        f"--instances-zone=us-central1-{zone} --region=us-central1 --project=demo-project"
        for names, zone in (("b,c", "a"), ("d", "b"))
    ]


@pytest.mark.parametrize(("nodes", "named"), [(7, 7), (25, 20)])
@on_virtual_time
async def test_a_command_names_every_node_or_says_that_it_does_not(nodes, named):
    world = two_services()
    hosts = [f"host-{number}" for number in range(nodes)]
    for name in hosts:
        world.add_node(name, labels={EXCLUDE_LABEL: "true"})
    world.set_endpoints(WEB, hosts)

    remedy = remedies(await status(world))["unreachable"]

    assert remedy.count("host-") == named
    assert (f"only 20 of the {nodes} nodes" in remedy) == (named < nodes)


@both_reports
@on_virtual_time
async def test_the_command_that_overrides_the_brake_keeps_the_runs_scope(read):
    world = two_services("abc", policy="Cluster")
    for name in "ab":
        world.delete_node(name, vm=False)

    assert f"`lbsync repair --force {NARROWED}`" in remedies(await read(world, NARROW))["held"]


@on_virtual_time
async def test_the_commands_for_drift_an_outage_and_a_stopped_repair_keep_the_runs_scope():
    world = two_services(policy="Cluster", members=[])
    world.add_node("b")
    controller = Controller(await load_cache(clients_for(world)), NARROW, ONE_PASS)

    found = remedies(await status(world, NARROW)) | remedies(report_repair(controller, stopped="Interrupted"))

    assert {code: remedy.split("`")[1] for code, remedy in found.items()} == {
        **dict.fromkeys(["no_living_member", "drift", "stopped"], f"lbsync repair {NARROWED}"),
        "narrowed": "lbsync repair",
    }


@on_virtual_time
async def test_under_the_local_policy_a_command_keeps_it_unless_it_is_for_a_cluster_service():
    world = two_services(policy="Cluster", members=[])
    world.add_node("b")

    found = remedies(await status(world, Scope(cluster_policy=False)))

    assert found["drift"] == "Run `lbsync repair --traffic-policy local`."
    assert found["no_living_member"] == "Run `lbsync repair --traffic-policy all`."


@both_reports
@on_virtual_time
async def test_a_ready_node_does_not_prove_a_vm_that_cannot_be_read(read):
    world = two_services()
    zone, _ = world.add_node("b", zone="us-central1-b")
    world.add_service("shop/both")
    world.compute.faults.lost_zones.add(zone)

    report = await read(world)

    assert report.severity is Severity.DOUBT
    assert [it.names for it in report.findings if it.code == "undecided"] == [["shop/both"]]
    assert not any(plan.verified for plan in report.plans)


@pytest.mark.parametrize(
    ("variable", "severity"), [("", Severity.NOTE), ("LBSYNC_NAMESPACE", Severity.UNFINISHED)]
)
@on_virtual_time
async def test_an_outage_outside_the_scope_fails_a_repair_that_only_a_variable_has_narrowed(
    variable, severity
):
    snapshot = await read_snapshot(clients_for(two_services(members=[])))

    assert report_dry_run(snapshot, Scope(namespace="pay"), narrowed_by=variable).severity is severity
