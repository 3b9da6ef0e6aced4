"""Unix time to and from the RFC 3339 text that the APIs use."""

import contextlib
from datetime import UTC, datetime


def format_time(when: float) -> str:
    """In UTC, to the second."""
    return datetime.fromtimestamp(when, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def parse_time(text: str | None) -> float | None:
    """None unless the text is a time with a zone."""
    with contextlib.suppress(ValueError, OverflowError):
        when = datetime.fromisoformat(text or "")
        return when.timestamp() if when.tzinfo else None
    return None
