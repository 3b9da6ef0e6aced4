"""The real connection to Compute: aiohttp for reads, google-cloud-compute in threads for mutations."""

import asyncio
import contextlib
import functools
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING
from urllib.parse import unquote, urlencode

import aiohttp
import msgspec
from yarl import URL

from lbsync import __version__
from lbsync.gce.api import path
from lbsync.gce.credentials import GoogleCredentials, Headers
from lbsync.gce.silence import SLOW, CallTimeouts
from lbsync.gce.transport import DEFAULT_ENDPOINT, ComputeTransport, Deletion, MemberChange, Mutation
from lbsync.net.failures import explain
from lbsync.net.proxy import is_loopback, proxy_for
from lbsync.net.sessions import FAILURES, Sessions, new_session
from lbsync.net.tls import client_context, plain_context
from lbsync.util import clock
from lbsync.util.reply import Reply

if TYPE_CHECKING:
    from lbsync.gce.mutations import Mutator

_RESOURCE_MANAGER = "https://cloudresourcemanager.googleapis.com"
# Google compresses only for a User-Agent that says "gzip".
_USER_AGENT = f"lbsync/{__version__} (gzip)"
_CONNECT = 10.0
# A thread is busy only until Compute accepts the operation, not until that ends.
_THREADS = 64


class _ComputeHttp:
    """A ComputeTransport over HTTP."""

    def __init__(self, endpoint: str, *, writes: bool) -> None:
        self._endpoint = endpoint
        self._tls = client_context() if endpoint.startswith("https://") else plain_context()
        hosts = (endpoint,) if is_loopback(endpoint) else (endpoint, _RESOURCE_MANAGER)
        self._proxies = {host: proxy_for(host) for host in hosts}
        self._sessions = {host: Sessions(functools.partial(self._new_session, host)) for host in hosts}
        self._credentials = GoogleCredentials(endpoint, self._tls)
        self._timeouts = CallTimeouts()
        self._renewed_at = 0
        self._threads = ThreadPoolExecutor(_THREADS, thread_name_prefix="compute")
        self._free_threads = asyncio.Semaphore(_THREADS)
        self._mutator: Mutator | None = None
        self._loading = None
        if writes:
            self._loading = asyncio.get_running_loop().run_in_executor(None, self._load_mutator)

    async def request(
        self, method: str, path: str, params: Mapping[str, str], body: bytes | None = None
    ) -> Reply:
        elsewhere = not path.startswith("/compute/") and not is_loopback(self._endpoint)
        host = _RESOURCE_MANAGER if elsewhere else self._endpoint
        url = URL(f"{host}{path}?{urlencode(params)}".removesuffix("?"), encoded=True)
        token = await self._credentials.headers()
        headers = {"User-Agent": _USER_AGENT, "Content-Type": "application/json", **token}

        async def exchange(silence: float) -> Reply:
            timeout = aiohttp.ClientTimeout(total=silence + SLOW, connect=_CONNECT, sock_read=silence)
            try:
                async with (
                    self._sessions[host].use() as session,
                    session.request(
                        method, url, data=body, headers=headers, timeout=timeout, allow_redirects=False
                    ) as response,
                ):
                    return Reply(response.status, await response.read(), response.headers)
            except aiohttp.SocketTimeoutError as error:
                raise TimeoutError from error
            except (*FAILURES, OSError) as error:
                raise ConnectionError(explain(error)) from error

        def send(silence: float) -> Awaitable[Reply]:
            return self._reset_on_failure(exchange(silence), host, token)

        if path.endswith("/wait"):
            return await self._wait(unquote(path.split("/")[-2]), send)
        return await self._call(send)

    async def mutate(self, mutation: Mutation) -> Reply:
        if self._loading is None:
            raise RuntimeError("this connection to Compute is read-only")
        if isinstance(mutation, Deletion) and mutation.collection == "httpHealthChecks":
            # google-cloud-compute has no client for legacy health checks.
            url = path(mutation.location.project, "global", mutation.collection, mutation.name)
            return await self.request("DELETE", url, {"requestId": mutation.request_id})
        mutator, loop = await asyncio.shield(self._loading), asyncio.get_running_loop()
        # Wait here rather than in the executor's queue, where a write could no longer be withdrawn.
        async with self._free_threads:
            token = await self._credentials.headers()
            if isinstance(mutation, MemberChange):
                mutation.confirm()

            def send(silence: float) -> Awaitable[Reply]:
                headers = {"User-Agent": _USER_AGENT, **token}
                sent = loop.run_in_executor(self._threads, mutator.send, mutation, headers, silence)
                return self._reset_on_failure(sent, self._endpoint, token)

            return await self._call(send)

    async def aclose(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        self._drop_connections()
        await self._credentials.renewer.aclose()
        for sessions in self._sessions.values():
            await sessions.aclose()

    async def _call(self, send: Callable[[float], Awaitable[Reply]]) -> Reply:
        began, limit = clock.now(), self._timeouts.for_call()
        try:
            reply = await send(limit)
        except TimeoutError:
            self._timeouts.call_unanswered(limit)
            raise
        self._timeouts.call_answered(clock.now() - began)
        return reply

    async def _wait(self, operation: str, send: Callable[[float], Awaitable[Reply]]) -> Reply:
        """Sends a `wait`.

        A timeout is reported as "still running", as Compute itself may do, so that the caller asks again.
        """
        began = clock.now()
        try:
            reply = await send(self._timeouts.for_wait(operation))
        except TimeoutError:
            if not self._timeouts.wait_unanswered(operation):
                raise
            return Reply(200, msgspec.json.encode({"name": operation, "status": "RUNNING"}))
        self._timeouts.wait_answered(operation, clock.now() - began)
        return reply

    async def _reset_on_failure(self, answer: Awaitable[Reply], host: str, token: Headers) -> Reply:
        """Awaits a reply. A network failure drops all connections, and a 401 discards the token."""
        began = clock.tick()
        try:
            reply = await answer
        except (TimeoutError, ConnectionError, asyncio.CancelledError) as error:
            # Connections fail together, and trying each in turn would take minutes.
            # Cancellation counts too: it is how a caller with a shorter deadline times out.
            if began > self._renewed_at:
                self._drop_connections()
            if isinstance(error, OSError) and (proxy := self._proxies[host]):
                kind = TimeoutError if isinstance(error, TimeoutError) else ConnectionError
                raise kind(f"through {proxy}: {str(error) or 'timed out'}") from error
            raise
        if reply.status == 401:
            self._credentials.renewer.refused(token)
        return reply

    def _drop_connections(self) -> None:
        self._renewed_at = clock.tick()
        for sessions in self._sessions.values():
            sessions.retire()
        if self._mutator:
            self._mutator.drop_connections()

    def _new_session(self, host: str) -> aiohttp.ClientSession:
        # The budget bounds the connections: one for each operation being waited for.
        session = new_session(self._tls, self._proxies[host], limit=0)
        # Else it repeats a GET on a dropped connection, outside the budget.
        session._retry_connection = False
        return session

    def _load_mutator(self) -> "Mutator":
        from lbsync.gce.mutations import Mutator

        self._mutator = Mutator(self._endpoint, self._tls, connections=_THREADS)
        return self._mutator


@contextlib.asynccontextmanager
async def connect(endpoint: str = DEFAULT_ENDPOINT, *, writes: bool) -> AsyncIterator[ComputeTransport]:
    """With `writes`, Google's library loads in the background: reads go ahead, and the first write waits."""
    async with contextlib.aclosing(_ComputeHttp(endpoint, writes=writes)) as transport:
        yield transport
