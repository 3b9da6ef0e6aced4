"""The API server's refusals, sorted by what to do about them."""

import msgspec

from lbsync.core.problem import Problem
from lbsync.util.decoding import UNREADABLE
from lbsync.util.reply import Reply
from lbsync.util.wording import clip

_IMPERSONATED = ("users", "groups", "serviceaccounts", "uids", "userextras")


class KubeError(Problem):
    """A request to the API server has failed."""

    detail = ""
    """The server's own message."""
    retry_after = 0.0


class KubeUnavailable(KubeError):
    """No usable answer. A change may or may not have been made."""


class KubeThrottled(KubeError):
    """429: the server is busy or, for an eviction, a disruption budget forbids it for now."""


class KubeDenied(KubeError):
    """The credentials or the RBAC rules are wrong, so retrying does not help."""


class Unauthorized(KubeDenied):
    """401: the credentials were not accepted."""


class Forbidden(KubeDenied):
    """403: the account is known, and may not do this."""


class KubeNotFound(KubeError):
    """404: there is no such object."""


class Conflict(KubeError):
    """It exists already, or has changed since it was read."""


class Expired(KubeError):
    """The server no longer has, or does not yet have, that resource version. List again."""


TRANSIENT = (KubeUnavailable, KubeThrottled, Conflict)
"""The errors after which it is worth reading the object again and repeating the change."""


class StatusCause(msgspec.Struct, frozen=True):
    """One of the causes that a refusal lists."""

    reason: str = ""
    message: str = ""


class StatusDetails(msgspec.Struct, frozen=True):
    """What a refusal is about."""

    kind: str = ""
    causes: list[StatusCause] | None = None


class ApiStatus(msgspec.Struct):
    """The body of a refusal."""

    code: int = 0
    message: str = ""
    reason: str = ""
    details: StatusDetails | None = None


def from_reply(reply: Reply, action: str) -> KubeError:
    """`action` reads like `list nodes`: the RBAC verb, then the resource."""
    try:
        status = msgspec.json.decode(reply.body, type=ApiStatus)
    except UNREADABLE:
        status = ApiStatus(message=reply.body[:200].decode(errors="replace"))
    status.code = reply.status
    error = from_status(status, action)
    error.retry_after = reply.retry_after
    return error


def from_status(status: ApiStatus, action: str) -> KubeError:
    detail, details = clip(status.message).rstrip("."), status.details or StatusDetails()
    causes = {cause.reason: cause.message for cause in details.causes or ()}
    said = f"The API server refused to {action} (HTTP {status.code}){': ' if detail else ''}{detail}."
    error: KubeError
    if status.code == 410 or "ResourceVersionTooLarge" in causes:
        error = Expired(said)
    elif status.code == 401:
        error = Unauthorized(
            "The API server did not accept the credentials.",
            "Log in again, or refresh the kubeconfig with `gcloud container clusters get-credentials`.",
        )
    elif status.code == 403 and details.kind in _IMPERSONATED:
        error = Forbidden(said, 'Grant the RBAC verb "impersonate", or use a context without "as".')
    elif status.code == 403 and _is_rbac_denial(status, action):
        error = not_granted(action)
    elif status.code >= 500:
        error = KubeUnavailable(said, "Try again.")
    else:
        error = {403: Forbidden, 404: KubeNotFound, 409: Conflict, 429: KubeThrottled}.get(
            status.code, KubeError
        )(said)
    error.detail = clip(causes.get("DisruptionBudget", "")) or detail
    return error


def _is_rbac_denial(status: ApiStatus, action: str) -> bool:
    """Whether a 403 comes from RBAC, and not from an admission policy or a proxy.

    Admission never sees a read. Of a write, RBAC names the resource and lists no cause, while a webhook names
    none and a ValidatingAdmissionPolicy lists one.
    """
    if status.reason != "Forbidden":
        return not status.message
    reads = action.startswith(("get ", "list ", "watch "))
    return reads or bool(status.details and status.details.kind and not status.details.causes)


def not_granted(action: str) -> Forbidden:
    return Forbidden(
        f"This account may not {action}.", "Grant that RBAC verb; `lbsync doctor` lists all that are missing."
    )


def unreachable(server: str, why: str) -> KubeUnavailable:
    return KubeUnavailable(
        f"Cannot reach the API server at {clip(server)}: {clip(why).rstrip('.') or 'timed out'}.",
        "Check the network, and that --context names the right cluster.",
    )


def unreadable(action: str, why: Exception) -> KubeUnavailable:
    return KubeUnavailable(
        f"The answer to `{action}` cannot be read: {clip(str(why))}.",
        "Check that the kubeconfig's server is a Kubernetes API server, or try again.",
    )
