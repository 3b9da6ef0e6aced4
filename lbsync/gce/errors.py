"""Compute's errors, classified by how to handle them. The HTTP status is not enough: quota is a 403 too."""

import re
from collections.abc import Sequence

import msgspec

from lbsync.core.problem import Problem
from lbsync.util.decoding import UNREADABLE
from lbsync.util.reply import Reply
from lbsync.util.wording import clip


class ComputeError(Problem):
    """A call to Compute that did not succeed."""

    outcome = "error"
    """The label of this kind in metrics."""
    detail = ""
    """Compute's own message, whole."""
    project = ""
    """The project that Google's message names, if any: not always ours, and maybe by its number."""


class ComputeUnavailable(ComputeError):
    """No usable answer. A mutation may or may not have been accepted."""

    outcome = "unavailable"


class ComputeThrottled(ComputeError):
    """Compute is throttling us. The call itself is valid, and can be retried later."""


class RateLimited(ComputeThrottled):
    """The project's calls for this minute are used up."""

    outcome = "rate_limited"


class TooManyOperations(ComputeThrottled):
    """The project has as many unfinished operations as it may."""

    outcome = "too_many_operations"


class Busy(ComputeError):
    """Another operation holds the resource."""

    outcome = "busy"


class Rejected(ComputeError):
    """The call is invalid for the resource's current state."""

    outcome = "rejected"


class ComputeNotFound(Rejected):
    """Compute itself says that there is no such resource."""

    outcome = "not_found"

    def raise_unless_about(self, collection: str, name: str) -> None:
        """A missing project, zone or operation is a 404 too, and says nothing of the resource."""
        if f"{collection}/{name}" not in self.detail:
            raise self


class OperationFailed(ComputeError):
    """The operation ran and failed, for a reason other than our request."""

    outcome = "operation_failed"


class ComputeDenied(ComputeError):
    """A problem with credentials, permissions or the project's set-up, which retrying cannot fix."""

    outcome = "denied"


class PermissionMissing(ComputeDenied):
    """Compute names an IAM permission that the account lacks."""


class Unauthenticated(ComputeDenied):
    """There are no Google credentials, or they are not accepted."""

    outcome = "unauthenticated"


LOGIN = "Run `gcloud auth application-default login`; in a cluster, check the Workload Identity binding."
_PERMISSION = re.compile(r"\bcompute\.(?!googleapis\b)[a-zA-Z]+\.[a-zA-Z]+\b(?!\.)")
_PROJECT = re.compile(
    r"(?:\bprojects/|\bin project |\bproject_number:)([a-z0-9](?:[a-z0-9.:-]{0,98}[a-z0-9])?)"
)
_DISABLED = {"accessNotConfigured", "SERVICE_DISABLED"}
_QUOTA_PROJECT = {*_DISABLED, "USER_PROJECT_DENIED"}
_HEAD, _TAIL = 150, 330


def quoted(message: str) -> str:
    """Google's message as one bounded line. A long one loses its middle: the reason tends to come last."""
    if len(message) > _HEAD + _TAIL:
        message = f"{message[:_HEAD]} ... {message[-_TAIL:]}"
    return clip(message, 2 * (_HEAD + _TAIL)).rstrip(".")


class _ReasonJson(msgspec.Struct):
    reason: str = ""
    metadata: dict[str, object] = {}


class _ErrorJson(msgspec.Struct):
    """Google's error, with its reasons in the old form and in the new."""

    message: str = ""
    errors: list[_ReasonJson] = []
    details: list[_ReasonJson] = []


class _ErrorBodyJson(msgspec.Struct):
    error: _ErrorJson


def from_reply(reply: Reply, method: str, project: str) -> ComputeError:
    try:
        body = msgspec.json.decode(reply.body, type=_ErrorBodyJson).error
    except UNREADABLE:
        # Not Compute's own answer, so even a 404 proves no absence.
        return ComputeUnavailable(
            f"Compute answered {method} with HTTP {reply.status} and a body that is not its own.",
            "Check --compute-endpoint and any proxy, or try again.",
        )
    reasons = {entry.reason for entry in (*body.errors, *body.details)}
    # A person's calls count against their quota project; a Shared VPC's firewall is its host's.
    consumers = [str(entry.metadata.get("consumer", "")) for entry in body.details]
    named = _PROJECT.search(" ".join([*consumers, body.message]))
    about = named[1] if named else project
    error = _classify(reply.status, reasons, body.message, method, about)
    if reasons & _QUOTA_PROJECT and about != project:
        error = ComputeDenied(
            error.cause,
            f'{error.remedy} If that is not project "{project}", it is the quota project of your '
            f"credentials: change it with `gcloud auth application-default set-quota-project {project}`.",
        )
    error.detail, error.project = body.message, named[1] if named else ""
    return error


def _classify(status: int, reasons: set[str], message: str, method: str, project: str) -> ComputeError:
    said = f"Compute refused {method}: {quoted(message)}."
    if "CONCURRENT_OPERATIONS_QUOTA_EXCEEDED" in reasons:
        return TooManyOperations(f'Project "{project}" has too many unfinished Compute operations.')
    if status == 429 or reasons & {"rateLimitExceeded", "userRateLimitExceeded", "RATE_LIMIT_EXCEEDED"}:
        return RateLimited(f'The Compute rate quota of project "{project}" is used up for this minute.')
    if status >= 500 or status == 408:
        return ComputeUnavailable(
            f"Compute failed on {method} (HTTP {status}): {quoted(message)}.", "Try again."
        )
    if status == 401:
        return Unauthenticated("Compute did not accept the Google credentials; they may have expired.", LOGIN)
    if reasons & _DISABLED:
        return ComputeDenied(
            f'The Compute Engine API is disabled in project "{project}".',
            f"Run `gcloud services enable compute.googleapis.com --project {project}`.",
        )
    if status == 403 and "quotaExceeded" not in reasons:
        if needed := _PERMISSION.search(message):
            return PermissionMissing(
                f'The Google account lacks the IAM permission {needed[0]} in project "{project}".',
                "Grant it; `lbsync doctor` lists all that are missing.",
            )
        return ComputeDenied(said, "Check the project and the account's access with `lbsync doctor`.")
    if "resourceNotReady" in reasons:
        return Busy(said)
    if status == 404:
        return ComputeNotFound(said)
    return Rejected(said) if status in (400, 409, 412) else ComputeError(said)


def from_operation(problems: Sequence[tuple[str, str]], status: int | None) -> ComputeError:
    """`problems` are the codes and messages of an operation that is DONE and has failed."""
    codes = {code for code, _ in problems}
    detail = " ".join(message for _, message in problems)
    kind: type[ComputeError] = OperationFailed
    if "RESOURCE_NOT_READY" in codes or any("RATE" in code.split("_") for code in codes):
        kind = Busy
    elif "RESOURCE_NOT_FOUND" in codes or status == 404:
        kind = ComputeNotFound
    elif status == 400 or any(code.startswith("INVALID") for code in codes):
        kind = Rejected
    error = kind(f"The Compute operation failed ({clip(', '.join(sorted(codes)), 80)}): {quoted(detail)}.")
    error.detail = detail
    return error
