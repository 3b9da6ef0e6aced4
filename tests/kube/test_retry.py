"""The one retry loop for calls to the API server."""

import pytest

from lbsync.kube import errors
from lbsync.kube.client import retry


async def next_outcome(outcomes):
    if isinstance(outcome := outcomes.pop(0), Exception):
        raise outcome
    return outcome


async def test_a_lost_race_is_reported_and_tried_again():
    lost, reported = errors.Conflict("Changed."), []
    outcomes = [lost, lost, "done"]

    assert await retry(lambda: next_outcome(outcomes), on=errors.Conflict, on_retry=reported.append) == "done"
    assert reported == [lost, lost]


async def test_the_last_error_is_raised_once_the_attempts_are_used_up():
    outcomes = [errors.Conflict("First."), errors.KubeUnavailable("Second."), "done"]

    with pytest.raises(errors.KubeUnavailable, match="Second"):
        await retry(lambda: next_outcome(outcomes), on=errors.TRANSIENT, attempts=2)


async def test_a_denial_is_not_tried_again():
    outcomes = [errors.Forbidden("No."), "done"]

    with pytest.raises(errors.Forbidden):
        await retry(lambda: next_outcome(outcomes), on=errors.TRANSIENT)
