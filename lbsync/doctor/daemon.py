"""Whether a daemon runs, by its Lease."""

from collections.abc import AsyncIterator

from lbsync.doctor.model import Check, CheckStatus, Known, Setup
from lbsync.kube import errors
from lbsync.kube.client import Kube
from lbsync.kube.objects.lease import LeaseState, find_leases
from lbsync.util.wording import clip, span, summarize_names

_SELECTOR = "--selector=app.kubernetes.io/name=lbsync"


async def find(setup: Setup, kube: Kube) -> list[LeaseState]:
    try:
        return await find_leases(kube, setup.lease_namespace)
    except errors.Forbidden:
        if setup.lease_namespace or not setup.pod_namespace:
            raise
        # The daemon's own account may read only its own Lease.
        return await find_leases(kube, setup.pod_namespace)


async def leader(setup: Setup, kube: Kube) -> LeaseState | None:
    return next((found for found in await find(setup, kube) if found.held(setup.wall_time())), None)


async def lease(setup: Setup, known: Known) -> AsyncIterator[Check]:
    leases = await find(setup, known.api_server())
    known.in_daemons_namespace = any(found.namespace == setup.pod_namespace for found in leases)
    if not leases:
        yield Check(
            "daemon",
            CheckStatus.WARNING,
            "There is no Lease, so drift stays until someone runs `lbsync repair`.",
            "Install the chart in deploy/helm/lbsync. If it is installed, see why it does not run:",
            (setup.command("kubectl", "get", "pods", "--all-namespaces", _SELECTOR),),
        )
    elif len(leases) > 1:
        namespaces = tuple(found.namespace for found in leases)
        stale = [found.namespace for found in leases if not found.held(setup.wall_time())]
        yield Check(
            "daemon",
            CheckStatus.FAILED,
            f"There is a Lease in each of {summarize_names(namespaces, 5)}, and a cluster should "
            "have one daemon.",
            "Uninstall all but one, and delete their Leases.",
            tuple(setup.command("kubectl", "delete", "lease", "lbsync", f"--namespace={n}") for n in stale),
            namespaces,
        )
    else:
        yield _judge(setup, leases[0])


def _judge(setup: Setup, found: LeaseState) -> Check:
    now, namespace = setup.wall_time(), found.namespace
    if not found.held(now):
        renewed = f" It was last renewed {span(max(0, now - found.renewed))} ago." if found.renewed else ""
        return Check(
            "daemon",
            CheckStatus.FAILED,
            f'No replica holds the Lease in "{namespace}".{renewed}',
            "See why the pods do not run:",
            (
                setup.command("kubectl", "describe", "pods", f"--namespace={namespace}", _SELECTOR),
                setup.command("kubectl", "logs", f"--namespace={namespace}", _SELECTOR),
            ),
        )
    if found.paused:
        since = f" for {span(max(0, now - found.paused_since))}" if found.paused_since else ""
        resume = setup.command("lbsync", "resume", f"--lease-namespace={namespace}")
        return Check("daemon", CheckStatus.WARNING, f"It has been paused{since}.", "Let it go on:", (resume,))
    return Check(
        "daemon", CheckStatus.OK, f'{clip(found.holder or "", 100)} holds the Lease in "{namespace}".'
    )
