from lbsync.core.model import Location, VmRef
from lbsync.core.plan import Priority, Verb
from lbsync.gce import errors
from lbsync.gce.budget import Waiter
from lbsync.gce.compute import Compute
from lbsync.gce.transport import MemberChange
from lbsync.gce.writer import Done, Failed, Unknown, Withdrawn, Writer
from tests.support.transports import clients_for
from tests.support.virtual import on_virtual_time, our_writes
from tests.sync.worlds import small

REMOVE = "targetPools.removeInstance"


async def remove_c(world, service, confirm=lambda: None):
    compute = Compute(clients_for(world).gce, Location(world.compute.project, world.compute.region))
    members = frozenset(VmRef(*vm) for vm in world.vms("c"))

    async def choose():
        name = world.target_pool(service)
        return MemberChange(compute.location, name, Verb.REMOVE, members, confirm=confirm)

    return await Writer(compute, Waiter(Priority.REMOVE)).write(choose)


@on_virtual_time
async def test_a_write_is_done_once_its_operation_has_succeeded():
    world, service = small()
    world.compute.faults.fail(REMOVE, 503)

    assert await remove_c(world, service) == Done()
    assert world.members(service) == set("ab")


@on_virtual_time
async def test_a_refused_write_and_a_failed_operation_have_both_failed():
    world, service = small()
    world.compute.faults.fail(REMOVE, 400)
    world.compute.faults.fail_operation()

    outcomes = [await remove_c(world, service) for _ in range(2)]

    assert [(type(it), type(it.error)) for it in outcomes] == [
        (Failed, errors.Rejected),
        (Failed, errors.OperationFailed),
    ]


@on_virtual_time
async def test_a_refusal_after_an_attempt_without_an_answer_leaves_the_outcome_unknown():
    world, service = small()
    world.compute.faults.fail(REMOVE, 503)
    world.compute.faults.fail(REMOVE, 400)

    outcome = await remove_c(world, service)

    assert (type(outcome), type(outcome.error), outcome.operation) == (Unknown, errors.Rejected, None)


@on_virtual_time
async def test_a_failed_wait_leaves_the_outcome_unknown_and_names_the_operation():
    world, service = small()
    world.compute.faults.fail("regionOperations.wait", times=None)

    outcome = await remove_c(world, service)

    assert isinstance(outcome, Unknown)
    assert outcome.operation.target_pool == world.target_pool(service)


@on_virtual_time
async def test_a_write_withdrawn_before_it_is_sent_changes_nothing():
    world, service = small()

    def withdraw():
        raise Withdrawn

    assert isinstance(await remove_c(world, service, withdraw), Withdrawn)
    assert our_writes(world) == []


@on_virtual_time
async def test_a_write_withdrawn_after_a_lost_reply_has_an_unknown_outcome():
    world, service = small()
    world.compute.faults.lost_reply_rate = 1

    def withdraw_once_sent():
        if our_writes(world):
            raise Withdrawn

    assert await remove_c(world, service, withdraw_once_sent) == Unknown()
