"""Whether a seeming orphan still serves. Its Service may only be hidden from this account."""

import asyncio
import contextlib
from collections.abc import Mapping, Sequence

from lbsync.core.model import VmRef
from lbsync.core.plan import Priority
from lbsync.core.problem import Problem
from lbsync.gce import errors
from lbsync.gce.budget import Waiter
from lbsync.gce.compute import Compute
from lbsync.util import tasks

# A few target pools at a time, so that when the time runs out most have been asked in full or not at all.
_TARGET_POOLS_AT_ONCE = 4
_MEMBERS_AT_ONCE = 16

_TOO_MANY = Problem(
    "It takes one read for each member, and the time ran out.", "Raise --timeout or --reads-per-minute."
)


async def serving(
    compute: Compute, members: Mapping[str, Sequence[VmRef]], seconds: float | None
) -> dict[str, bool | Problem]:
    """By target pool, whether any of these members passes its health check, or why that is not known."""
    answers: dict[str, bool | Problem] = dict.fromkeys(members, _TOO_MANY)
    waiting = iter(members)

    async def work() -> None:
        for name in waiting:
            answers[name] = await _any_passes(compute, name, members[name])

    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await tasks.gather(*(work() for _ in range(_TARGET_POOLS_AT_ONCE)))
    return answers


async def _any_passes(compute: Compute, target_pool: str, members: Sequence[VmRef]) -> bool | Problem:
    """Asks until a member passes. A sample is not enough: a Service's only pod may be on any member."""
    for start in range(0, len(members), _MEMBERS_AT_ONCE):
        asked = members[start : start + _MEMBERS_AT_ONCE]
        answers = await tasks.gather(*(_passes(compute, target_pool, vm) for vm in asked))
        if True in answers:
            return True
        if problems := [answer for answer in answers if isinstance(answer, Problem)]:
            return problems[0]
    return False


async def _passes(compute: Compute, target_pool: str, vm: VmRef) -> bool | Problem:
    try:
        passes = await compute.health(target_pool, vm, Waiter(Priority.BACKGROUND))
    except errors.ComputeError as error:
        return error
    return Problem(f"Compute gives no health for {vm.name}.", "Try again.") if passes is None else passes
