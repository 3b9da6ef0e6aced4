"""Events on Services and Nodes: merged, rate-limited, and posted apart from whatever caused them."""

import asyncio
import random
from collections.abc import Callable
from dataclasses import dataclass
from typing import NoReturn

import structlog

from lbsync.core.model import Node, Service
from lbsync.kube import errors
from lbsync.kube.client import Json, Kube
from lbsync.kube.resources import EVENTS
from lbsync.util import clock, tasks
from lbsync.util.times import format_time
from lbsync.util.wording import clip

log = structlog.get_logger()

# Five a second in all, as client-go allows a controller by default.
_SPACING = 0.2
# The least time between two posts of one reason on one Service. What comes between is merged.
_WARNING_INTERVAL, _NORMAL_INTERVAL = 60.0, 300.0
# The API server keeps an Event for an hour.
_LIFETIME = 3600.0
_MAX_SERIES = 5000
_MAX_BYTES = 1024


@dataclass(frozen=True, slots=True)
class Occurrence:
    """Something that has happened to an object."""

    subject: Service | Node
    reason: str
    message: str
    warning: bool = False


@dataclass(slots=True)
class _Series:
    """One Event object: all occurrences of one reason on one object."""

    latest: Occurrence
    first_seen: float
    last_seen: float
    count: int = 0
    due: float = 0.0
    name: str | None = None


_Key = tuple[str, str]


class EventRecorder:
    """Posts Events in the background, so that no repair ever waits for one."""

    def __init__(self, kube: Kube, wall_time: Callable[[], float], *, instance: str) -> None:
        self._kube = kube.once(10)
        self._wall_time = wall_time
        self._instance = instance
        self._series: dict[_Key, _Series] = {}
        """The least recently noticed come first."""
        self._unposted: dict[_Key, _Series] = {}
        self._wake = asyncio.Event()
        self._failing = False

    def note(self, occurrence: Occurrence) -> None:
        """Queues an Event and returns at once. When there are too many, the oldest are dropped."""
        key, now = (occurrence.subject.uid, occurrence.reason), self._wall_time()
        series = self._series.pop(key, None) or _Series(occurrence, now, now)
        series.latest, series.last_seen = occurrence, now
        series.count += 1
        self._series[key] = self._unposted[key] = series
        while True:
            oldest = next(iter(self._series))
            if len(self._series) <= _MAX_SERIES and self._series[oldest].last_seen > now - _LIFETIME:
                break
            del self._series[oldest]
            self._unposted.pop(oldest, None)
        self._wake.set()

    async def run(self) -> NoReturn:
        while True:
            now = clock.now()
            due = [key for key, series in self._unposted.items() if series.due <= now]
            if not due:
                await tasks.wait_event(
                    self._wake, min((s.due - now for s in self._unposted.values()), default=None)
                )
                continue
            key = next((key for key in due if self._unposted[key].latest.warning), due[0])
            await self._post(key, self._unposted.pop(key))
            await asyncio.sleep(_SPACING)

    async def flush(self) -> None:
        """Tries once to post all that is pending, due or not. For a command that is about to end."""
        for key in list(self._unposted):
            if (series := self._unposted.pop(key, None)) is not None:
                await self._post(key, series)
            if self._failing:
                return

    async def _post(self, key: _Key, series: _Series) -> None:
        series.due = clock.now() + (_WARNING_INTERVAL if series.latest.warning else _NORMAL_INTERVAL)
        try:
            await self._send(series)
        except errors.KubeError as error:
            if not self._failing:
                log.warning("Cannot post Events", error=error.cause)
            self._failing = True
            if isinstance(error, errors.KubeUnavailable | errors.KubeThrottled) and key in self._series:
                self._unposted[key] = series
            await asyncio.sleep(error.retry_after)
        else:
            self._failing = False

    async def _send(self, series: _Series) -> None:
        subject = series.latest.subject
        # A Node has no namespace, and its Events go where the kubelet puts its own.
        namespace = subject.namespace if isinstance(subject, Service) else "default"
        message = clip(series.latest.message, _MAX_BYTES).encode()[:_MAX_BYTES].decode(errors="ignore")
        news = {"message": message, "count": series.count, "lastTimestamp": format_time(series.last_seen)}
        if series.name:
            try:
                await self._kube.patch(EVENTS, series.name, news, namespace)
                return
            except errors.KubeNotFound:
                series.name = None
        name = f"{subject.name[:236]}.{random.getrandbits(64):016x}"
        await self._kube.create(EVENTS, self._body(name, namespace, series) | news, namespace)
        series.name = name

    def _body(self, name: str, namespace: str, series: _Series) -> Json:
        occurrence, subject = series.latest, series.latest.subject
        kind = (
            {"kind": "Service", "namespace": namespace} if isinstance(subject, Service) else {"kind": "Node"}
        )
        return {
            "apiVersion": "v1",
            "kind": "Event",
            "metadata": {"name": name, "namespace": namespace},
            "involvedObject": {"apiVersion": "v1", **kind, "name": subject.name, "uid": subject.uid},
            "type": "Warning" if occurrence.warning else "Normal",
            "reason": occurrence.reason,
            "firstTimestamp": format_time(series.first_seen),
            "source": {"component": "lbsync"},
            "reportingComponent": "lbsync",
            "reportingInstance": self._instance[:128],
        }
