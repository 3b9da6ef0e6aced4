"""One thing that a command tells its user: a sentence, with what to do about it."""

import enum
from collections.abc import Sequence
from dataclasses import dataclass


class Severity(enum.IntEnum):
    """How much a finding weighs. The worst one decides a command's exit code."""

    NOTE = enum.auto()
    WARNING = enum.auto()
    """It may need a person, and fails nothing."""
    UNFINISHED = enum.auto()
    """Drift or an outage remains."""
    HELD = enum.auto()
    """The brake holds a removal."""
    DOUBT = enum.auto()
    """Something failed, or the reads cannot tell."""


@dataclass(frozen=True, slots=True)
class Finding:
    code: str
    severity: Severity
    message: str
    remedy: str = ""
    names: Sequence[str] = ()
    """All that it concerns. The message holds only the first few."""
    commands: Sequence[str] = ()
    """Lines for a POSIX shell, which carry out the remedy."""
