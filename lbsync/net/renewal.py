"""A credential that is renewed in the background, so that no call waits while the old one is still good."""

import asyncio
import contextlib
import math
import time
from collections.abc import Awaitable, Callable
from typing import Generic, TypeVar

import structlog

from lbsync.core.problem import Problem

log = structlog.get_logger()

T = TypeVar("T")

_AHEAD = 120.0
_AFTER_FAILURE = 10.0
_SHORTEST = 1.0


class Renewer(Generic[T]):
    """Holds and renews a credential. Callers share one renewal, which goes on if they time out."""

    def __init__(
        self, source: str, fetch: Callable[[], Awaitable[tuple[T, float]]], *, every: float = math.inf
    ) -> None:
        """`fetch` returns the credential and its expiry, as Unix time. `source` names it in the log."""
        self._source = source
        self._fetch = fetch
        self._every = every
        self._held: T | None = None
        self._expires = self._renew_at = 0.0
        self._renewal: asyncio.Task[T] | None = None
        self._warned = False

    async def get(self) -> T:
        now = time.time()
        if self._renewal is None or (self._renewal.done() and now >= min(self._renew_at, self._expires)):
            self._renewal, self._warned = asyncio.create_task(self._renew()), False
            # Its failure goes to those who wait, and there may be none.
            self._renewal.add_done_callback(lambda task: task.cancelled() or task.exception())
        if self._held is not None and now < self._expires:
            return self._held
        try:
            return await asyncio.shield(self._renewal)
        except asyncio.CancelledError:
            # The caller knows only that its call took too long, and would blame the server.
            if self._held is not None and not self._warned:
                self._warned = True
                log.warning("Calls are held up, waiting for a new credential", source=self._source)
            raise

    def refused(self, credential: T) -> None:
        """Marks the credential as expired, because the server did not accept it."""
        if credential is self._held:
            self._expires = 0.0

    async def aclose(self) -> None:
        if self._renewal and self._renewal.cancel():
            with contextlib.suppress(asyncio.CancelledError, Problem):
                await self._renewal

    async def _renew(self) -> T:
        began = time.time()
        try:
            credential, expires = await self._fetch()
        except Problem as problem:
            self._renew_at = time.time() + _AFTER_FAILURE
            if time.time() < self._expires:
                log.warning("Cannot renew a credential; the old one still holds", error=problem.cause)
            raise
        now = time.time()
        spare = expires - now - (now - began)
        # A source may hand out its cached token almost to the end: ask ever sooner, but not for each call.
        self._renew_at = now + min(self._every, max(spare - _AHEAD, spare / 3, _SHORTEST))
        self._held, self._expires = credential, max(expires, now + _SHORTEST)
        return credential
