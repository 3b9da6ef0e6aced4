"""One replica of the webhook: what it starts, and in which order."""

import asyncio
import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import structlog
from prometheus_client.core import Metric

from lbsync import __version__
from lbsync.core.problem import Problem
from lbsync.gce.api import Api
from lbsync.kube import errors
from lbsync.kube.client import Kube, NoCluster, retry
from lbsync.state.clients import Clients
from lbsync.telemetry import metrics
from lbsync.telemetry import server as telemetry
from lbsync.util import garbage, tasks
from lbsync.util.backoff import Backoff
from lbsync.util.wording import span
from lbsync.webhook import server
from lbsync.webhook.admission import Admission, AdmissionOptions
from lbsync.webhook.certificates.secret import Names, OwnCertificate
from lbsync.webhook.certificates.tls import CertificateFiles, Tls
from lbsync.webhook.drain_token import DrainToken
from lbsync.webhook.evictions import Evictions

log = structlog.get_logger()

_Refresher = OwnCertificate | CertificateFiles | DrainToken


@dataclass(frozen=True, slots=True, kw_only=True)
class WebhookOptions:
    """How a replica is set up."""

    admission: AdmissionOptions
    names: Names
    lease_namespace: str
    certificate_files: tuple[Path, Path] | None
    """A certificate and its key. Without them the webhook makes and rotates its own."""
    address: tuple[str | None, int]
    metrics_address: tuple[str | None, int]
    start_within: float


async def run_webhook(
    options: WebhookOptions,
    open_gce: Callable[[], contextlib.AbstractAsyncContextManager[Api]],
    open_clients: Callable[[Api], contextlib.AbstractAsyncContextManager[Clients]],
) -> None:
    """Serves until it is cancelled, and then still answers the requests under way."""
    registry, tls, ready = metrics.new_registry(), Tls(), asyncio.Event()
    policy = options.admission
    log.info("Starting", version=__version__, remote=policy.remote)
    async with contextlib.AsyncExitStack() as stack:
        enter = stack.enter_async_context
        await enter(telemetry.serve(options.metrics_address, registry, ready=ready.is_set))
        gce = await enter(open_gce())
        registry.register(metrics.OnScrape(lambda: _metrics(gce, tls)))
        has_cluster = True
        try:
            clients = await enter(open_clients(gce))
        except Problem as problem:
            if not (policy.remote and options.certificate_files):
                raise
            log.warning("Without a cluster, scaling a MachinePool to zero is refused", error=problem.cause)
            why = Problem("The webhook has no access to the cluster that holds the object.")
            clients, has_cluster = Clients(Kube(NoCluster(why)), gce), False
        if not (policy.cluster or policy.remote):
            policy = replace(policy, cluster=_own_cluster(clients))

        drains = policy.drain_on_delete and not policy.warn_only
        holds = not (policy.remote or policy.warn_only)
        refreshers: list[_Refresher]
        if options.certificate_files:
            refreshers = [CertificateFiles(tls, *options.certificate_files)]
        else:
            refreshers = [OwnCertificate(tls, clients, options.names)]
        token = None
        # With nothing to register it still removes old copies, unless it has no access to the configuration.
        if has_cluster and not (policy.remote and options.certificate_files):
            token = DrainToken(clients.kube, options.names.configuration, drains=drains, holds=holds)
            refreshers.append(token)
        await _first_refresh(refreshers, options.start_within)

        garbage.keep_pauses_short()
        admission = Admission(clients, policy)
        evictions = Evictions(clients, options.lease_namespace) if holds else None
        await enter(server.serve(options.address, tls.context, admission, registry, token, evictions))
        stack.callback(ready.clear)
        ready.set()
        await tasks.forever(*(refresher.follow() for refresher in refreshers))


def _own_cluster(clients: Clients) -> str | None:
    """The cluster's name, if GKE itself gives it. Under a wrong name its node pools could pass unchecked."""
    if (found := clients.cluster) and found.proven:
        return found.name
    log.warning(
        "This cluster's name is not known, so a node pool that lists no VMs counts as its own",
        remedy="Give --cluster, or in the chart `cluster`.",
    )
    return None


async def _first_refresh(refreshers: list[_Refresher], within: float) -> None:
    """Runs each first refresh, retrying while the API server is unavailable. Other errors raise."""

    async def refresh() -> None:
        for refresher in refreshers:
            await refresher.refresh()

    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(within):
            return await retry(
                refresh,
                on=errors.TRANSIENT,
                backoff=Backoff(1, 1),
                on_retry=lambda error: log.warning("Waiting for the certificate", error=error.cause),
            )
    raise Problem(
        f"There was no certificate to serve within {span(within)}.",
        "Check that the API server can be reached, or raise --timeout.",
    )


def _metrics(gce: Api, tls: Tls) -> Iterator[Metric]:
    yield metrics.compute_calls(gce.calls)
    if tls.pair:
        meaning = "When the certificate being served expires."
        yield metrics.gauge("lbsync_certificate_expiry_timestamp_seconds", meaning, tls.pair.expires)
