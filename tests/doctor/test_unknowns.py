"""`doctor` passes only what it has checked."""

import pytest

from lbsync.doctor.examination import Examination
from lbsync.doctor.model import CheckStatus
from lbsync.kube.objects import lease
from lbsync.kube.objects.shutdown import PRE_STOP_SECONDS
from lbsync_fakes.kubernetes import manifests
from tests.doctor.patient import add_lease, examination_of, examine, having, healthy, publish
from tests.support.virtual import on_virtual_time


def prepared():
    world = healthy()
    publish(world, lease.GATES, lease.EVERY_POLICY)
    return world


def patch_pods(world, patch):
    for pod in world.cluster.list("pods"):
        world.cluster.patch("pods", pod["metadata"]["name"], patch, "shop")


def forbid(verb, resource):
    return lambda world: world.cluster.faults.forbidden.add((verb, resource))


def fail(method):
    return lambda world: world.compute.faults.fail(method, 503, times=None)


def lose_zones(world):
    world.compute.faults.lost_zones = set(world.compute.zones)


def add_endpoint_of_missing_pod(world):
    endpoint = manifests.endpoint("10.4.9.1", world.nodes()[0], "ready", {"kind": "Pod", "name": "gone"})
    world.cluster.put(manifests.endpoint_slice("shop/web", "stale", [endpoint]))


def add_malformed_service(world):
    world.cluster.put({"kind": "Service", "metadata": {"name": "odd"}, "spec": 1})


@on_virtual_time
async def test_a_check_that_no_run_can_make_does_not_fail_a_healthy_install():
    examination = await examination_of(prepared())

    assert examination.passed
    assert [it.id for it in examination.checks if it.status is not CheckStatus.OK] == ["webhook.network"]


@pytest.mark.parametrize(
    ("fault", "check"),
    [
        (forbid("list", "pods"), "drain.pre-stop"),
        (forbid("list", "poddisruptionbudgets"), "upgrade"),
        (forbid("list", "leases"), "daemon"),
        (forbid("get", "secrets"), "webhook.certificate"),
        (fail("projects.testIamPermissions"), "iam"),
        (fail("regions.get"), "quota.region"),
        (fail("regionBackendServices.list"), "services.backend-services"),
        (lose_zones, "services.reachable"),
        (add_endpoint_of_missing_pod, "drain.pods"),
        (add_malformed_service, "cluster.services"),
    ],
)
@on_virtual_time
async def test_a_run_that_could_not_read_what_a_check_needs_does_not_pass(fault, check):
    world = prepared()
    fault(world)

    examination = await examination_of(world)

    assert not examination.passed
    assert {(it.status, it.inconclusive) for it in examination.checks if it.id == check} == {
        (CheckStatus.NOT_CHECKED, True)
    }


def test_a_run_that_is_cut_short_does_not_pass():
    examination = Examination()
    examination.give_up("Interrupted.")

    assert not examination.passed


@pytest.mark.parametrize(("namespace", "passes"), [("tools", True), ("ci", False)])
@on_virtual_time
async def test_only_the_daemons_account_passes_without_reading_pods(namespace, passes):
    world = prepared()
    world.cluster.faults.forbidden = {("list", "pods"), ("list", "validatingwebhookconfigurations")}

    examination = await examination_of(world, pod_namespace=namespace)

    assert examination.passed is passes
    assert {"upgrade", "webhook"} <= {it.id for it in examination.checks if it.status == "not-checked"}


@pytest.mark.parametrize(
    ("policy", "workload", "reason"),
    [
        ("Local", {"daemon_set": True, "pre_stop": 30}, "DaemonSet's do (shop/api)"),
        ("Cluster", {"pre_stop": 5, "min_available": 1}, "traffic policy Cluster"),
    ],
)
@on_virtual_time
async def test_a_daemon_set_and_a_cluster_service_are_said_to_lose_connections(policy, workload, reason):
    world = prepared()
    world.add_service("shop/api", policy=policy)
    world.add_workload("shop/api", **workload)

    checks = await examine(world)

    assert having(checks, CheckStatus.WARNING) == {"upgrade"}
    assert checks["upgrade"].subjects == ("shop/api",)
    assert reason in checks["upgrade"].summary
    assert "lbsync drain" in checks["upgrade"].remedy


@on_virtual_time
async def test_a_hook_that_is_no_sleep_cannot_be_judged_until_an_annotation_says_how_long_it_serves():
    world = prepared()
    container = {"name": "web", "lifecycle": {"preStop": {"exec": {"command": ["/wait-shutdown"]}}}}
    patch_pods(world, {"spec": {"containers": [container]}})

    checks = await examine(world)

    assert having(checks, CheckStatus.WARNING) == {"drain.pre-stop", "upgrade"}
    assert checks["drain.pre-stop"].summary == "1 Service has a preStop hook that cannot be judged: shop/web."
    assert PRE_STOP_SECONDS in checks["drain.pre-stop"].remedy

    patch_pods(world, {"metadata": {"annotations": {PRE_STOP_SECONDS: "30"}}})
    assert having(await examine(world), CheckStatus.WARNING) == set()


@pytest.mark.parametrize(("hosts", "check"), [(0, "services.endpoints"), (2, "drain.pods")])
@on_virtual_time
async def test_a_service_with_no_pod_to_read_is_named_and_not_called_safe(hosts, check):
    world = prepared()
    world.add_service("shop/api")
    world.set_endpoints("shop/api", world.nodes()[:hosts])

    checks = await examine(world)

    assert checks[check].subjects == checks["upgrade"].subjects == ("shop/api",)
    assert checks["upgrade"].status is CheckStatus.NOT_CHECKED
    assert not any(each.inconclusive for each in checks.values())


@on_virtual_time
async def test_pods_that_nothing_replaces_are_said_to_lose_connections():
    world = prepared()
    patch_pods(world, {"metadata": {"ownerReferences": None}})

    assert "pods that nothing replaces (shop/web)" in (await examine(world))["upgrade"].summary


@pytest.mark.parametrize("state", [{"paused": True}, {"age": 900}], ids=["paused", "gone"])
@on_virtual_time
async def test_the_gate_of_a_daemon_that_is_not_at_work_protects_nothing(state):
    world = healthy()
    add_lease(world, **state)
    publish(world, lease.GATES)

    assert "no node gate (shop/web)" in (await examine(world))["upgrade"].summary
