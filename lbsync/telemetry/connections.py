"""Accepting HTTP connections up to a limit, so that no number of clients uses up memory or open files."""

import asyncio
import contextlib
import socket
import ssl
from collections.abc import AsyncIterator, Callable, Iterator
from typing import NoReturn

import structlog
from aiohttp import web
from aiohttp.http import HttpProcessingError

from lbsync.core.problem import Problem
from lbsync.util import clock, tasks

log = structlog.get_logger()

# At the limit, a connection has this long to send its request before it may be closed for a newer one.
GRACE = 0.5
_BACKLOG = 4096


class ConnectionLimit:
    """The open connections of one server. At the limit, the oldest idle one makes way for the next.

    Until one can, newcomers wait in the kernel's queue, where they cost this process nothing.
    """

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._accepted_at: dict[socket.socket, float] = {}
        self._busy: list[int] = []

    @contextlib.contextmanager
    def busy(self, request: web.Request) -> Iterator[None]:
        """Keeps this request's connection open while it is being answered."""
        connection = request.get_extra_info("socket")
        descriptor = connection.fileno() if connection else -1
        self._busy.append(descriptor)
        try:
            yield
        finally:
            self._busy.remove(descriptor)

    async def add(self, connection: socket.socket) -> None:
        # A transport tells nobody when it closes its socket, so there is no event to wait for.
        while len(self._accepted_at) >= self._limit and not self._make_room():  # noqa: ASYNC110
            await asyncio.sleep(0.02)
        self._accepted_at[connection] = clock.now()

    def _make_room(self) -> bool:
        self._accepted_at = {each: at for each, at in self._accepted_at.items() if each.fileno() >= 0}
        if len(self._accepted_at) < self._limit:
            return True
        busy = set(self._busy)
        oldest = next((each for each in self._accepted_at if each.fileno() not in busy), None)
        if oldest is None or clock.now() - self._accepted_at[oldest] < GRACE:
            return False
        log.warning("Too many connections are open, so idle ones are being closed", limit=self._limit)
        del self._accepted_at[oldest]
        # Its transport owns the socket, and closes it on seeing this.
        with contextlib.suppress(OSError):
            oldest.shutdown(socket.SHUT_RDWR)
        return True


class ServerLog:
    """A logger for aiohttp, which would print a traceback for each request that is not HTTP."""

    def exception(self, message: str, *_: object, exc_info: object = None, **__: object) -> None:
        if isinstance(exc_info, Exception) and not isinstance(exc_info, HttpProcessingError | OSError):
            log.error("A request has failed, which is a bug", exc_info=exc_info)
        else:
            log.info("Dropped a broken request")

    debug = warning = exception


@contextlib.asynccontextmanager
async def listen(
    address: tuple[str | None, int],
    protocol: Callable[[], asyncio.Protocol],
    limit: ConnectionLimit,
    *,
    serves: str,
    option: str,
    tls: ssl.SSLContext | None = None,
    handshake_timeout: float | None = None,
) -> AsyncIterator[int]:
    """Accepts connections, and yields the port.

    For errors, `serves` names the server and `option` the flag that sets its address.
    """
    loop = asyncio.get_running_loop()
    host, port = address

    async def hand_over(connection: socket.socket) -> None:
        try:
            await loop.connect_accepted_socket(
                protocol,
                connection,
                ssl=tls,
                ssl_handshake_timeout=handshake_timeout,
                ssl_shutdown_timeout=1 if tls else None,
            )
        except OSError as error:
            # A failed handshake is the client's affair. Its traceback is part of a reference cycle, which
            # would hold the connection's buffers until the next full garbage collection.
            error.__traceback__ = None

    async def accept(listener: socket.socket) -> NoReturn:
        async with tasks.group() as handshakes:
            while True:
                connection = await _next_connection(listener, limit)
                handshakes.create_task(hand_over(connection))
                # While clients are queued, accepting never yields to the loop by itself.
                await asyncio.sleep(0)

    with contextlib.ExitStack() as stack:
        try:
            # asyncio knows which addresses a host stands for, but its own accept loop has no limit.
            bound = await loop.create_server(protocol, host, port, start_serving=False)
            with contextlib.closing(bound):
                listeners = [stack.enter_context(each.dup()) for each in bound.sockets]
            for listener in listeners:
                listener.setblocking(False)
                listener.listen(_BACKLOG)
        except (OSError, UnicodeError) as error:
            why = getattr(error, "strerror", None) or error
            raise Problem(
                f"Cannot serve {serves} on {host or ''}:{port}: {why}.",
                f"Choose another address with {option}.",
            ) from error
        async with tasks.background(*map(accept, listeners)):
            yield listeners[0].getsockname()[1]


async def _next_connection(listener: socket.socket, limit: ConnectionLimit) -> socket.socket:
    while True:
        try:
            connection, _ = await asyncio.get_running_loop().sock_accept(listener)
            break
        except ConnectionError:
            continue
        except OSError as error:
            log.warning("Cannot accept a connection", error=error.strerror)
            await asyncio.sleep(1)
    try:
        await limit.add(connection)
    except asyncio.CancelledError:
        connection.close()
        raise
    return connection
