"""A polling loop with jitter."""

import asyncio
import random
from collections.abc import Awaitable, Callable
from typing import NoReturn

import structlog

from lbsync.core.problem import Problem

log = structlog.get_logger()


async def poll(refresh: Callable[[], Awaitable[None]], interval: float, *, on_failure: str) -> NoReturn:
    """Refreshes at least every `interval` seconds. A failure is logged once, until its cause changes."""
    last_cause = ""
    while True:
        await asyncio.sleep(interval * random.uniform(0.5, 1))
        try:
            await refresh()
            last_cause = ""
        except Problem as problem:
            if problem.cause != last_cause:
                log.warning(on_failure, error=problem.cause, remedy=problem.remedy)
            last_cause = problem.cause
