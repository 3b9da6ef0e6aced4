"""The outages that one process saw, from its records alone."""

from dataclasses import dataclass, replace
from typing import NamedTuple

from lbsync.core.reachability import Reachability
from lbsync.telemetry.audit import AuditAction, DaemonEvent
from lbsync.timeline.records import AuditRecord
from lbsync.timeline.runs import Run

OUTAGE_STATES = frozenset(state.value for state in Reachability if state.outage)


@dataclass(frozen=True, slots=True)
class Downtime:
    """One period in which a Service was down or unreachable. Its times are Unix times."""

    start: float
    end: float
    began_earlier: bool = False
    """The logs do not have its start."""
    ongoing: bool = False
    """The logs do not have its recovery. `end` is then the last time at which it is known to have lasted."""

    @property
    def seconds(self) -> float:
        return self.end - self.start

    @property
    def is_lower_bound(self) -> bool:
        return self.ongoing or self.began_earlier


class Sighting(NamedTuple):
    """An outage as one process saw it."""

    service: str
    outage: Downtime
    standby: bool
    ended_as_leader: bool = False
    """The process led when it recorded the recovery, though it may have stood by before."""


class OneView:
    """The outages by one process's records alone."""

    def __init__(self, run: Run) -> None:
        self.sightings: list[Sighting] = []
        self._open: dict[str, Sighting] = {}
        """Each has as its `end` the last record that confirms it."""
        self._changed_at: dict[str, float] = {}
        self._cut_at: float | None = run.records[0].at
        """Where the log begins, until the first list of outages. One with no start in it is that old."""
        self._stood_by = False
        """As of the previous record. A new leader's first record still has a standby's view."""
        for record in sorted(run.records, key=lambda it: (it.time, it.action == AuditAction.DAEMON)):
            if record.action == AuditAction.SERVICE_STATE:
                self._note_state(record.service or "", record)
            elif record.action == AuditAction.DAEMON and record.state != DaemonEvent.GAP:
                self._note_list(record)
            else:
                continue
            self._stood_by = record.standby
        for service in list(self._open):
            self._end(service, run.records[-1].at, ongoing=True)

    def _note_state(self, service: str, record: AuditRecord) -> None:
        if record.was in OUTAGE_STATES and service not in self._open:
            self._confirm(service, self._known_since(service, record), record, began_earlier=True)
        self._changed_at[service] = record.at
        if record.state in OUTAGE_STATES:
            self._confirm(service, record.at, record, began_earlier=record.was is None)
        elif service in self._open and record.state != Reachability.UNKNOWN:  # A doubt is no recovery.
            self._end(service, record.at, ongoing=False, as_leader=not self._stands_by(record))

    def _note_list(self, record: AuditRecord) -> None:
        """A daemon lists the present outages now and then, which makes up for records that were lost."""
        listed = set(record.services)
        for service in sorted(listed | self._open.keys()):
            if self._changed_at.get(service) == record.at:
                continue  # Within a millisecond an export has any order, so the list may be the older.
            if service in listed:
                self._confirm(service, self._known_since(service, record), record, began_earlier=True)
            else:
                self._end(service, self._open[service].outage.end, ongoing=True)
        self._cut_at = None

    def _known_since(self, service: str, record: AuditRecord) -> float:
        """The start of an outage that the record shows, if the log lacks the real one."""
        return record.at if self._cut_at is None or service in self._changed_at else self._cut_at

    def _confirm(self, service: str, since: float, record: AuditRecord, *, began_earlier: bool) -> None:
        """The record shows the Service to be down. `since` is the start, unless one is known."""
        standby = self._stands_by(record)
        if (before := self._open.get(service)) and before.standby != standby:
            # Its role has changed since the last confirmation. The time between counts as a standby's.
            since = record.at if before.standby else before.outage.end
            self._end(service, since, ongoing=True)
        new = Sighting(service, Downtime(since, since, began_earlier), standby)
        found = self._open.get(service, new)
        self._open[service] = found._replace(outage=replace(found.outage, end=record.at))

    def _stands_by(self, record: AuditRecord) -> bool:
        return record.standby or self._stood_by

    def _end(self, service: str, at: float, *, ongoing: bool, as_leader: bool = False) -> None:
        found = self._open.pop(service)
        outage = replace(found.outage, end=at, ongoing=ongoing)
        self.sightings.append(found._replace(outage=outage, ended_as_leader=as_leader))
