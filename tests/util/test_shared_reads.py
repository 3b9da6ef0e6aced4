import asyncio
import itertools

import pytest

from lbsync.util import clock
from lbsync.util.shared_reads import SharedReads
from tests.support.virtual import on_virtual_time


def counting(seconds=1.0):
    """A read that finds how many have begun."""
    numbers = itertools.count(1)

    async def read():
        number = next(numbers)
        await asyncio.sleep(seconds)
        return number

    return read


@on_virtual_time
async def test_those_who_come_during_a_read_and_need_a_newer_one_share_the_next():
    reads, read = SharedReads(), counting()

    async def ask(at):
        await asyncio.sleep(at)
        return (await reads.get("key", read, after=clock.tick())).value

    assert await asyncio.gather(*map(ask, (0, 0.2, 0.4, 0.6, 1.5))) == [1, 2, 2, 2, 3]


@on_virtual_time
async def test_a_finished_read_serves_until_it_is_too_old():
    reads, read, found = SharedReads(), counting(), []
    for pause in (0, 9, 2):
        await asyncio.sleep(pause)
        found.append((await reads.get("key", read, max_age=10)).value)

    assert found == [1, 1, 2]


@on_virtual_time
async def test_only_the_keys_that_no_read_will_do_for_are_read():
    reads, asked = SharedReads(), []

    async def read(keys):
        asked.append("".join(keys))
        return {key: len(asked) for key in keys}

    await reads.get_many("ab", read)
    found = await reads.get_many("bcd", read)

    assert (asked, [each.value for each in found.values()]) == (["ab", "cd"], [1, 2, 2])


@on_virtual_time
async def test_an_error_is_not_kept():
    async def fail():
        raise LookupError

    reads = SharedReads()
    with pytest.raises(LookupError):
        await reads.get("key", fail)
    assert (await reads.get("key", counting())).value == 1


@pytest.mark.parametrize(("outlive", "value"), [(False, 2), (True, 1)])
@on_virtual_time
async def test_a_read_ends_with_its_last_asker_unless_it_is_to_outlive_them(outlive, value):
    reads, read = SharedReads(outlive_askers=outlive), counting(5)
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(reads.get("key", read), 1)

    assert (await reads.get("key", read)).value == value


@on_virtual_time
async def test_an_asker_who_gives_up_takes_nothing_from_the_others():
    reads, read = SharedReads(), counting(5)
    first = asyncio.create_task(asyncio.wait_for(reads.get("key", read), 1))
    await asyncio.sleep(0.5)

    assert (await reads.get("key", read)).value == 1
    assert isinstance(first.exception(), TimeoutError)
