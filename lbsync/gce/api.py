"""Single calls to Compute: each takes a token, is counted, and fails as one of our error kinds."""

import asyncio
import functools
from collections import Counter
from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping
from typing import TypeVar
from urllib.parse import quote, unquote

import msgspec
import tenacity

from lbsync.gce import errors
from lbsync.gce.budget import Budget, RateLimiter, Token, Waiter
from lbsync.gce.outage import Outage
from lbsync.gce.transport import ComputeTransport, MemberChange, Mutation
from lbsync.util.backoff import Backoff
from lbsync.util.decoding import UNREADABLE, Shape
from lbsync.util.reply import Reply
from lbsync.util.wording import clip

T = TypeVar("T")

ATTEMPTS = 6
MAX_PAGE = 500
# Seconds after which a `wait` is assumed to have reached Compute. Compute counts the call on arrival, but
# answers up to two minutes later.
_ARRIVAL = 5.0
# Seconds for which one attempt waits for an outage to end. Bounded, so that a long one is still reported.
_WRITE_OUTAGE_WAIT, _READ_OUTAGE_WAIT = 5.0, 1.0


class _PageJson(Shape, frozen=True):
    """One page of a list. Compute names the entries `items`, but for those of a managed instance group."""

    items: list[msgspec.Raw] = msgspec.field(default_factory=list)
    managed_instances: list[msgspec.Raw] = msgspec.field(default_factory=list)
    next_page_token: str = ""


def path(project: str, *parts: str) -> str:
    """The URL path of a project's resource. Each part is escaped so that it stays one segment."""
    segments = (quote(part, safe="") for part in (project, *parts))
    return "/compute/v1/projects/" + "/".join(
        s.replace(".", "%2E") if s in (".", "..") else s for s in segments
    )


def retrying(*, when_throttled: bool = True) -> tenacity.AsyncRetrying:
    """The retry policy: a few attempts after outages, and any number when throttled.

    The budget paces the throttled ones. `when_throttled=False` turns those retries off.
    """
    throttled = (errors.ComputeThrottled,) if when_throttled else ()
    outages = 0

    def enough(state: tenacity.RetryCallState) -> bool:
        nonlocal outages
        outages += bool(state.outcome and isinstance(state.outcome.exception(), errors.ComputeUnavailable))
        return outages >= ATTEMPTS

    return tenacity.AsyncRetrying(
        retry=tenacity.retry_if_exception_type((errors.ComputeUnavailable, *throttled)),
        stop=enough,
        wait=Backoff(0.2, 5.0, jitter=0.9),
        reraise=True,
    )


def decode(body: bytes | msgspec.Raw, shape: type[T], method: str) -> T:
    try:
        return msgspec.json.decode(body, type=shape)
    except UNREADABLE as error:
        raise errors.ComputeUnavailable(
            f"Compute's answer to {method} cannot be read: {clip(str(error))}.",
            "Check --compute-endpoint and any proxy, or try again.",
        ) from error


def _no_answer(method: str, cause: OSError) -> errors.ComputeUnavailable:
    return errors.ComputeUnavailable(
        f"Compute did not answer {method}: {clip(str(cause)) or 'timed out'}.",
        "Check the network and --compute-endpoint, or try again.",
    )


class Api:
    """The Compute API of any project, called within one budget."""

    def __init__(self, transport: ComputeTransport, budget: Budget) -> None:
        self.transport = transport
        self.budget = budget
        self.calls: Counter[tuple[str, str]] = Counter()
        """Attempts, by method and outcome."""
        self._outages: dict[tuple[str, str], Outage] = {}

    async def read(
        self,
        method: str,
        url_path: str,
        shape: type[T],
        waiter: Waiter,
        *,
        params: Mapping[str, str] | None = None,
        post: object = None,
        deadline: float | None = None,
        optional: bool = False,
    ) -> T:
        """A GET, or with `post` a POST that changes nothing. `method` is Compute's name for the call.

        An attempt that has no answer after `deadline` seconds is not retried. A rate-limited `optional` read
        fails at once, and does not pause the other reads.
        """
        verb, body = ("GET", None) if post is None else ("POST", msgspec.json.encode(post))
        # Resource Manager puts its verb after a colon. One in a project's ID is quoted.
        project = unquote(url_path.partition("/projects/")[2].partition("/")[0].partition(":")[0])
        reads, is_wait = self.budget.reads, method.endswith(".wait")
        outage = self._outage(method, reads, zone=url_path.partition("/zones/")[2].partition("/")[0])
        ended = functools.partial(outage.note, url_path)

        async def attempt() -> T:
            # Other work waits for a read that has a deadline, so it fails at once during an outage.
            await outage.admit(url_path, _READ_OUTAGE_WAIT if deadline is None else 0)
            token = await reads.take(waiter, is_wait=is_wait)
            arrived = asyncio.get_running_loop().call_later(_ARRIVAL, token.spend)
            if not is_wait:
                arrived.cancel()
            try:
                async with asyncio.timeout(deadline):
                    call = self.transport.request(verb, url_path, params or {}, body)
                    answer = await self._answer(call, method, project, None if optional else reads, ended)
                return decode(answer, shape, method)
            finally:
                arrived.cancel()
                token.spend()

        try:
            return await retrying(when_throttled=not optional)(attempt)
        except TimeoutError as cause:
            self.calls[method, errors.ComputeUnavailable.outcome] += 1
            raise _no_answer(method, cause) from cause

    async def pages(
        self,
        method: str,
        url_path: str,
        waiter: Waiter,
        *,
        fields: str,
        params: Mapping[str, str] | None = None,
        under: str = "items",
        post: object = None,
        size: int = MAX_PAGE,
        deadline: float | None = None,
        optional: bool = False,
    ) -> AsyncGenerator[list[msgspec.Raw], None]:
        """Yields a list's entries a page at a time, with only `fields`. `under` is the key that holds them.

        A page may be short or empty even though more follow: only `nextPageToken` tells.
        """
        query = {"maxResults": str(size), "fields": f"nextPageToken,{under}({fields})", **(params or {})}
        seen: set[str] = set()
        while True:
            page = await self.read(
                method,
                url_path,
                _PageJson,
                waiter,
                params=query,
                post=post,
                deadline=deadline,
                optional=optional,
            )
            yield page.items or page.managed_instances
            if not page.next_page_token:
                return
            if page.next_page_token in seen:
                raise errors.ComputeUnavailable(
                    f"Compute's pages of {method} go round in a circle.", "Try again."
                )
            seen.add(page.next_page_token)
            query["pageToken"] = page.next_page_token

    async def send(self, mutation: Mutation, token: Token) -> bytes:
        """Sends a write once. The caller takes the token first, so that it can plan just before sending.

        The token is left unspent when an outage keeps the attempt from being made.
        """
        writes, outage = self.budget.writes, self._outage(mutation.method, self.budget.writes)
        resource = mutation.target_pool if isinstance(mutation, MemberChange) else mutation.name
        if await outage.admit(resource, _WRITE_OUTAGE_WAIT) and isinstance(mutation, MemberChange):
            mutation.confirm()
        try:
            call, ended = self.transport.mutate(mutation), functools.partial(outage.note, resource)
            return await self._answer(call, mutation.method, mutation.location.project, writes, ended)
        except errors.TooManyOperations:
            writes.narrow()
            raise
        finally:
            token.spend()

    def _outage(self, method: str, limiter: RateLimiter, zone: str = "") -> Outage:
        if (method, zone) not in self._outages:
            self._outages[method, zone] = Outage(limiter.limit)
        return self._outages[method, zone]

    async def _answer(
        self,
        call: Awaitable[Reply],
        method: str,
        project: str,
        limiter: RateLimiter | None,
        ended: Callable[[errors.ComputeError | None], None],
    ) -> bytes:
        error: errors.ComputeError
        try:
            reply = await call
        except (ConnectionError, TimeoutError) as cause:
            error = _no_answer(method, cause)
        except errors.ComputeError as refusal:
            error = refusal
        else:
            if reply.ok:
                self.calls[method, "ok"] += 1
                ended(None)
                return reply.body
            error = errors.from_reply(reply, method, project)
        self.calls[method, error.outcome] += 1
        ended(error)
        if limiter and isinstance(error, errors.RateLimited):
            limiter.pause()
        raise error
