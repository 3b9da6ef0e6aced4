"""One run of `lbsync guard`: which node pools to check, and what the results mean for the command."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from itertools import zip_longest

from lbsync.core.finding import Finding, Severity
from lbsync.core.problem import Problem
from lbsync.gce.groups import InstanceGroup
from lbsync.guard import gcloud
from lbsync.guard.check import GuardOptions, check
from lbsync.guard.result import GuardResult, GuardVerdict
from lbsync.guard.target import Target
from lbsync.guard.terraform import PlannedRemoval
from lbsync.state.clients import Clients
from lbsync.util.wording import summarize_names


@dataclass(frozen=True, slots=True)
class GuardRequest:
    """What the user asked. Node pools come from `named` or from a plan, never from both."""

    named: Sequence[Target]
    options: GuardOptions
    gated: bool
    skip_other_clusters: bool
    command: Sequence[str]


@dataclass(frozen=True, slots=True)
class CheckedNodePool:
    result: GuardResult
    finding: Finding
    removal: PlannedRemoval | None
    """Its entry in the plan, if there is a plan."""


@dataclass(frozen=True, slots=True)
class GuardReport:
    checked: Sequence[CheckedNodePool]
    gated: Sequence[PlannedRemoval]
    """Not checked, because a gate drains them before they are deleted."""
    mismatch: Finding | None = None
    """Set when the command would act on something other than what was to be checked."""

    @property
    def severity(self) -> Severity:
        findings = [self.mismatch] if self.mismatch else [each.finding for each in self.checked]
        return max((finding.severity for finding in findings), default=Severity.NOTE)


def named_targets(node_pools: Sequence[str], groups: Sequence[InstanceGroup]) -> list[Target]:
    names, distinct = list(dict.fromkeys(node_pools)), tuple(dict.fromkeys(groups))
    if len(names) == 1:
        return [Target(names[0], groups=distinct, here=True)]
    # Nothing says which node pool a group is part of, so each is checked as one of its own.
    alone = [Target(group.name, groups=(group,), here=True) for group in distinct]
    return [Target(name, here=True) for name in names] + alone


async def report_guard(
    request: GuardRequest, plan: Sequence[PlannedRemoval], connect: Callable[[], Awaitable[Clients]]
) -> GuardReport:
    """Connects only if there is something to check."""
    _require_one_cluster(plan, request.options)
    gated = [removal for removal in plan if request.gated and removal.gateable]
    removals = [removal for removal in plan if removal not in gated]
    targets = request.named or [removal.target for removal in removals]
    asked = await gcloud.target_of(request.command)
    if not (targets or asked):
        return GuardReport([], gated)
    clients = await connect()
    if asked and (problem := await gcloud.mismatch(asked, targets, clients)):
        return GuardReport([], gated, Finding("mismatch", Severity.HELD, problem.cause, problem.remedy))
    results = await check(clients, targets, request.options)
    checked = [
        CheckedNodePool(result, _finding(result, request), removal)
        for result, removal in zip_longest(results, removals)
    ]
    return GuardReport(checked, gated)


def _require_one_cluster(plan: Sequence[PlannedRemoval], options: GuardOptions) -> None:
    clusters = {removal.target.cluster for removal in plan if removal.target.cluster}
    if options.cluster is None and len(clusters) > 1:
        raise Problem(
            f"The plan removes node pools of {len(clusters)} clusters: {summarize_names(clusters)}.",
            "Check each in turn, with --context, --cluster and --skip-other-clusters.",
        )


def _finding(result: GuardResult, request: GuardRequest) -> Finding:
    severity, remedy = Severity.DOUBT, result.remedy
    match result.verdict:
        case GuardVerdict.CLEAR:
            severity = Severity.NOTE
        case GuardVerdict.REFUSED:
            severity = Severity.HELD
            if result.clearance.stranded:
                remedy += " To delete it with those pods on it, give --accept-outage."
        # --skip-other-clusters excuses a plan's entries, never a node pool that was named.
        case GuardVerdict.OTHER_CLUSTER if request.named:
            remedy = "Choose its cluster with --context, or check --instance-group."
        case GuardVerdict.OTHER_CLUSTER if request.skip_other_clusters:
            severity = Severity.NOTE
        case GuardVerdict.OTHER_CLUSTER:
            remedy = "Check it with that cluster's --context and --cluster, and give --skip-other-clusters."
    return Finding(result.verdict, severity, result.message, remedy, [result.target.name])
