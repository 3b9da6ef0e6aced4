"""What a `repair` has left behind, or in a dry run what it found."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from lbsync.core.finding import Finding, Severity
from lbsync.core.ownership import Scope
from lbsync.core.plan import Plan
from lbsync.core.problem import Problem
from lbsync.state.snapshot import Snapshot
from lbsync.status import findings
from lbsync.status.findings import repair_command, target_pools
from lbsync.status.outages import outages
from lbsync.status.services import maybe_on_backend_services
from lbsync.sync.controller import Controller
from lbsync.sync.reconciler import TargetPoolStatus
from lbsync.util.wording import count, summarize_names


@dataclass(frozen=True, slots=True)
class RepairReport:
    """All that `repair` shows when it ends."""

    snapshot: Snapshot
    outages: list[Finding]
    findings: list[Finding]
    """Every finding, the outages first."""
    plans: list[Plan]
    """One for each target pool in scope."""
    not_synced: dict[str, str]
    not_checked: list[str]
    """The Services in scope that are on backend services, which a repair does not read."""

    @property
    def severity(self) -> Severity:
        return findings.severity_of(self.findings, self.plans)

    @property
    def all_well(self) -> bool:
        """Whether every load balancer of the cluster was checked, and nothing was found."""
        left_out = self.not_synced or findings.target_pools_left_out(self.snapshot, self.plans)
        return not (self.findings or left_out) and all(plan.verified for plan in self.plans)


def report_dry_run(
    snapshot: Snapshot, scope: Scope, *, force: bool = False, narrowed_by: str = ""
) -> RepairReport:
    """`narrowed_by` names the variable that has narrowed the scope, if one has."""
    plans = snapshot.forecast(scope, force=force)
    return _report(snapshot, scope, plans, list(findings.doubts(snapshot, scope, plans)), narrowed_by)


def report_repair(
    controller: Controller, *, stopped: str = "", unverified: Problem | None = None, narrowed_by: str = ""
) -> RepairReport:
    """`stopped` says what cut the repair short, and `unverified` what kept it from its last read."""
    snapshot, scope, statuses = controller.cache.snapshot(), controller.scope, controller.statuses().values()
    plans, found = [status.plan for status in statuses], list(_failures(statuses, scope))
    if unverified:
        message = f"The result could not be verified. {unverified.cause}"
        found.insert(0, Finding("unverified", Severity.DOUBT, message, _again(scope)))
    if stopped:
        found.insert(0, _stopped(stopped, [write.service.key for write in controller.in_flight], scope))
    else:  # A stop may fall between a change and the read that settles it.
        found += findings.doubts(snapshot, scope, plans)
    return _report(snapshot, scope, plans, found, narrowed_by)


def _report(
    snapshot: Snapshot, scope: Scope, plans: list[Plan], about_the_run: list[Finding], narrowed_by: str
) -> RepairReport:
    failing = list(outages(snapshot, scope))
    found = [
        *failing,
        *about_the_run,
        *findings.holds(plans, scope),
        *_left_out(snapshot, scope, narrowed_by),
        *findings.hidden_nodes(snapshot),
        *findings.skipped_objects(snapshot),
    ]
    not_synced, not_checked = findings.not_synced(snapshot, scope), maybe_on_backend_services(snapshot, scope)
    return RepairReport(snapshot, failing, found, plans, not_synced, not_checked)


def _again(scope: Scope) -> str:
    return f"Run {repair_command(scope)} again."


def _stopped(why: str, in_flight: Sequence[str], scope: Scope) -> Finding:
    flying = f"Writes to {target_pools(in_flight)} are still in flight, and Compute will finish them."
    message = f"{why}. {flying if in_flight else 'No write is in flight.'}"
    remedy = f"Run {repair_command(scope)} again to finish."
    return Finding("stopped", Severity.UNFINISHED, message, remedy, in_flight)


def _failures(statuses: Collection[TargetPoolStatus], scope: Scope) -> Iterator[Finding]:
    failed: defaultdict[type, dict[str, Problem]] = defaultdict(dict)
    contested = []
    for status in statuses:
        if status.error and (status.gave_up or status.plan.deferred):
            failed[type(status.error)][status.plan.service.key] = status.error
        elif status.plan.deferred:
            contested.append(status.plan.service.key)
    for errors in failed.values():
        error = next(iter(errors.values()))
        message = f"Could not finish {target_pools(errors)}. {error.cause}"
        yield Finding("failed", Severity.DOUBT, message, error.remedy or _again(scope), list(errors))
    if contested:
        message = f"Another writer keeps undoing our changes to {target_pools(contested)}."
        yield Finding("contested", Severity.NOTE, message, "Find it in the project's audit log.", contested)


def _left_out(snapshot: Snapshot, scope: Scope, narrowed_by: str) -> Iterator[Finding]:
    """Reports the drift and outages outside a narrowed scope.

    A variable that narrows it is easily forgotten, so it is always named, and what it leaves wrong fails
    the run. A scope on the command line does neither.
    """
    if scope.namespace is None and scope.services is None:
        return
    whole = Scope(cluster_policy=scope.cluster_policy)
    others = (plan for plan in snapshot.forecast(whole) if not scope.selects(plan.service))
    drifted = [plan.service.key for plan in others if plan.drifted]
    down = [service.key for service in snapshot.outages if not scope.selects(service)]
    if not (drifted or down or narrowed_by):
        return
    what = "the named Services" if scope.services else f'namespace "{scope.namespace}"'
    message = f"{f'{narrowed_by} limits this run' if narrowed_by else 'This run is limited'} to {what}."
    if drifted:
        message += f" Drift is left in {target_pools(drifted)}."
    if down:
        message += f" {count(len(down), 'Service')} ({summarize_names(down)}) cannot be reached."
    command = repair_command(whole)
    remedy = f"Unset {narrowed_by}, and run {command}." if narrowed_by else f"Run {command} for all."
    wrong = sorted({*drifted, *down})
    unasked = narrowed_by and any(not snapshot.services[key].ignored for key in wrong)
    yield Finding(
        "narrowed", Severity.UNFINISHED if unasked else Severity.NOTE, message, remedy if wrong else "", wrong
    )
