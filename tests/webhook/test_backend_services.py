"""The webhook sees the load balancers on backend services, however long they take to read."""

import asyncio

import pytest

from lbsync.core.model import EXCLUDE_LABEL
from lbsync.kube.objects import marks
from lbsync.webhook.reads import KEPT_FOR_RETRY
from lbsync.webhook.review import AdmissionDecision
from tests.guard.mixed import TARGET_POOL_ROLE, excluded, many_negs, methods, mixed
from tests.support.virtual import on_virtual_time
from tests.webhook.asking import admitting, ask
from tests.webhook.kinds import CONNECTOR

NEG_READ = "networkEndpointGroups.listNetworkEndpoints"
# Twelve Services then take a second minute of the budget.
SMALL_BUDGET = {"reads_per_minute": 40}


def deletion(world, node_pool="blue"):
    return CONNECTOR.review(CONNECTOR.make(world, node_pool))


@pytest.mark.parametrize("remote", [False, True])
@on_virtual_time
async def test_a_node_pool_is_refused_until_every_kind_has_let_it_go(remote):
    world = mixed()

    refused = await ask(world, deletion(world), remote=remote)
    allowed = await ask(excluded(world), deletion(world), remote=remote)

    assert (refused.decision, allowed.decision) == (AdmissionDecision.REFUSED, AdmissionDecision.ALLOWED)
    assert "1 internal NEG load balancer" in refused.reason


@pytest.mark.parametrize("remote", [False, True])
@on_virtual_time
async def test_a_role_that_may_not_read_backend_services_admits_nothing(remote):
    world = mixed()
    world.compute.permissions = TARGET_POOL_ROLE

    answer = await ask(world, deletion(world), remote=remote)

    assert not answer.allowed
    assert "compute.regionBackendServices.list" in answer.reason


@pytest.mark.parametrize(
    ("clear", "decision"), [(False, AdmissionDecision.REFUSED), (True, AdmissionDecision.ALLOWED)]
)
@on_virtual_time
async def test_requests_at_once_for_236_services_are_answered_from_one_read(clear, decision):
    world = excluded(many_negs()) if clear else many_negs()
    world.compute.faults.delay, body = 0.2, deletion(world)

    async with admitting(world) as decide:
        answers = await asyncio.gather(*(decide(body) for _ in range(3)))

    assert {answer.decision for answer in answers} == {decision}
    assert methods(world).count(NEG_READ) == 708


@on_virtual_time
async def test_retries_of_a_refusal_do_not_read_the_groups_faster_than_the_budget_allows():
    world = many_negs(100)

    async with admitting(world) as decide:
        for _ in range(5):
            assert (await decide(deletion(world))).decision is AdmissionDecision.REFUSED
            await asyncio.sleep(3)
        assert methods(world).count(NEG_READ) == 300
        await asyncio.sleep(15)
        assert (await decide(deletion(excluded(world)))).allowed


@pytest.mark.parametrize(
    ("clear", "decision"), [(False, AdmissionDecision.REFUSED), (True, AdmissionDecision.ALLOWED)]
)
@on_virtual_time
async def test_a_read_that_outlasts_the_request_goes_on_and_answers_the_retry(clear, decision):
    world = excluded(many_negs(12)) if clear else many_negs(12)

    async with admitting(world, budget=SMALL_BUDGET) as decide:
        early = [await decide(deletion(world)) for _ in range(2)]
        await asyncio.sleep(90)
        late = await decide(deletion(world))

    assert all(not each.allowed and "still checking" in each.reason for each in early)
    assert late.decision is decision
    assert methods(world).count(NEG_READ) == 36


@pytest.mark.parametrize("wait", [0, KEPT_FOR_RETRY])
@on_virtual_time
async def test_a_kept_clear_admits_neither_a_request_after_the_retry_nor_a_late_one(wait):
    world = excluded(many_negs(12))

    async with admitting(world, budget=SMALL_BUDGET) as decide:
        await decide(deletion(world))
        await asyncio.sleep(90 + wait)
        assert wait or (await decide(deletion(world))).allowed
        key = next(iter(world.compute.groups.by_key))
        world.compute.groups.set_members(key, [vm for vm in world.compute.vms if vm[0] == key.zone])

        assert not (await decide(deletion(world))).allowed


def undrained(world, node_pool="blue"):
    for node in world.nodes(node_pool):
        world.label(node, EXCLUDE_LABEL, None)
    world.backends.settle()
    return world


def local_negs_on_green(services):
    world = mixed(())
    for number in range(services):
        world.set_endpoints(f"shop/s{number}", ready=world.nodes("green"))
        world.add_service(f"shop/s{number}", kind="internal-neg", policy="Local")
    return world


@pytest.mark.parametrize("remote", [False, True])
@on_virtual_time
async def test_a_kept_read_does_not_admit_a_node_pool_that_was_undrained_since(remote):
    world = excluded(many_negs(14))

    async with admitting(world, budget=SMALL_BUDGET, remote=remote) as decide:
        assert "still checking" in (await decide(deletion(world))).reason
        await asyncio.sleep(70)
        excluded(undrained(world), "green")
        await asyncio.sleep(45)

        assert not (await decide(deletion(world))).allowed


@on_virtual_time
async def test_a_kept_read_does_not_admit_nodes_that_were_seen_without_their_label_in_between():
    world = excluded(many_negs(12))

    async with admitting(world, budget=SMALL_BUDGET) as decide:
        await decide(deletion(world))
        await asyncio.sleep(70)
        await decide(deletion(undrained(world)))
        for node in world.nodes("blue"):  # Google's controller has yet to follow.
            world.label(node, EXCLUDE_LABEL, "lbsync")
        await asyncio.sleep(5)

        assert not (await decide(deletion(world))).allowed


@on_virtual_time
async def test_a_retry_reads_instance_groups_again_even_for_excluded_nodes():
    world = many_negs(12)
    world.add_service("shop/groups", kind="external-ig")

    async with admitting(excluded(world), budget=SMALL_BUDGET) as decide:
        await decide(deletion(world))
        await asyncio.sleep(90)
        key = next(key for key in world.compute.groups.by_key if key.name.startswith("k8s-ig--"))
        world.compute.groups.set_members(key, [vm for vm in world.compute.vms if vm[0] == key.zone])

        assert (await decide(deletion(world))).decision is AdmissionDecision.REFUSED


@pytest.mark.parametrize("drain_on_delete", [False, True])
@on_virtual_time
async def test_nodes_that_may_have_gained_an_endpoint_since_the_read_need_a_drain(drain_on_delete):
    world = local_negs_on_green(14)

    async with admitting(world, budget=SMALL_BUDGET, drain_on_delete=drain_on_delete) as decide:
        await decide(deletion(world))
        await asyncio.sleep(70)
        world.set_endpoints("shop/s0", ready=world.nodes("blue"))
        world.backends.settle()
        answer = await decide(deletion(world))

    assert not answer.allowed
    assert ("daemon is draining" if drain_on_delete else "Run `lbsync drain blue`") in answer.reason
    node = world.cluster.get("nodes", world.nodes("blue")[0])
    assert (marks.DRAIN in (node["metadata"].get("annotations") or {})) is drain_on_delete


@pytest.mark.parametrize("remote", [False, True])
@on_virtual_time
async def test_retries_for_nodes_that_are_not_excluded_let_the_budget_recover_for_a_new_read(remote):
    world = local_negs_on_green(40)

    async with admitting(world, budget={"reads_per_minute": 200}, remote=remote) as decide:
        assert (await decide(deletion(world, "green"))).decision is AdmissionDecision.REFUSED
        answers = []
        while len(answers) < 12 and not any(answers):
            await asyncio.sleep(15)
            answers.append((await decide(deletion(world))).allowed)

    assert (answers[0], answers[-1]) == (False, True)


@on_virtual_time
async def test_a_retry_reads_only_the_groups_of_services_that_are_new():
    world = excluded(many_negs(24))

    async with admitting(world, budget={"reads_per_minute": 75}) as decide:
        assert "still checking" in (await decide(deletion(world))).reason
        world.add_service("shop/new", kind="internal-neg", policy="Cluster")
        world.backends.settle()
        await asyncio.sleep(70)

        assert (await decide(deletion(world))).allowed
    assert methods(world).count(NEG_READ) == 25 * 3


@on_virtual_time
async def test_a_request_whose_groups_left_no_budget_for_the_rest_is_answered_at_its_retry():
    world = excluded(many_negs(12))
    await ask(world, deletion(world))
    one_check = len(world.compute.calls)
    world.compute.calls.clear()
    world.compute.faults.delay = 1

    async with admitting(world, budget={"reads_per_minute": one_check + 3}) as decide:
        first = asyncio.create_task(decide(deletion(world)))
        await asyncio.sleep(0.1)  # Too late to be admitted by that request's read of the cluster.
        assert (await decide(deletion(world))).decision is AdmissionDecision.UNKNOWN
        assert (await first).allowed
        await asyncio.sleep(70)

        assert (await decide(deletion(world))).allowed
    assert methods(world).count(NEG_READ) == 36


@on_virtual_time
async def test_target_pools_refuse_without_waiting_for_the_rest():
    world = many_negs(12)
    world.add_service("shop/old")

    answer = await ask(world, deletion(world), budget=SMALL_BUDGET)

    assert answer.decision is AdmissionDecision.REFUSED
    assert "1 target pool (shop/old). lbsync is still checking" in answer.reason
