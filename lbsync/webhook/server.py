"""`POST /validate` over TLS. No client can hold up another."""

import asyncio
import contextlib
import re
import ssl
from collections.abc import AsyncIterator
from dataclasses import replace

import structlog
from aiohttp import web
from prometheus_client import CollectorRegistry, Counter, Histogram

from lbsync.core.problem import Problem
from lbsync.telemetry import audit
from lbsync.telemetry.audit import AuditAction
from lbsync.telemetry.connections import ConnectionLimit, ServerLog, listen
from lbsync.util import clock
from lbsync.util.wording import clip
from lbsync.webhook.admission import Admission
from lbsync.webhook.bodies import Bodies, BodyRefused
from lbsync.webhook.drain_token import DrainToken
from lbsync.webhook.review import AdmissionDecision, AdmissionRequest, Answer, parse_review, render_review

log = structlog.get_logger()

# Seconds allowed for each of the handshake, the headers and the body. The API server needs milliseconds.
CLIENT_TIMEOUT = 5.0
# A TLS connection holds about a third of a MiB. The API server opens one for each review.
MAX_CONNECTIONS = 256
# Below MAX_CONNECTIONS, so that connections remain on which to refuse further reviews.
MAX_REVIEWS = 224
# Seconds to delay a refusal on the path without the token. The API server shows the first of two refusals,
# and the one that starts a drain says more.
HEAD_START = 1.0
_NO_DRAIN = "The webhook can start no drain, as its secret path is not registered."
_DEFAULT_TIMEOUT, _LONGEST_TIMEOUT = 10, 30
_BUCKETS = (0.01, 0.05, 0.1, 0.25, 0.5, 1, 2, 5, 10, 30)


def time_to_answer(timeout: str) -> float:
    """Seconds in which to answer, given the `timeout` that the API server puts in the URL."""
    match = re.fullmatch(r"([0-9]{1,4})s", timeout)
    seconds = min(max(int(match[1]), 1), _LONGEST_TIMEOUT) if match else _DEFAULT_TIMEOUT
    # It rounds up, so as much as a second of that may be gone already.
    return max(seconds - 1.25, 0.5)


class _Handler:
    """Answers, counts and logs each admission request."""

    def __init__(
        self,
        admission: Admission,
        token: DrainToken | None,
        connections: ConnectionLimit,
        registry: CollectorRegistry,
    ) -> None:
        self._admission = admission
        self._token = token
        self._connections = connections
        self._under_way = 0
        self._bodies = Bodies(CLIENT_TIMEOUT)
        self._decisions = Counter(
            "lbsync_admissions", "Admission requests, by decision.", ["decision"], registry=registry
        )
        self._seconds = Histogram(
            "lbsync_admission_seconds", "Time to answer one.", buckets=_BUCKETS, registry=registry
        )
        for decision in AdmissionDecision:
            self._decisions.labels(decision)

    async def validate(self, http: web.Request) -> web.Response:
        began = clock.now()
        if "token" in http.match_info and not (self._token and self._token.matches(http.match_info["token"])):
            return _closing(web.Response(status=404, text="404: Not Found"))
        try:
            async with self._bodies.read(http) as body:
                return await self._answer(http, body, began)
        except BodyRefused as error:
            return self._reject(error.status, error.cause)

    async def _answer(self, http: web.Request, body: bytearray, began: float) -> web.Response:
        try:
            request = parse_review(body)
        except Problem as problem:
            return self._reject(400, problem.cause)
        if self._under_way >= MAX_REVIEWS:
            return self._reject(503, f"{MAX_REVIEWS} reviews are under way already. Try again.")
        deadline = began + time_to_answer(http.query.get("timeout", ""))
        has_token = "token" in http.match_info
        self._under_way += 1
        try:
            with self._connections.busy(http):
                within = max(deadline - clock.now(), 0.1)
                answer = await self._admission.decide(request, within, may_drain=has_token)
                # The API server sends a delete to both paths, and it counts once.
                if not has_token:
                    self._decisions.labels(answer.decision).inc()
                    self._seconds.observe(clock.now() - began)
                    _audit(request, answer)
                if not has_token and self._token and _could_start_a_drain(request, answer):
                    if self._token.registered:
                        await asyncio.sleep(min(HEAD_START, deadline - clock.now()))
                    elif obstacle := self._token.obstacle:
                        answer = replace(answer, reason=f"{answer.reason} {_NO_DRAIN} {obstacle}")
        finally:
            self._under_way -= 1
        (log.info if answer.decision is AdmissionDecision.ALLOWED else log.warning)(
            answer.reason,
            decision=answer.decision.value,
            operation=clip(request.operation, 20),
            resource=clip(request.resource.resource, 80),
            namespace=clip(request.namespace, 80),
            name=clip(request.name, 260),
            dry_run=bool(request.dry_run),
        )
        return _closing(
            web.Response(body=render_review(request.uid, answer), content_type="application/json")
        )

    def _reject(self, status: int, why: str) -> web.Response:
        self._decisions.labels(AdmissionDecision.MALFORMED).inc()
        log.info(why, decision=AdmissionDecision.MALFORMED.value)
        return _closing(web.Response(status=status, text=why + "\n"))


def _audit(request: AdmissionRequest, answer: Answer) -> None:
    audit.record(
        AuditAction.ADMISSION,
        reason=answer.reason,
        outcome=answer.decision,
        verb=clip(request.operation, 20).lower(),
        resource=clip(request.resource.resource, 80),
        name=clip("/".join(filter(None, (request.namespace, request.name))), 340),
        requestedBy=clip(request.user_info.username),
        dryRun=bool(request.dry_run),
    )


def _could_start_a_drain(request: AdmissionRequest, answer: Answer) -> bool:
    return (
        answer.decision is AdmissionDecision.REFUSED and request.operation == "DELETE" and not request.dry_run
    )


def _closing(response: web.Response) -> web.Response:
    """Closes the connection after this response.

    With no reuse, idle connections can be dropped early without racing the API server's next request.
    """
    response.force_close()
    return response


@contextlib.asynccontextmanager
async def serve(
    address: tuple[str | None, int],
    context: ssl.SSLContext,
    admission: Admission,
    registry: CollectorRegistry,
    token: DrainToken | None = None,
) -> AsyncIterator[int]:
    """Serves the webhook, and yields its port. On exit, requests under way are still answered.

    Only a request whose path ends in the `token` can start a drain.
    """
    connections = ConnectionLimit(MAX_CONNECTIONS)
    app = web.Application()
    validate = _Handler(admission, token, connections, registry).validate
    app.add_routes([web.post("/validate", validate), web.post("/validate/{token}", validate)])
    runner = web.AppRunner(
        app,
        access_log=None,
        logger=ServerLog(),
        auto_decompress=False,
        max_headers=32,
        keepalive_timeout=CLIENT_TIMEOUT,
        lingering_time=1,
        shutdown_timeout=_DEFAULT_TIMEOUT,
    )
    await runner.setup()
    assert runner.server is not None
    async with contextlib.AsyncExitStack() as stack:
        stack.push_async_callback(admission.close)
        stack.push_async_callback(runner.cleanup)
        port = await stack.enter_async_context(
            listen(
                address,
                runner.server,
                connections,
                serves="the webhook",
                option="--webhook-address",
                tls=context,
                handshake_timeout=CLIENT_TIMEOUT,
            )
        )
        log.info("Serving the webhook", port=port)
        yield port
