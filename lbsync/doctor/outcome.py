"""A read's outcome is its value or the Problem that it raised, so that one failure stops no other read."""

from collections.abc import Awaitable
from typing import TypeVar

from lbsync.core.finding import Finding, Severity
from lbsync.core.problem import Problem

T = TypeVar("T")


class NotTried(Problem):
    """The read was not made, because something that it needs is missing."""


class NotReached(NotTried):
    """The run has not got as far as this read."""

    def __init__(self) -> None:
        super().__init__("It was not read.")


async def attempt(read: Awaitable[T]) -> T | Problem:
    try:
        return await read
    except Problem as problem:
        return problem


def need(outcome: T | Problem, what: str = "", remedy: str = "") -> T:
    """The value. Raises the read's own Problem, or "It needs `what`" where another check reports that."""
    if not isinstance(outcome, Problem):
        return outcome
    if what and not isinstance(outcome, NotReached):
        raise NotTried(f"It needs {what}.", remedy)
    raise outcome


def failed(code: str, problem: Problem) -> Finding:
    """For a check of whether a read works. One that was not tried is no failure."""
    if isinstance(problem, NotTried):
        raise problem
    return Finding(code, Severity.FAILED, problem.cause, problem.remedy)


def unread(code: str, problem: Problem) -> Finding:
    """For a check that lacks something which it needed to read."""
    return Finding(code, Severity.DOUBT, problem.cause, problem.remedy)
