"""`lbsync doctor`."""

import time
from collections import Counter
from typing import Any

import click

from lbsync.cli.exit_codes import Exit
from lbsync.cli.options import Settings, option, pod_namespace, shared_options
from lbsync.cli.output import terminal
from lbsync.cli.output.commands import cluster_options
from lbsync.cli.running import Invocation, Result, run_command
from lbsync.core.problem import Problem
from lbsync.doctor.examination import Examination
from lbsync.doctor.model import Check, CheckStatus, Setup
from lbsync.gce.credentials import GoogleCredentials
from lbsync.kube.client import Kube
from lbsync.util.wording import count, shown, span, summarize_names

_LABELS = {
    CheckStatus.OK: ("ok", "green"),
    CheckStatus.NOTE: ("note", "cyan"),
    CheckStatus.WARNING: ("warning", "yellow"),
    CheckStatus.FAILED: ("FAILED", "bold red"),
    CheckStatus.NOT_CHECKED: ("not checked", "dim"),
}
_ORDER = (CheckStatus.FAILED, CheckStatus.WARNING, CheckStatus.NOT_CHECKED, CheckStatus.NOTE, CheckStatus.OK)
_WIDTH = max(len(label) for label, _ in _LABELS.values()) + 2


@click.command()
@option("--read-only", is_flag=True, help="This account is not meant to change anything.")
@shared_options()
def doctor(read_only: bool, settings: Settings) -> None:
    """Check access and set-up, and print each remedy. It changes nothing.

    Access is checked for the account that runs it. To check the daemon's, run it in the daemon's pod.
    It exits 1 when a check fails, or when something that a check needs could not be read.
    """
    run_command(settings, lambda run: _doctor(run, read_only=read_only))


async def _doctor(run: Invocation, *, read_only: bool) -> Result:
    examination = Examination()
    with run.until_stopped():
        await examination.run(await _connect(run, read_only=read_only))
    examination.give_up(
        "Interrupted." if run.stop.interrupted else f"{span(run.settings.timeout)} was too short."
    )
    checks, passed = examination.checks, examination.passed and not run.stop

    def show() -> None:
        totals = Counter(check.status for check in checks)
        _show_all(checks)
        terminal.say()
        terminal.say(
            f"{totals[CheckStatus.OK]} ok, {totals[CheckStatus.FAILED]} failed, "
            f"{count(totals[CheckStatus.WARNING], 'warning')}, {totals[CheckStatus.NOT_CHECKED]} not checked."
        )
        if open_checks := dict.fromkeys(check.id for check in checks if check.inconclusive):
            terminal.say(
                ("Not passed: ", "bold red"), f"{summarize_names(open_checks)} could not be checked."
            )

    code = Exit.OK if passed else Exit.FAILED
    return Result("Doctor", code, lambda: {"passed": passed, "checks": list(map(_entry, checks))}, show)


async def _connect(run: Invocation, *, read_only: bool) -> Setup:
    settings = run.settings
    kube: Kube | Problem
    try:
        kube = await run.kube()
    except Problem as problem:
        kube = problem
    return Setup(
        kube=kube,
        gce=await run.gce(),
        sign_in=GoogleCredentials(settings.compute_endpoint).headers,
        wall_time=time.time,
        project=settings.project,
        region=settings.region,
        lease_namespace=settings.lease_namespace,
        pod_namespace=pod_namespace(),
        read_only=read_only,
        cluster_options=cluster_options,
    )


def _show_all(checks: list[Check]) -> None:
    """What needs attention comes first, the worst at the top. What has passed takes a line, unless --wide."""
    passed = [check for check in checks if check.status is CheckStatus.OK]
    folded = len(passed) > shown(0)
    for check in sorted(checks, key=lambda check: _ORDER.index(check.status)):
        if not (folded and check.status is CheckStatus.OK):
            _show(check)
    if folded:
        groups = ", ".join(dict.fromkeys(check.id.partition(".")[0] for check in passed))
        label = ("ok".ljust(_WIDTH), "green")
        terminal.say(label, f"{count(len(passed), 'check')} of {groups}. --wide shows each.", hang=_WIDTH)


def _show(check: Check) -> None:
    label, style = _LABELS[check.status]
    style = "red" if check.inconclusive else style
    terminal.say((label.ljust(_WIDTH), style), (check.id, "bold"), f": {check.summary}", hang=_WIDTH)
    if check.remedy:
        terminal.say(" " * _WIDTH, check.remedy, hang=_WIDTH)
    for command in check.commands:
        terminal.say_command(command, _WIDTH + 2)


def _entry(check: Check) -> dict[str, Any]:
    return {
        "id": check.id,
        "status": check.status.value,
        "inconclusive": check.inconclusive,
        "summary": check.summary,
        "remedy": check.remedy or None,
        "commands": list(check.commands),
        "subjects": list(check.subjects),
    }
