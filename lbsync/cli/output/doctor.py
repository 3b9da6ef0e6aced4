"""`doctor`'s findings, for a terminal and as JSON."""

from collections import Counter

from lbsync.cli.output import terminal
from lbsync.cli.output.plans import Json
from lbsync.core.finding import Finding, Severity
from lbsync.util.wording import count, shown, summarize_names

# The status in JSON, and the style on a terminal.
_LOOKS = {
    Severity.FAILED: ("failed", "bold red"),
    Severity.WARNING: ("warning", "yellow"),
    Severity.DOUBT: ("not-checked", "red"),
    Severity.SKIPPED: ("not-checked", "dim"),
    Severity.NOTE: ("note", "cyan"),
    Severity.OK: ("ok", "green"),
}
# By status, the worst first.
_LABELS = {"failed": "FAILED", "warning": "warning", "not-checked": "not checked", "note": "note", "ok": "ok"}
_WIDTH = max(map(len, _LABELS.values())) + 2


def show_doctor(findings: list[Finding]) -> None:
    """What needs attention comes first, the worst at the top. What has passed takes a line, unless --wide."""
    passed = [finding for finding in findings if finding.severity is Severity.OK]
    folded = len(passed) > shown(0)
    for finding in sorted(findings, key=lambda finding: list(_LABELS).index(_status(finding))):
        if not (folded and finding.severity is Severity.OK):
            _show(finding)
    if folded:
        groups = ", ".join(dict.fromkeys(finding.code.partition(".")[0] for finding in passed))
        label = ("ok".ljust(_WIDTH), "green")
        terminal.say(label, f"{count(len(passed), 'check')} of {groups}. --wide shows each.", hang=_WIDTH)
    totals = Counter(map(_status, findings))
    terminal.say()
    terminal.say(
        f"{totals['ok']} ok, {totals['failed']} failed, "
        f"{count(totals['warning'], 'warning')}, {totals['not-checked']} not checked."
    )
    if doubts := dict.fromkeys(finding.code for finding in findings if finding.severity is Severity.DOUBT):
        terminal.say(("Not passed: ", "bold red"), f"{summarize_names(doubts)} could not be checked.")


def doctor_json(findings: list[Finding], *, passed: bool) -> Json:
    return {"passed": passed, "checks": [_entry(finding) for finding in findings]}


def _status(finding: Finding) -> str:
    return _LOOKS[finding.severity][0]


def _show(finding: Finding) -> None:
    status, style = _LOOKS[finding.severity]
    label = (_LABELS[status].ljust(_WIDTH), style)
    terminal.say(label, (finding.code, "bold"), f": {finding.message}", hang=_WIDTH)
    if finding.remedy:
        terminal.say(" " * _WIDTH, finding.remedy, hang=_WIDTH)
    for command in finding.commands:
        terminal.say_command(command, _WIDTH + 2)


def _entry(finding: Finding) -> Json:
    return {
        "id": finding.code,
        "status": _status(finding),
        "inconclusive": finding.severity is Severity.DOUBT,
        "summary": finding.message,
        "remedy": finding.remedy or None,
        "commands": list(finding.commands),
        "subjects": list(finding.names),
    }
