"""`/healthz`, `/readyz` and `/metrics`."""

import contextlib
from collections.abc import AsyncIterator, Callable

import structlog
from aiohttp import web
from prometheus_client import CollectorRegistry
from prometheus_client.exposition import choose_encoder

from lbsync.telemetry.connections import ConnectionLimit, ServerLog, listen

log = structlog.get_logger()

# The kubelet's probes and a few scrapers.
MAX_CONNECTIONS = 32


@contextlib.asynccontextmanager
async def serve(
    address: tuple[str | None, int], registry: CollectorRegistry, *, ready: Callable[[], bool]
) -> AsyncIterator[int]:
    """Serves the endpoints, and yields the port.

    Collectors run on the event loop, so they see a consistent state without locks.
    """

    async def healthz(_: web.Request) -> web.Response:
        # Shows only that the event loop runs. An API outage does not fail it, as a restart would not help.
        return web.Response(text="ok\n")

    async def readyz(_: web.Request) -> web.Response:
        return web.Response(text="ok\n") if ready() else web.Response(text="not ready\n", status=503)

    async def metrics(request: web.Request) -> web.Response:
        encode, content_type = choose_encoder(request.headers.get("Accept", ""))
        return web.Response(body=encode(registry), headers={"Content-Type": content_type})

    app = web.Application()
    app.add_routes([web.get("/healthz", healthz), web.get("/readyz", readyz), web.get("/metrics", metrics)])
    runner = web.AppRunner(app, access_log=None, logger=ServerLog(), shutdown_timeout=0.5)
    await runner.setup()
    try:
        assert runner.server is not None
        limit = ConnectionLimit(MAX_CONNECTIONS)
        async with listen(
            address, runner.server, limit, serves="metrics", option="--metrics-address"
        ) as port:
            log.info("Serving metrics and health checks", port=port)
            yield port
    finally:
        await runner.cleanup()
