"""Reads that several askers share, so that a hundred of them cost what one does."""

import asyncio
import math
from collections.abc import Awaitable, Callable, Collection, Hashable, Mapping
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from lbsync.util import clock

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")


@dataclass(frozen=True, slots=True)
class Read(Generic[V]):
    """What a read has found, and the tick at which it began."""

    value: V
    began: int


@dataclass(slots=True, eq=False)
class _Flight(Generic[K, V]):
    """One read of some keys: waiting for its turn, running, or finished."""

    keys: Collection[K]
    task: asyncio.Task[Mapping[K, V]] = field(init=False)
    askers: int = 0
    began: float = math.inf
    """The tick. One that has yet to begin is new enough for anyone."""
    began_at: float = -math.inf
    ended_at: float = math.inf

    def result(self, key: K) -> Read[V]:
        return Read(self.task.result()[key], int(self.began))


class SharedReads(Generic[K, V]):
    """For each key, one read runs and at most one waits. An error reaches those who wait, and is not kept."""

    def __init__(
        self,
        *,
        keep: float = math.inf,
        not_before: Callable[[float], float] = lambda _: -math.inf,
        outlive_askers: bool = False,
    ) -> None:
        """A finished read is forgotten after `keep` seconds.

        `not_before` says when a read may begin, given when the last of its keys did. With `outlive_askers`
        a read goes on when nobody waits for it any more, and the owner must call `close`.
        """
        self._keep = keep
        self._not_before = not_before
        self._outlive_askers = outlive_askers
        self._flights: dict[K, list[_Flight[K, V]]] = {}

    @property
    def busy(self) -> bool:
        return any(not flight.task.done() for flight in self._all())

    def latest(self, key: K) -> Read[V] | None:
        """The newest finished read, however old."""
        return next((it.result(key) for it in self._flights.get(key, ()) if it.task.done()), None)

    async def get(
        self, key: K, read: Callable[[], Awaitable[V]], *, after: int = 0, max_age: float = math.inf
    ) -> Read[V]:
        """A read that began after that tick, and ended within `max_age`. If need be, `read` makes one."""

        async def read_one(_: Collection[K]) -> Mapping[K, V]:
            return {key: await read()}

        return (await self.get_many([key], read_one, after=after, max_age=max_age))[key]

    async def get_many(
        self,
        keys: Collection[K],
        read: Callable[[Collection[K]], Awaitable[Mapping[K, V]]],
        *,
        after: int = 0,
        max_age: float = math.inf,
    ) -> dict[K, Read[V]]:
        """The same for several keys. `read` is called once, with those that no read will do for."""
        oldest = clock.now() - max_age
        chosen = {
            key: flight
            for key in keys
            for flight in reversed(self._flights.get(key, ()))
            if flight.began > after and flight.ended_at > oldest
        }
        if missing := [key for key in keys if key not in chosen]:
            chosen |= dict.fromkeys(missing, self._start(missing, read))
        flights = dict.fromkeys(chosen.values())
        for flight in flights:
            flight.askers += 1
        try:
            for flight in flights:
                await asyncio.shield(flight.task)
        finally:
            for flight in flights:
                flight.askers -= 1
                if not (flight.askers or self._outlive_askers) and flight.task.cancel():
                    self._forget(flight)
        return {key: flight.result(key) for key, flight in chosen.items()}

    async def close(self) -> None:
        running = [flight.task for flight in self._all()]
        self._flights.clear()
        for task in running:
            task.cancel()
        await asyncio.gather(*running, return_exceptions=True)

    def _all(self) -> Collection[_Flight[K, V]]:
        return dict.fromkeys(flight for flights in self._flights.values() for flight in flights)

    def _start(
        self, keys: Collection[K], read: Callable[[Collection[K]], Awaitable[Mapping[K, V]]]
    ) -> _Flight[K, V]:
        flight = _Flight[K, V](keys)
        earlier = list(dict.fromkeys(self._flights[key][-1] for key in keys if key in self._flights))

        async def run() -> Mapping[K, V]:
            try:
                if running := [each.task for each in earlier if not each.task.done()]:
                    await asyncio.wait(running)
                last = max((each.began_at for each in earlier), default=-math.inf)
                earlier.clear()  # Or each read would keep all before it alive.
                if (pause := self._not_before(last) - clock.now()) > 0:
                    await asyncio.sleep(pause)
                flight.began, flight.began_at = clock.tick(), clock.now()
                found = await read(keys)
            except BaseException:
                self._forget(flight)
                raise
            flight.ended_at = clock.now()
            for key in keys:
                del self._flights[key][: self._flights[key].index(flight)]
            if self._keep < math.inf:
                asyncio.get_running_loop().call_later(self._keep, self._forget, flight)
            return found

        flight.task = asyncio.create_task(run())
        for key in keys:
            self._flights.setdefault(key, []).append(flight)
        return flight

    def _forget(self, flight: _Flight[K, V]) -> None:
        for key in flight.keys:
            if others := [each for each in self._flights.get(key, ()) if each is not flight]:
                self._flights[key] = others
            else:
                self._flights.pop(key, None)
