"""Logs of several processes that hand over, break off, lack a record or come in another order."""

import itertools
from datetime import UTC, datetime

import pytest

from lbsync.telemetry.audit import API_VERSION, KIND
from lbsync.timeline.outages import Loss
from tests.support.audit import story_of

WEB = "shop/web"
STANDBY, TRIAL = {"standby": True}, {"trial": True}


def record(run, at, action, **fields):
    time = datetime.fromtimestamp(1_800_000_000 + at, UTC).isoformat(timespec="milliseconds")
    actor = {"command": "run", "run": run}
    return {"apiVersion": API_VERSION, "kind": KIND, "time": time, "action": action, "actor": actor, **fields}


def daemon(run, at, event, *down, **fields):
    return record(run, at, "daemon", state=event, services=down, **fields)


def falls(run, at, was="reachable", **fields):
    return record(run, at, "service-state", service=WEB, state="down", was=was, **fields)


def recovers(run, at, **fields):
    return record(run, at, "service-state", service=WEB, state="reachable", was="down", **fields)


def change(run, at, outcome, vm):
    members = [{"name": vm, "reason": "eligible"}]
    return record(
        run, at, "other-write", verb="add", outcome=outcome, services=[WEB], members=members, **TRIAL
    )


PAIR = [
    daemon("old", 0, "running"),
    daemon("new", 1, "started", **STANDBY),
    daemon("old", 300, "running"),
    daemon("new", 301, "running", **STANDBY),
]
BOTH_SEE_IT = [*PAIR, falls("old", 400), falls("new", 400, **STANDBY)]
TAKEOVER = [daemon("new", 415, "running", WEB), falls("new", 416, was=None)]


@pytest.mark.parametrize(
    "end", [daemon("old", 400, "stopped"), daemon("old", 400, "running", **STANDBY)], ids=["stops", "loses"]
)
def test_a_standbys_view_counts_as_soon_as_the_leader_leads_no_more(end):
    records = [*PAIR, end, falls("new", 410, **STANDBY), recovers("new", 610, **STANDBY)]

    assert story_of(records).live.lost == Loss(200, 1, is_lower_bound=False)


def test_an_outage_that_took_the_leader_with_it_counts_from_its_start():
    records = [*PAIR, falls("new", 400, **STANDBY), daemon("new", 415, "running", WEB), recovers("new", 425)]

    assert story_of(records).live.lost == Loss(25, 1, is_lower_bound=False)


def test_a_leader_that_is_cut_off_does_not_prolong_an_outage():
    records = [
        *BOTH_SEE_IT,
        daemon("old", 410, "running", WEB, **STANDBY),
        daemon("new", 415, "running", WEB),
        recovers("new", 416),
        record("old", 420, "write", outcome="unknown"),
        recovers("old", 700, **STANDBY),
    ]

    assert story_of(records).live.lost == Loss(16, 1, is_lower_bound=False)


@pytest.mark.parametrize("steps_down", [410, 417, 425, 460])
def test_a_leader_that_was_frozen_does_not_prolong_an_outage(steps_down):
    stale = [daemon("old", steps_down, "running", WEB, **STANDBY), recovers("old", 700, **STANDBY)]
    lost = story_of([*BOTH_SEE_IT, *TAKEOVER, recovers("new", 420), *stale]).live.lost

    assert lost == Loss(20, 1, is_lower_bound=False)


@pytest.mark.parametrize(
    "end", [[daemon("old", 600, "running", WEB), recovers("old", 700)], [recovers("old", 700, **STANDBY)]]
)
def test_an_outage_that_outlasts_two_leaders_counts_whole(end):
    records = [*BOTH_SEE_IT, daemon("old", 410, "running", WEB, **STANDBY), *TAKEOVER, *end]

    assert story_of(records).live.lost == Loss(300, 1, is_lower_bound=False)


def test_a_second_outage_outlasts_the_leader_though_the_standby_missed_the_end_of_the_first():
    second = [falls("old", 430), daemon("new", 600, "running", WEB), recovers("new", 630)]

    assert story_of([*BOTH_SEE_IT, recovers("old", 410), *second]).live.lost == Loss(210, 1, False)


def test_an_outage_whose_start_is_lost_still_counts_its_service():
    records = [daemon("one", 0, "started"), daemon("one", 300, "running"), recovers("one", 590)]

    assert story_of(records).live.lost == Loss(0, 1, is_lower_bound=True)


@pytest.mark.parametrize(
    ("start", "end"),
    [
        ([daemon("one", 0, "started"), falls("one", 0)], [recovers("one", 200)]),
        ([falls("one", 0)], [daemon("one", 200, "running", WEB), recovers("one", 200)]),
        ([falls("one", 0)], [recovers("one", 200), daemon("one", 200, "running")]),
    ],
)
def test_the_order_within_a_millisecond_does_not_matter(start, end):
    for first, last in itertools.product(itertools.permutations(start), itertools.permutations(end)):
        records = [*first, *last, record("one", 250, "write", outcome="succeeded")]

        assert story_of(records).live.lost == Loss(200, 1, is_lower_bound=False)


@pytest.mark.parametrize("takeover", [TAKEOVER, TAKEOVER[:1]], ids=["recorded again", "only listed"])
@pytest.mark.parametrize(
    "last_word", [record("old", 425, "write", outcome="unknown"), daemon("old", 425, "stopped", WEB)]
)
def test_a_deposed_leaders_late_record_does_not_reopen_an_outage_that_has_ended(last_word, takeover):
    lagging = [
        daemon("third", 2, "started", **STANDBY),
        falls("third", 400, **STANDBY),
        recovers("third", 475, **STANDBY),
    ]
    records = [
        *BOTH_SEE_IT,
        *takeover,
        recovers("new", 420),
        last_word,
        *lagging,
        daemon("new", 715, "running"),
    ]

    assert story_of(records).live.lost == Loss(20, 1, is_lower_bound=False)


@pytest.mark.parametrize("role", [{}, STANDBY], ids=["as leader", "as standby"])
def test_a_deposed_leaders_late_recovery_does_not_end_the_next_outage(role):
    first = [*BOTH_SEE_IT, *TAKEOVER, recovers("new", 420), recovers("old", 432, **role)]
    second = [falls("new", 430), daemon("new", 440, "stopped", WEB)]
    standby = [
        daemon("third", 2, "started", **STANDBY),
        falls("third", 400, **STANDBY),
        recovers("third", 421, **STANDBY),
        falls("third", 430, **STANDBY),
        recovers("third", 630, **STANDBY),
    ]

    assert story_of([*first, *second, *standby]).live.lost == Loss(220, 1, is_lower_bound=False)


def test_a_leader_that_missed_the_gap_between_two_repairs_still_ends_the_second_outage():
    repairs = [
        falls("first", 405, was=None),
        recovers("first", 420),
        falls("second", 440, was=None),
        record("second", 445, "write", outcome="failed"),
    ]
    records = [
        *BOTH_SEE_IT,
        *(it | {"actor": it["actor"] | {"command": "repair"}} for it in repairs),
        daemon("old", 600, "running", WEB),
        daemon("new", 601, "running", WEB, **STANDBY),
        recovers("old", 630),
        recovers("new", 685, **STANDBY),
        daemon("old", 900, "running"),
    ]

    assert story_of(records).live.lost == Loss(210, 1, is_lower_bound=True)


def test_a_successor_that_missed_the_gap_between_two_outages_still_ends_the_second():
    deposed = [recovers("old", 420), falls("old", 425), daemon("old", 450, "stopped", WEB)]
    successor = [daemon("new", 440, "running", WEB), recovers("new", 441), daemon("new", 740, "running")]
    lagging = [
        daemon("third", 2, "started", **STANDBY),
        falls("third", 400, **STANDBY),
        recovers("third", 500, **STANDBY),
    ]

    assert story_of([*BOTH_SEE_IT, *deposed, *successor, *lagging]).live.lost == Loss(36, 1, False)


def test_an_outage_that_outlasts_a_whole_install_counts_against_it():
    records = [
        daemon("before", 0, "started", **TRIAL),
        falls("before", 50, **TRIAL),
        daemon("before", 100, "stopped", WEB, **TRIAL),
        daemon("live", 110, "started"),
        falls("live", 110, was=None),
        daemon("live", 1110, "stopped", WEB),
        daemon("after", 1120, "started", **TRIAL),
        falls("after", 1120, was=None, **TRIAL),
        recovers("after", 1200, **TRIAL),
    ]

    assert story_of(records).live.lost == Loss(1000, 1, is_lower_bound=False)


@pytest.mark.parametrize("lag", [-2, 2])
def test_where_a_trials_log_breaks_off_each_change_counts_once(lag):
    records = [
        daemon("old", 0, "started", **TRIAL),
        daemon("new", 1, "started", **TRIAL),
        change("old", 100, "agreed", "seen-by-both"),
        change("new", 100 + lag, "agreed", "seen-by-both"),
        change("new", 100 + lag, "disagreed", "seen-by-one"),
        daemon("new", 200, "stopped", **TRIAL),
    ]

    agreement = story_of(records).trial.agreement
    assert (agreement.agreed, agreement.changes) == (1, 2)
