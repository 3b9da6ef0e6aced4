"""Open connections to Compute go silent, while new ones work."""

import asyncio

import pytest

from lbsync.gce import silence
from lbsync_fakes.served import served
from lbsync_fakes.virtual import run
from tests.daemon.replicas import in_sync, process, small_world
from tests.support.relay import relayed

WARNING = "A connection to Compute went silent"


async def rescue_through_silence(tmp_path, call):
    world, nodes, keys = small_world(services=12, latency=0.1)
    tmp_path.mkdir()
    async with (
        served(world, tmp_path) as env,
        relayed(env["LBSYNC_COMPUTE_ENDPOINT"]) as relay,
        process("--compute-endpoint", relay.url, env=env) as daemon,
    ):
        await daemon.says("Writing")
        world.delete_node(nodes[0])  # This wave leaves many connections open.
        await daemon.says("Removed members", times=len(keys))
        assert not daemon.said(WARNING)

        relay.silence_at = call
        world.delete_node(nodes[1])
        await daemon.says("Removed members", times=2 * len(keys))

        assert in_sync(world)
        assert 1 <= relay.lost <= len(keys) + 2, "no retry goes to another dead connection"
        assert [line["severity"] for line in daemon.said(WARNING)] == ["WARNING"]
        assert not daemon.said("Cannot update")


@pytest.mark.slow
async def test_the_daemon_repairs_and_warns_whether_a_read_a_mutation_or_a_wait_meets_the_silence(tmp_path):
    calls = {"read": b"/instances", "mutation": b"/removeInstance", "wait": b"/wait"}
    await asyncio.gather(*(rescue_through_silence(tmp_path / name, call) for name, call in calls.items()))


def test_a_compute_that_is_only_slow_gets_the_long_limit_for_as_long_as_it_is(logs):
    async def limits():
        timeouts = silence.CallTimeouts()
        seen = [timeouts.for_call()]
        timeouts.call_unanswered(silence.PROMPT)
        for answered_in in (15, 15, 1, 1):
            seen.append(timeouts.for_call())
            timeouts.call_answered(answered_in)
            await asyncio.sleep(45)
        return seen

    assert run(limits()) == [10, 60, 60, 60, 10]
    assert len(logs) == 1


async def test_a_long_operation_costs_few_waits_and_no_warning(logs):
    timeouts, limits = silence.CallTimeouts(), []
    for _ in range(3):
        limits.append(timeouts.for_wait("operation"))
        assert timeouts.wait_unanswered("operation")
    timeouts.wait_answered("operation", 30)

    assert (limits, logs, timeouts.for_wait("operation")) == ([20, 40, 80], [], 20)


async def test_waits_that_are_never_answered_end_as_an_outage(logs):
    timeouts = silence.CallTimeouts()

    assert [timeouts.wait_unanswered("operation") for _ in range(4)] == [True, True, True, False]
    assert [line["log_level"] for line in logs] == ["warning"]
