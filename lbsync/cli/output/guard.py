"""The guard's report, as text and as JSON."""

from typing import Any

from lbsync.cli.exit_codes import Exit, exit_code
from lbsync.cli.output import terminal
from lbsync.cli.output.plans import kind_json
from lbsync.core.load_balancer import Reference
from lbsync.guard.report import CheckedNodePool, GuardReport
from lbsync.guard.result import GuardVerdict
from lbsync.guard.target import Target
from lbsync.guard.terraform import PlannedRemoval
from lbsync.util.wording import clip

_STYLES = {Exit.OK: "green", Exit.REFUSED: "bold red", Exit.FAILED: "bold red"}
_OUTCOMES = {Exit.OK: "clear", Exit.REFUSED: "refused", Exit.FAILED: "unknown"}


def show_guard(report: GuardReport) -> None:
    if report.mismatch:
        terminal.say((report.mismatch.message, _STYLES[Exit.REFUSED]))
        terminal.say(report.mismatch.remedy)
    elif not (report.checked or report.gated):
        terminal.say("The plan takes no node pool away.")
    for removal in report.gated:
        name = clip(removal.target.name, 80)
        terminal.say(_heading(removal), f'Node pool "{name}" is left to its gate, which drains it first.')
    for each in report.checked:
        code = exit_code(each.finding.severity)
        write = terminal.tell if code is Exit.FAILED else terminal.say
        skipped = " It was not checked." * (each.result.verdict is GuardVerdict.OTHER_CLUSTER)
        write(_heading(each.removal), (each.finding.message + skipped, _STYLES[code]))
        if each.finding.remedy:
            write(each.finding.remedy)
        for warning in each.result.warnings:
            terminal.tell(("Warning: ", "yellow"), warning)


def _heading(removal: PlannedRemoval | None) -> str:
    return f"{clip(removal.address, 200)} ({removal.action}): " if removal else ""


def guard_json(report: GuardReport) -> dict[str, Any]:
    gated = [_identity(removal.target, removal) | {"verdict": "gated"} for removal in report.gated]
    return {
        "verdict": _OUTCOMES[exit_code(report.severity)],
        "mismatch": report.mismatch
        and {"message": report.mismatch.message, "remedy": report.mismatch.remedy},
        "nodePools": [*map(_node_pool, report.checked), *gated],
    }


def _node_pool(checked: CheckedNodePool) -> dict[str, Any]:
    result = checked.result
    return _identity(result.target, checked.removal) | {
        "verdict": result.verdict,
        "message": checked.finding.message,
        "remedy": checked.finding.remedy,
        "warnings": result.warnings,
        "vms": sorted(map(str, result.vms)),
        "targetPools": [_reference(it) for it in result.references if it.load_balancer.is_target_pool],
        "backendServices": [
            _reference(it) for it in result.references if it.load_balancer.is_backend_service
        ],
        "notChecked": sorted(each.label for each in result.clearance.unread),
        "stranded": result.clearance.stranded,
    }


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
    if load_balancer.is_backend_service:
        described |= {
            **kind_json(load_balancer),
            "managedGroup": bool(load_balancer.in_managed_groups & reference.members),
        }
    return described
