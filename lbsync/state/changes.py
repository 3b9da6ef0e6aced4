"""One subscriber's queue of changed target pools. Repeated events merge into one entry."""

import asyncio
from collections.abc import Iterable

from lbsync.util import tasks


class Changes:
    """The names of the target pools to look at again, each at most once."""

    def __init__(self) -> None:
        self._names: dict[str, None] | None = None
        self._wake = asyncio.Event()
        self._wake.set()

    @property
    def pending(self) -> bool:
        return self._wake.is_set()

    def add(self, target_pools: Iterable[str]) -> None:
        if self._names is not None:
            self._names |= dict.fromkeys(target_pools)
        self._wake.set()

    def add_all(self) -> None:
        self._names = None
        self._wake.set()

    async def next(self, timeout: float | None = None) -> list[str] | None:
        """The target pools whose plan may have changed; None when any may have. Empty after `timeout`."""
        await tasks.wait_event(self._wake, timeout)
        names, self._names = self._names, {}
        return None if names is None else list(names)
