"""aiohttp sessions that take lbsync's proxy and trust, and can be replaced while calls are under way."""

import contextlib
import ssl
from collections import Counter
from collections.abc import AsyncIterator, Callable
from typing import Any, Generic, Protocol, TypeVar

import aiohttp
import aiohttp_socks

from lbsync.net.proxy import Proxy

FAILURES = (
    aiohttp.ClientError,
    aiohttp_socks.ProxyConnectionError,
    aiohttp_socks.ProxyError,
    aiohttp_socks.ProxyTimeoutError,
)
"""What such a session raises when no answer came."""


def new_session(
    tls: ssl.SSLContext, proxy: Proxy | None, *, limit: int, **more: Any
) -> aiohttp.ClientSession:
    """A session that ignores the environment and `.netrc`. `limit` bounds its connections, unless 0."""
    if proxy and proxy.socks:
        url = proxy.url
        connector = aiohttp_socks.ProxyConnector(
            url.host or "", url.port or 0, username=url.user, password=url.password, ssl=tls, limit=limit
        )
        return aiohttp.ClientSession(connector=connector, **more)
    direct = aiohttp.TCPConnector(ssl=tls, limit=limit)
    return aiohttp.ClientSession(connector=direct, proxy=proxy.url if proxy else None, **more)


class _Closable(Protocol):
    """A session, or a client that owns one."""

    async def close(self) -> None: ...


S = TypeVar("S", bound=_Closable)


class Sessions(Generic[S]):
    """Hands out one session until it is retired. A retired one is closed after its last call."""

    def __init__(self, new: Callable[[], S]) -> None:
        self._new = new
        self._current: S | None = None
        self._calls: Counter[S] = Counter()

    @contextlib.asynccontextmanager
    async def use(self) -> AsyncIterator[S]:
        session = self._current = self._current or self._new()
        self._calls[session] += 1
        try:
            yield session
        finally:
            self._calls[session] -= 1
            await self._close_retired()

    def retire(self) -> None:
        """Later calls open new connections."""
        self._current = None

    async def aclose(self) -> None:
        self.retire()
        await self._close_retired()

    async def _close_retired(self) -> None:
        while idle := next((s for s, n in self._calls.items() if not n and s is not self._current), None):
            del self._calls[idle]
            await idle.close()
