"""Logs: JSON that Cloud Logging reads, or text for a person. Either way, to stderr."""

import logging
import sys
import time
from typing import Any

import structlog
from structlog.typing import EventDict, Processor

from lbsync.util.wording import clip

LEVELS = ("debug", "info", "warning", "error")
FORMATS = ("text", "json")
_MAX_VALUE = 600
MAX_REPEATS = 20
"""How often one and the same line is logged in a minute."""
_MAX_REMEMBERED = 4096


class _Stderr:
    """A stream that looks `sys.stderr` up for each line, so that lines land above a live progress bar."""

    def write(self, text: str) -> int:
        return sys.stderr.write(text)

    def flush(self) -> None:
        """Does nothing: a log line never waits for its reader."""


class _Repeats:
    """Counts identical lines, so that a fault that recurs does not flood the log."""

    def __init__(self) -> None:
        self._counts: dict[int, int] = {}
        self._since = time.monotonic()

    def __call__(self, _logger: object, _method: str, event: EventDict) -> EventDict:
        seen = self._count(repr(event))
        if seen > MAX_REPEATS:
            raise structlog.DropEvent
        return {**event, "repeats": "not logged for up to a minute"} if seen == MAX_REPEATS else event

    def filter(self, record: logging.LogRecord) -> bool:
        """Filters a library's records by their first line. Later lines may name a new socket each time."""
        return self._count(record.getMessage().partition("\n")[0]) <= MAX_REPEATS

    def _count(self, line: str) -> int:
        if time.monotonic() - self._since > 60 or len(self._counts) > _MAX_REMEMBERED:
            self._counts, self._since = {}, time.monotonic()
        seen = self._counts[hash(line)] = self._counts.get(hash(line), 0) + 1
        return seen


def configure(level: str, log_format: str, *, colors: bool = False) -> None:
    common: list[Processor] = [structlog.processors.add_log_level, _clip_values]
    render: list[Processor]
    if log_format == "json":
        common += [structlog.processors.TimeStamper("iso", key="time"), structlog.processors.format_exc_info]
        render = [_for_cloud_logging, structlog.processors.JSONRenderer(default=str)]
    else:
        common.append(structlog.processors.TimeStamper("%H:%M:%S", utc=False))
        traceback = structlog.dev.plain_traceback
        render = [
            structlog.dev.ConsoleRenderer(colors=colors, sort_keys=False, exception_formatter=traceback)
        ]
    stderr: Any = _Stderr()
    structlog.configure(
        processors=[_Repeats(), *common, *render],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=structlog.WriteLoggerFactory(stderr),
    )

    # The libraries' own logs take the same form. Below errors they repeat what we report, or print tokens.
    handler = logging.StreamHandler(stderr)
    strip = structlog.stdlib.ProcessorFormatter.remove_processors_meta
    handler.setFormatter(
        structlog.stdlib.ProcessorFormatter(
            foreign_pre_chain=[_without_os_traceback, *common], processors=[strip, *render]
        )
    )
    handler.addFilter(_Repeats())
    logging.basicConfig(level=logging.ERROR, handlers=[handler], force=True)


def _without_os_traceback(_logger: object, _method: str, event: EventDict) -> EventDict:
    """Replaces an OSError's traceback with its message. A broken socket or full file table is no bug."""
    if event.get("exc_info") and isinstance(event["exc_info"][1], OSError):
        event["error"] = str(event.pop("exc_info")[1])
    return event


def _clip_values(_logger: object, _method: str, event: EventDict) -> EventDict:
    return {key: clip(value, _MAX_VALUE) if isinstance(value, str) else value for key, value in event.items()}


def _for_cloud_logging(_logger: object, _method: str, event: EventDict) -> EventDict:
    return {"severity": event.pop("level").upper(), "message": event.pop("event"), **event}
