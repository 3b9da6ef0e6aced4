"""The event loop's clock, and ticks that order events. Both work on virtual time."""

import asyncio
import itertools

_ticks = itertools.count(1)


def now() -> float:
    """Monotonic seconds."""
    return asyncio.get_running_loop().time()


def tick() -> int:
    """A number above all earlier ones. Unlike times, two ticks are never equal."""
    return next(_ticks)
