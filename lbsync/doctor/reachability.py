"""Whether clients can reach the Services now, and which nodes Compute does not show."""

from collections import Counter
from collections.abc import AsyncIterator

from lbsync.core.ownership import EVERY_POLICY
from lbsync.core.problem import Problem
from lbsync.doctor.model import Check, CheckStatus, Known, Setup
from lbsync.state.clients import Clients
from lbsync.state.every_kind import read_every_kind
from lbsync.status import findings
from lbsync.status.findings import Finding, Severity
from lbsync.status.outages import outages
from lbsync.status.services import backend_findings, summarize_services
from lbsync.util.wording import count

REACHABLE = "services.reachable"


async def services(setup: Setup, known: Known) -> AsyncIterator[Check]:
    if known.target_pools is None or not known.with_services().slices.listed:
        raise Problem("It needs the lists of target pools and EndpointSlices.")
    clients = Clients(known.api_server(), setup.gce, *known.in_project(), setup.wall_time)
    snapshot = known.snapshot = await read_every_kind(clients)
    failing, doubts = list(outages(snapshot, EVERY_POLICY)), list(findings.doubts(snapshot, EVERY_POLICY, ()))
    for outage in failing:
        status = CheckStatus.NOTE if outage.severity is Severity.NOTE else CheckStatus.FAILED
        yield _check(REACHABLE, status, outage)
    for doubt in doubts:
        yield _check(REACHABLE, CheckStatus.NOT_CHECKED, doubt)
    if not (failing or doubts or snapshot.backends.gaps()):
        number = count(len(snapshot.reachability), "Service")
        summary = f"Of {number} with a load balancer, none is down or unreachable."
        yield Check(REACHABLE, CheckStatus.OK, summary)
    if summaries := summarize_services(snapshot):
        tally = Counter((it.kind, it.state) for it in summaries)
        summary = "; ".join(f"{kind}: {number:,} {state}" for (kind, state), number in sorted(tally.items()))
        subjects = tuple(f"{it.service.key}: {it.kind}, {it.state}" for it in summaries)
        yield Check(
            "services.kinds", CheckStatus.OK, f"By kind of load balancer, {summary}.", subjects=subjects
        )
    for finding in backend_findings(snapshot):
        yield _check("services.backend-services", CheckStatus.NOT_CHECKED, finding)
    for hidden in findings.hidden_nodes(snapshot):
        yield _check("nodes.hidden", CheckStatus.WARNING, hidden)


def _check(name: str, status: CheckStatus, finding: Finding) -> Check:
    return Check(name, status, finding.message, finding.remedy, subjects=tuple(finding.names))
