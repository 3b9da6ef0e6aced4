import asyncio
import signal

from lbsync.cli.running import stoppable


async def test_time_spent_suspended_does_not_count_against_the_timeout():
    async with stoppable(0.2) as stop:
        with stop.suspended():
            await asyncio.sleep(0.3)
        await asyncio.sleep(0)
        stopped_at_once = bool(stop)
        await asyncio.Event().wait()

    assert (stopped_at_once, stop.timed_out) == (False, True)


async def test_a_signal_ends_a_block_quietly_even_as_it_reaches_a_prompt():
    asked = False
    async with stoppable(None) as stop:
        signal.raise_signal(signal.SIGTERM)
        while not stop:
            await asyncio.sleep(0)
        with stop.suspended():
            asked = True

    assert (asked, stop.interrupted, stop.timed_out) == (False, True, False)
