"""What `doctor` says of Services whose load balancers it may not read."""

from lbsync.core.finding import Severity
from tests.doctor.patient import examine, having
from tests.guard.mixed import TARGET_POOL_ROLE, mixed
from tests.support.virtual import on_virtual_time


@on_virtual_time
async def test_services_that_the_role_cannot_read_are_not_called_reachable():
    world = mixed()
    assert "services.reachable" in having(await examine(world), Severity.OK)

    world.compute.permissions = TARGET_POOL_ROLE

    assert "services.reachable" in having(await examine(world), Severity.DOUBT)


@on_virtual_time
async def test_a_service_whose_backend_service_is_gone_fails():
    world = mixed(["external-ig", "internal-neg"])
    del world.compute.backend_services[world.backends.services["shop/internal-neg"].name]

    checks = await examine(world)

    reachable = checks["services.reachable"]
    assert (reachable.severity, reachable.names) == (Severity.FAILED, ("shop/internal-neg",))
    assert checks["services.kinds"].severity is not Severity.OK
