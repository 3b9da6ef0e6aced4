"""Request bodies, bounded in size, in time, and in the memory that all of them hold together."""

import asyncio
import contextlib
from collections.abc import AsyncIterator

from aiohttp import web

from lbsync.core.problem import Problem

# The API server takes objects of up to 3 MiB, and an update carries two.
MAX_BYTES = 8 * 2**20
MAX_HELD = 4 * MAX_BYTES
# A usual review is a few kilobytes. One this small is read however many large ones are held.
_SMALL = 128 * 2**10


class BodyRefused(Problem):
    """A body that was refused before its end, with the HTTP status to answer."""

    def __init__(self, status: int, cause: str) -> None:
        super().__init__(cause)
        self.status = status


class Bodies:
    """Reads request bodies, and counts the bytes that they hold together."""

    def __init__(self, timeout: float) -> None:
        self._timeout = timeout
        self._held = 0

    @contextlib.asynccontextmanager
    async def read(self, http: web.Request) -> AsyncIterator[bytearray]:
        """Reads the body, or raises BodyRefused. Its bytes count towards the limit until the block ends."""
        body = bytearray()
        try:
            await self._fill(body, http)
            yield body
        finally:
            self._held -= len(body)

    async def _fill(self, body: bytearray, http: web.Request) -> None:
        self._admit(http.content_length or 0)
        try:
            async with asyncio.timeout(self._timeout):
                async for chunk in http.content.iter_any():
                    body.extend(chunk)
                    self._held += len(chunk)
                    self._admit(len(body))
        except TimeoutError:
            raise BodyRefused(408, "The body did not arrive in time.") from None
        except (OSError, web.RequestPayloadError):
            raise BodyRefused(400, "The body is cut off.") from None

    def _admit(self, size: int) -> None:
        if size > MAX_BYTES:
            raise BodyRefused(413, f"The body is larger than {MAX_BYTES // 2**20} MiB.")
        if size > _SMALL and self._held > MAX_HELD:
            raise BodyRefused(503, "Too many large bodies are under way. Try again.")
