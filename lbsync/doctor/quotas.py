"""Headroom for more load balancers and more Services."""

from collections.abc import AsyncIterator

from lbsync.doctor.model import Check, CheckStatus, Known, Setup
from lbsync.gce.project import Quota, quotas

# The most that Kubernetes is tested with. Nothing refuses the next one.
_SERVICES = 10_000
_TIGHT = 0.8
# Checked only where some are in use.
_OF_BACKEND_SERVICES = {
    "internal-backend-services": ("REGIONAL_INTERNAL_LB_BACKEND_SERVICES", "internal backend services"),
    "external-backend-services": (
        "REGIONAL_EXTERNAL_NETWORK_LB_BACKEND_SERVICES",
        "external backend services",
    ),
    "negs": ("NETWORK_ENDPOINT_GROUPS", "network endpoint groups"),
}


async def of_project(setup: Setup, known: Known) -> AsyncIterator[Check]:
    project = known.in_project().project
    found = await quotas(setup.gce, project)
    yield _headroom("target-pools", "target pools", found.get("TARGET_POOLS"), setup)
    yield _headroom("health-checks", "health checks", found.get("HEALTH_CHECKS"), setup)
    yield _headroom("firewalls", "firewalls", found.get("FIREWALLS"), setup)


async def of_region(setup: Setup, known: Known) -> AsyncIterator[Check]:
    project, region = known.in_project()
    found = await quotas(setup.gce, project, region)
    rules, addresses = found.get("EXTERNAL_NETWORK_LB_FORWARDING_RULES"), found.get("IN_USE_ADDRESSES")
    # The project's FORWARDING_RULES leaves passthrough rules out.
    yield _headroom("forwarding-rules", f"forwarding rules in {region}", rules, setup)
    yield _headroom("addresses", f"external addresses in {region}", addresses, setup)
    for name, (metric, noun) in _OF_BACKEND_SERVICES.items():
        if metric in found and found[metric].usage:
            yield _headroom(name, f"{noun} in {region}", found[metric], setup)


async def of_cluster(setup: Setup, known: Known) -> AsyncIterator[Check]:
    used = len(known.with_services().services.items)
    summary = f"{used:,} of the {_SERVICES:,} Services that Kubernetes is tested with."
    if used < _SERVICES * _TIGHT:
        yield Check("quota.services", CheckStatus.OK, summary)
    else:
        yield Check(
            "quota.services", CheckStatus.WARNING, summary, "Delete unused Services, or add a cluster."
        )


def _headroom(name: str, noun: str, quota: Quota | None, setup: Setup) -> Check:
    check = f"quota.{name}"
    if quota is None:
        return Check(check, CheckStatus.NOT_CHECKED, f"Compute reports no quota of {noun}.")
    if quota.limit < 0:
        return Check(check, CheckStatus.OK, f"{quota.usage:,.0f} {noun}, with no limit.")
    summary = f"{quota.usage:,.0f} of {quota.limit:,.0f} {noun}."
    if quota.usage < quota.limit * _TIGHT:
        return Check(check, CheckStatus.OK, summary)
    full = quota.usage >= quota.limit
    return Check(
        check,
        CheckStatus.FAILED if full else CheckStatus.WARNING,
        summary + (" A new LoadBalancer Service would get no load balancer." if full else ""),
        f"Ask for more {quota.metric} on the console's Quotas page, or free what has leaked:",
        (setup.command("lbsync", "orphans"),),
    )
