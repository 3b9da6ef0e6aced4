"""`status`, `explain` and `doctor` show every LoadBalancer Service with its kind and its state."""

import pytest

from lbsync.core.finding import Severity
from tests.doctor.patient import examine, having
from tests.guard.mixed import TARGET_POOL_ROLE, methods, mixed
from tests.support.inprocess import run_against
from tests.support.virtual import on_virtual_time


@pytest.fixture
def run(tmp_path):
    return lambda world, line: run_against(world, tmp_path, *line.split())


def states(result):
    return {
        it["service"]: (it["loadBalancerKind"], it["internal"], it["state"]) for it in result.json["services"]
    }


def test_status_shows_each_services_kind_and_state(run):
    world = mixed()
    world.add_service("shop/web")
    world.add_service("shop/asleep", kind="internal-neg")
    world.add_service("shop/metal", target_pool=False, load_balancer_class="example.com/metal")

    document, text = run(world, "status -o json"), run(world, "status")

    assert (document.code, document.json["problems"], document.json["foreignTargetPools"]) == (0, [], 0)
    assert states(document) == {
        "shop/asleep": ("neg", True, "idle"),
        "shop/external-ig": ("instance-group", False, "reachable"),
        "shop/external-neg": ("neg", False, "reachable"),
        "shop/internal-neg": ("neg", True, "reachable"),
        "shop/legacy-internal": ("instance-group", True, "reachable"),
        "shop/metal": (None, None, "unknown"),
        "shop/web": ("target-pool", False, "idle"),
    }
    assert "reachable internal instance-group shop/legacy-internal" in " ".join(text.out.split())
    assert [it["backendServices"] for it in document.json["nodePools"]] == [4, 4]


def test_an_outage_on_a_backend_service_fails_status_and_is_not_sent_to_repair(run):
    world = mixed(["external-ig", "internal-neg"])
    world.add_node("new", "green")
    world.set_endpoints("shop/external-ig", ready=["new"])
    for key in world.compute.groups.by_key:
        if key.is_neg:
            world.compute.groups.set_members(key, ())

    result = run(world, "status -o json")

    assert result.code == 3
    down, unreachable = result.json["problems"]
    assert "No living member in 1 internal NEG load balancer (shop/internal-neg)" in down["message"]
    assert (unreachable["names"], "cordon and uncordon" in unreachable["remedy"]) == (
        ["shop/external-ig"],
        True,
    )
    assert "lbsync repair" not in down["remedy"] + unreachable["remedy"]


@pytest.mark.parametrize("method", ["regionBackendServices.list", "instanceGroups.listInstances"])
@pytest.mark.parametrize("status", [403, 400])
def test_status_cannot_tell_after_any_failed_read(method, status, run):
    world = mixed(["external-ig"])
    world.compute.faults.fail(method, status, times=None)

    result = run(world, "status -o json")

    assert (result.code, states(result)["shop/external-ig"][2]) == (1, "unknown")
    assert [problem["names"] for problem in result.json["problems"]] == [["shop/external-ig"]]


def test_a_service_whose_backend_service_is_gone_is_down(run):
    world = mixed(["external-ig", "internal-neg"])
    del world.compute.backend_services[world.backends.services["shop/internal-neg"].name]

    result = run(world, "status -o json")

    assert (result.code, states(result)["shop/internal-neg"][2]) == (3, "down")
    assert [(it["code"], it["names"]) for it in result.json["problems"]] == [
        ("no_backend_service", ["shop/internal-neg"])
    ]


@pytest.mark.parametrize("method", ["regionBackendServices.list", "instanceGroups.listInstances"])
@pytest.mark.parametrize("subject", ["node", "service"])
def test_explain_cannot_tell_after_a_failed_read(method, subject, run):
    world = mixed(["external-ig"])
    world.compute.faults.fail(method, 403, times=None)

    result = run(
        world, f"explain {subject} {world.nodes()[0] if subject == 'node' else 'external-ig'} -o json"
    )

    assert (result.code, len(result.json["problems"])) == (1, 1)


def test_explain_service_reads_only_its_own_groups(run):
    world = mixed()

    result = run(world, "explain service shop/internal-neg")

    text = " ".join(result.out.split())
    assert "Kind: internal NEG load balancer State: reachable" in text
    assert "6 members in 3 groups, draining for 30s" in text
    assert methods(world).count("networkEndpointGroups.listNetworkEndpoints") == 3
    assert "instanceGroups.listInstances" not in methods(world)


def test_explain_node_names_the_backend_services_that_list_it(run):
    world = mixed()
    node = world.nodes()[0]
    world.set_endpoints("shop/external-neg", ready=world.nodes()[1:])
    world.backends.settle()

    result = run(world, f"explain node {node} -o json")

    services = {each["service"] for each in result.json["backendServices"]}
    assert services == {"shop/external-ig", "shop/internal-neg", "shop/legacy-internal"}


@on_virtual_time
async def test_doctor_lists_each_service_and_finds_one_whose_backend_service_is_gone():
    world = mixed(["external-ig", "internal-neg"])
    del world.compute.backend_services[world.backends.services["shop/internal-neg"].name]

    checks = await examine(world)

    assert checks["services.kinds"].names == (
        "shop/external-ig: external instance-group load balancer, reachable",
        "shop/internal-neg: none found, down",
    )
    assert checks["services.reachable"].severity is Severity.FAILED
    assert checks["services.reachable"].names == ("shop/internal-neg",)


@on_virtual_time
async def test_a_role_for_target_pools_alone_fails_doctor():
    world = mixed()
    world.compute.permissions = TARGET_POOL_ROLE

    checks = await examine(world, read_only=True)

    assert having(checks, Severity.FAILED) == {"iam.reader"}
    assert "compute.networkEndpointGroups.get" in checks["iam.reader"].commands[0]
    assert checks["services.backend-services"].severity is not Severity.OK
