"""`doctor` checks the quotas that a new LoadBalancer Service would run into."""

import pytest

from lbsync.core.finding import Severity
from tests.doctor.patient import examine, having, healthy
from tests.support.virtual import on_virtual_time

CHECKS = {
    "TARGET_POOLS": "quota.target-pools",
    "HEALTH_CHECKS": "quota.health-checks",
    "EXTERNAL_NETWORK_LB_FORWARDING_RULES": "quota.forwarding-rules",
    "IN_USE_ADDRESSES": "quota.addresses",
}


@pytest.mark.parametrize(
    ("limit", "severity"), [(7, Severity.OK), (6, Severity.WARNING), (5, Severity.FAILED)]
)
@pytest.mark.parametrize("metric", CHECKS)
@on_virtual_time
async def test_each_local_service_takes_one_of_each_quota(metric, limit, severity):
    world = healthy()
    world.add_services(4)
    world.compute.quotas[metric] = limit

    check = (await examine(world))[CHECKS[metric]]

    assert check.severity is severity
    assert check.message.startswith(f"5 of {limit} ")


@on_virtual_time
async def test_the_projects_quota_of_forwarding_rules_does_not_bind_passthrough_load_balancers():
    world = healthy()
    world.compute.quotas["FORWARDING_RULES"] = 0

    troubled = having(await examine(world), Severity.WARNING, Severity.FAILED)

    assert not any(name.startswith("quota") for name in troubled)


@on_virtual_time
async def test_one_check_reports_the_regions_quota_of_forwarding_rules():
    world = healthy()
    world.compute.quotas["EXTERNAL_NETWORK_LB_FORWARDING_RULES"] = 1

    failed = having(await examine(world), Severity.FAILED)

    assert failed == {"quota.forwarding-rules"}


@on_virtual_time
async def test_the_quotas_of_backend_services_are_checked_where_they_are_in_use():
    world = healthy()
    world.add_service("shop/db", kind="internal-neg", policy="Cluster")
    world.compute.quotas["NETWORK_ENDPOINT_GROUPS"] = 3

    checks = await examine(world)

    assert checks["quota.negs"].severity is Severity.FAILED
    assert checks["quota.internal-backend-services"].message.startswith("1 of 5,000 ")
    assert "quota.external-backend-services" not in checks
