"""One thing that a command tells its user: a sentence, with what to do about it."""

import enum
from collections.abc import Sequence
from dataclasses import dataclass


class Severity(enum.IntEnum):
    """How serious a finding is. The worst one decides a command's exit code."""

    OK = enum.auto()
    """A check has passed."""
    SKIPPED = enum.auto()
    """A check does not apply, or no run could make it."""
    NOTE = enum.auto()
    WARNING = enum.auto()
    """It may need a person, and fails nothing."""
    UNFINISHED = enum.auto()
    """Drift or an outage remains."""
    HELD = enum.auto()
    """lbsync refuses, or the brake holds a removal."""
    DOUBT = enum.auto()
    """A read or a write failed, so the answer is not known."""
    FAILED = enum.auto()
    """A check has found access or set-up to be wrong."""


@dataclass(frozen=True, slots=True)
class Finding:
    code: str
    """Its name in JSON, which scripts may rely on."""
    severity: Severity
    message: str
    remedy: str = ""
    names: Sequence[str] = ()
    """All that it concerns. The message holds only the first few."""
    commands: Sequence[str] = ()
    """Lines for a POSIX shell, which carry out the remedy."""
