"""Whether clients can reach the Services now, and which nodes Compute does not show."""

from collections import Counter
from collections.abc import AsyncIterator

from lbsync.core.finding import Finding, Severity
from lbsync.core.ownership import EVERY_POLICY
from lbsync.core.parts import Part
from lbsync.core.problem import Problem
from lbsync.core.reachability import Reachability
from lbsync.doctor.model import Check, CheckStatus, Known, Setup
from lbsync.state.cache import load_cache
from lbsync.state.clients import Clients
from lbsync.status import findings
from lbsync.status.outages import outages
from lbsync.status.services import backend_findings, summarize_services
from lbsync.util.wording import count

REACHABLE = "services.reachable"


async def services(setup: Setup, known: Known) -> AsyncIterator[Check]:
    if known.target_pools is None or not known.with_services().slices.listed:
        raise Problem("It needs the lists of target pools and EndpointSlices.")
    clients = Clients(known.api_server(), setup.gce, *known.in_project(), setup.wall_time)
    snapshot = known.snapshot = (await load_cache(clients, Part.TO_REPORT)).snapshot()
    failing, doubts = list(outages(snapshot, EVERY_POLICY)), list(findings.doubts(snapshot, EVERY_POLICY, ()))
    doubts += (it for it in findings.skipped_objects(snapshot) if it.severity is Severity.DOUBT)
    for outage in failing:
        status = CheckStatus.NOTE if outage.severity is Severity.NOTE else CheckStatus.FAILED
        yield _check(REACHABLE, status, outage)
    for doubt in doubts:
        yield _unread(REACHABLE, doubt)
    if snapshot.gaps_in(Part.BACKEND_SERVICES):
        yield Check.unread(REACHABLE, "For Services on backend services, it needs the list of those.")
    elif not (failing or doubts):
        read = sum(state is not Reachability.UNKNOWN for state in snapshot.reachability.values())
        summary = f"Of {count(read, 'Service')} whose load balancer was read, none is down or unreachable."
        yield Check(REACHABLE, CheckStatus.OK, summary)
    if summaries := summarize_services(snapshot):
        tally = Counter((it.kind, it.state) for it in summaries)
        summary = "; ".join(f"{kind}: {number:,} {state}" for (kind, state), number in sorted(tally.items()))
        subjects = tuple(f"{it.service.key}: {it.kind}, {it.state}" for it in summaries)
        well = all(it.state is Reachability.REACHABLE for it in summaries)
        status = CheckStatus.OK if well else CheckStatus.NOTE
        yield Check("services.kinds", status, f"By kind of load balancer, {summary}.", subjects=subjects)
    for finding in backend_findings(snapshot):
        yield _unread("services.backend-services", finding)
    for hidden in findings.hidden_nodes(snapshot):
        yield _check("nodes.hidden", CheckStatus.WARNING, hidden)


def _check(name: str, status: CheckStatus, finding: Finding) -> Check:
    return Check(name, status, finding.message, finding.remedy, subjects=tuple(finding.names))


def _unread(name: str, finding: Finding) -> Check:
    return Check.unread(name, finding.message, finding.remedy, subjects=finding.names)
