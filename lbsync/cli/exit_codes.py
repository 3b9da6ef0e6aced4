"""Exit codes."""

import enum

from lbsync.core.finding import Severity


class Exit(enum.IntEnum):
    """The exit codes that all commands share."""

    OK = 0
    FAILED = 1
    """Failed, or could not tell."""
    USAGE = 2
    DRIFT = 3
    """Work remains: drift, or a Service that is down or unreachable."""
    REFUSED = 4
    """By the guard or the brake, or for references that we may not remove."""
    INTERRUPTED = 130


_BY_SEVERITY = {
    Severity.OK: Exit.OK,
    Severity.SKIPPED: Exit.OK,
    Severity.NOTE: Exit.OK,
    Severity.WARNING: Exit.OK,
    Severity.UNFINISHED: Exit.DRIFT,
    Severity.HELD: Exit.REFUSED,
    Severity.DOUBT: Exit.FAILED,
    Severity.FAILED: Exit.FAILED,
}


def exit_code(severity: Severity) -> Exit:
    """For a report whose worst finding has this severity."""
    return _BY_SEVERITY[severity]
