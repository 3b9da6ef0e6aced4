"""Headroom for more load balancers and more Services."""

from collections.abc import Iterator

from lbsync.core.finding import Finding, Severity
from lbsync.doctor.facts import Facts, Setup
from lbsync.doctor.outcome import need
from lbsync.gce.project import Quota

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


def of_project(facts: Facts) -> Iterator[Finding]:
    found, setup = need(facts.project_quotas), facts.setup
    yield _headroom("target-pools", "target pools", found.get("TARGET_POOLS"), setup)
    yield _headroom("health-checks", "health checks", found.get("HEALTH_CHECKS"), setup)
    yield _headroom("firewalls", "firewalls", found.get("FIREWALLS"), setup)


def of_region(facts: Facts) -> Iterator[Finding]:
    found, region, setup = need(facts.region_quotas), need(facts.location).region, facts.setup
    rules, addresses = found.get("EXTERNAL_NETWORK_LB_FORWARDING_RULES"), found.get("IN_USE_ADDRESSES")
    # The project's FORWARDING_RULES leaves passthrough rules out.
    yield _headroom("forwarding-rules", f"forwarding rules in {region}", rules, setup)
    yield _headroom("addresses", f"external addresses in {region}", addresses, setup)
    for name, (metric, noun) in _OF_BACKEND_SERVICES.items():
        if metric in found and found[metric].usage:
            yield _headroom(name, f"{noun} in {region}", found[metric], setup)


def of_cluster(facts: Facts) -> Iterator[Finding]:
    used = len(facts.with_services().services.items)
    message = f"{used:,} of the {_SERVICES:,} Services that Kubernetes is tested with."
    if used < _SERVICES * _TIGHT:
        yield Finding("quota.services", Severity.OK, message)
    else:
        yield Finding(
            "quota.services", Severity.WARNING, message, "Delete unused Services, or add a cluster."
        )


def _headroom(name: str, noun: str, quota: Quota | None, setup: Setup) -> Finding:
    code = f"quota.{name}"
    if quota is None:
        return Finding(code, Severity.SKIPPED, f"Compute reports no quota of {noun}.")
    if quota.limit < 0:
        return Finding(code, Severity.OK, f"{quota.usage:,.0f} {noun}, with no limit.")
    message = f"{quota.usage:,.0f} of {quota.limit:,.0f} {noun}."
    if quota.usage < quota.limit * _TIGHT:
        return Finding(code, Severity.OK, message)
    full = quota.usage >= quota.limit
    return Finding(
        code,
        Severity.FAILED if full else Severity.WARNING,
        message + (" A new LoadBalancer Service would get no load balancer." if full else ""),
        f"Ask for more {quota.metric} on the console's Quotas page, or free what has leaked:",
        commands=(setup.command("lbsync", "orphans"),),
    )
