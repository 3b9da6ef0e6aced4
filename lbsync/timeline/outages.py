"""When each Service was down or unreachable, from the states that any number of processes recorded."""

import bisect
import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from lbsync.timeline.periods import Periods
from lbsync.timeline.records import AuditRecord
from lbsync.timeline.runs import REPLICA_LAG, Run, led_by, takeovers, witnesses
from lbsync.timeline.sightings import Downtime, OneView, Sighting

# A process that finds an outage this soon after the last record of the one before has found the same.
_HANDOVER = 60.0


def seconds_down(outages: Iterable[Downtime]) -> float:
    return sum(outage.seconds for outage in outages)


class TrustedViews:
    """When each process's view of the Services counts.

    A standby learns of writes late, so it counts only while no other process led. Of a trial's replicas one
    counts at a time.
    """

    def __init__(self, runs: Sequence[Run]) -> None:
        self._led, self._takeovers = led_by(runs), [*takeovers(runs), math.inf]
        self._own_takeovers = {run.name: set(takeovers([run])) for run in runs}
        trials = witnesses((run for run in runs if run.is_trial), lag=REPLICA_LAG)
        self._of_trials = {run.name: times for run, times in trials}

    def times(self, run: Run, *, standby: bool) -> Periods:
        if run.is_trial:
            return self._of_trials[run.name]
        return run.watched - (self._led - led_by([run])) if standby else Periods([(-math.inf, math.inf)])

    def until_takeover(self, moment: float) -> Periods:
        return Periods([(moment, self._takeovers[bisect.bisect_right(self._takeovers, moment)])])

    def took_over_last(self, run: Run, moment: float) -> bool:
        latest = self._takeovers[bisect.bisect_right(self._takeovers, moment) - 1]
        return latest in self._own_takeovers[run.name]

    def counts(self, record: AuditRecord) -> bool:
        if (witnessed := self._of_trials.get(record.actor.run)) is not None:
            return record.at in witnessed
        return not (record.standby and record.at in self._led)


def find_outages(runs: Sequence[Run], trust: TrustedViews) -> dict[str, list[Downtime]]:
    """By Service, the one that was down longest first."""
    views = [(run, OneView(run).sightings) for run in runs]
    ends = _Ends(((run, each) for run, sightings in views if not run.is_trial for each in sightings), trust)
    parts = defaultdict[str, list[Downtime]](list)
    for run, sightings in views:
        trusted = {standby: trust.times(run, standby=standby) for standby in (False, True)}
        for service, seen, standby, _ in sightings:
            parts[service] += _within(ends.cut_short(service, seen), trusted[standby])
            for moment in ends.lost_sight(service, seen) if standby else ():
                rest = ends.cut_short(service, replace(seen, start=moment, began_earlier=True))
                parts[service] += _within(rest, trust.until_takeover(moment) | trusted[standby])
    found = {key: _joined(each) for key, each in parts.items() if each}
    return dict(sorted(found.items(), key=lambda item: (-seconds_down(item[1]), item[0])))


class _Ends:
    """When a leader saw each Service recover, and when one lost sight of its outage."""

    def __init__(self, sightings: Iterable[tuple[Run, Sighting]], trust: TrustedViews) -> None:
        self._times = defaultdict[tuple[str, bool], list[float]](list)
        of_leaders = [(run, it) for run, it in sightings if it.ended_as_leader or not it.standby]
        of_leaders.sort(key=lambda pair: (pair[1].outage.ongoing, pair[1].outage.end))
        # After an outage's first recovery any word on it is stale, except a recovery that the present leader
        # records: that leader may have missed the gap between two outages.
        for run, (service, outage, _, ended_as_leader) in of_leaders:
            is_current = ended_as_leader and trust.took_over_last(run, outage.end)
            if is_current or self.cut_short(service, outage) == outage:
                self._times[service, outage.ongoing].append(outage.end)

    def cut_short(self, service: str, outage: Downtime) -> Downtime:
        """The first leader to see a recovery has its time."""
        times = self._times[service, False]
        first = bisect.bisect_right(times, outage.start)
        is_later = first < len(times) and times[first] <= outage.end
        return replace(outage, end=times[first], ongoing=False) if is_later else outage

    def lost_sight(self, service: str, during: Downtime) -> list[float]:
        """From each of these times a standby's view is the best, until there is another leader."""
        times = self._times[service, True]
        return times[bisect.bisect_left(times, during.start) : bisect.bisect_right(times, during.end)]


def _within(outage: Downtime, times: Periods) -> list[Downtime]:
    """The parts of an outage that fall in these times."""
    if outage.seconds == 0:
        return [outage] if outage.start in times else []
    return [
        Downtime(start, end, outage.began_earlier or start > outage.start, outage.ongoing or end < outage.end)
        for start, end in Periods([(outage.start, outage.end)]) & times
    ]


def _joined(parts: Iterable[Downtime]) -> list[Downtime]:
    """Joins what overlaps, or was handed over."""
    joined: list[Downtime] = []
    for part in sorted(parts, key=lambda it: (it.start, it.began_earlier)):
        if not (joined and _continues(joined[-1], part)):
            joined.append(part)
        elif part.end >= joined[-1].end:
            joined[-1] = replace(joined[-1], end=part.end, ongoing=part.ongoing)
    return joined


def _continues(earlier: Downtime, later: Downtime) -> bool:
    if not earlier.ongoing:
        return later.start < earlier.end
    return later.start <= earlier.end + (_HANDOVER if later.began_earlier else 0)


@dataclass(frozen=True, slots=True)
class Loss:
    """The outages during some time."""

    service_seconds: float
    services: int
    is_lower_bound: bool


def loss_during(watched: Periods, outages: Mapping[str, Sequence[Downtime]]) -> Loss:
    during = [
        (key, outage, watched.seconds_within(outage.start, outage.end))
        for key, each in outages.items()
        for outage in each
        if _within(outage, watched)
    ]
    return Loss(
        sum(seconds for *_, seconds in during),
        len({key for key, *_ in during}),
        any(outage.is_lower_bound for _, outage, _ in during),
    )
