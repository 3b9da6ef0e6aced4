"""The guard's findings as text, as JSON and as an exit code."""

from dataclasses import dataclass
from itertools import zip_longest
from typing import Any

from lbsync.cli.exit_codes import Exit, worst
from lbsync.cli.output import terminal
from lbsync.cli.output.plans import kind_json
from lbsync.core.load_balancer import Reference
from lbsync.core.problem import Problem
from lbsync.guard.result import GuardResult, GuardVerdict
from lbsync.guard.target import Target
from lbsync.guard.terraform import PlannedRemoval
from lbsync.util.wording import clip

_STYLES = {Exit.OK: "green", Exit.REFUSED: "bold red", Exit.FAILED: "bold red"}
_OUTCOMES = {Exit.OK: "clear", Exit.REFUSED: "refused", Exit.FAILED: "unknown"}


@dataclass(slots=True)
class Report:
    """The guard's results for all the node pools of one command."""

    findings: list[GuardResult]
    removals: list[PlannedRemoval]
    """The plan's entry for each finding, when there is a plan."""
    gated: list[PlannedRemoval]
    skip_other_clusters: bool
    mismatch: Problem | None = None
    """Set when the command would act on something other than what was to be checked."""

    @property
    def code(self) -> Exit:
        return Exit.REFUSED if self.mismatch else worst(*map(self.code_of, self.findings))

    def code_of(self, finding: GuardResult) -> Exit:
        if finding.verdict is GuardVerdict.OTHER_CLUSTER:
            return Exit.OK if self.skip_other_clusters else Exit.FAILED
        return {GuardVerdict.CLEAR: Exit.OK, GuardVerdict.REFUSED: Exit.REFUSED}.get(
            finding.verdict, Exit.FAILED
        )

    def remedy_of(self, finding: GuardResult) -> str:
        if finding.verdict is GuardVerdict.REFUSED and finding.clearance.stranded:
            return f"{finding.remedy} To delete it with those pods on it, give --accept-outage."
        if finding.verdict is not GuardVerdict.OTHER_CLUSTER or self.skip_other_clusters:
            return finding.remedy
        if self.removals:
            return "Check it with that cluster's --context and --cluster, and give --skip-other-clusters."
        return "Choose its cluster with --context, or check --instance-group."

    def entries(self) -> list[tuple[GuardResult, PlannedRemoval | None]]:
        return list(zip_longest(self.findings, self.removals)) if self.findings else []


def text(report: Report) -> None:
    if report.mismatch:
        terminal.say((report.mismatch.cause, _STYLES[Exit.REFUSED]))
        terminal.say(report.mismatch.remedy)
    elif not (report.findings or report.gated):
        terminal.say("The plan takes no node pool away.")
    for waved in report.gated:
        name = clip(waved.target.name, 80)
        terminal.say(_heading(waved), f'Node pool "{name}" is left to its gate, which drains it first.')
    for finding, removal in report.entries():
        code = report.code_of(finding)
        write = terminal.tell if code is Exit.FAILED else terminal.say
        skipped = " It was not checked." * (finding.verdict is GuardVerdict.OTHER_CLUSTER)
        write(_heading(removal), (finding.message + skipped, _STYLES[code]))
        if remedy := report.remedy_of(finding):
            write(remedy)
        for warning in finding.warnings:
            terminal.tell(("Warning: ", "yellow"), warning)


def _heading(removal: PlannedRemoval | None) -> str:
    return f"{clip(removal.address, 200)} ({removal.action}): " if removal else ""


def document(report: Report) -> None:
    node_pools = [
        _identity(finding.target, removal)
        | {
            "verdict": finding.verdict,
            "message": finding.message,
            "remedy": report.remedy_of(finding),
            "warnings": finding.warnings,
            "vms": sorted(map(str, finding.vms)),
            "targetPools": [_reference(it) for it in finding.references if it.load_balancer.is_target_pool],
            "backendServices": [
                _reference(it) for it in finding.references if not it.load_balancer.is_target_pool
            ],
            "notChecked": sorted(each.label for each in finding.clearance.unread),
            "stranded": finding.clearance.stranded,
        }
        for finding, removal in report.entries()
    ]
    node_pools += [_identity(removal.target, removal) | {"verdict": "gated"} for removal in report.gated]
    mismatch = report.mismatch and {"message": report.mismatch.cause, "remedy": report.mismatch.remedy}
    terminal.document(
        "Guard", {"verdict": _OUTCOMES[report.code], "mismatch": mismatch, "nodePools": node_pools}
    )


def _identity(target: Target, removal: PlannedRemoval | None) -> dict[str, Any]:
    planned = {"address": removal.address, "action": removal.action} if removal else {}
    return {"name": target.name, "cluster": target.cluster, **planned}


def _reference(reference: Reference) -> dict[str, Any]:
    load_balancer = reference.load_balancer
    described = {
        "name": load_balancer.name,
        "service": load_balancer.service and load_balancer.service.key,
        "ownership": load_balancer.ownership,
        "inUse": load_balancer.in_use,
        "blocks": reference.blocks,
        "listedVms": len(reference.members),
        "members": len(load_balancer.members),
    }
    if not load_balancer.is_target_pool:
        described |= {
            **kind_json(load_balancer),
            "managedGroup": bool(load_balancer.in_managed_groups & reference.members),
        }
    return described
