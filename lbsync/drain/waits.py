"""What a drain can be waiting for, and how it says so."""

import enum
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from lbsync.core.model import EXCLUDE_LABEL
from lbsync.kube.objects.pods import SAFE_TO_EVICT
from lbsync.util.wording import clip, count, summarize_names

_SHOWN = "If it lasts, see Compute's error in this wait, or run `lbsync status`."
_DOCTOR = "Check the API server and Compute with `lbsync doctor`."
_STUCK_POD = "If one is on a dead node, force-delete it."


class Cause(enum.Enum):
    """Why a drain waits: a noun for its subjects, what is awaited, and the remedy should it last.

    The name, in lower case, is its code. Those down to `EVICTION_REFUSED` are unlikely to end by themselves.
    """

    NO_NODE_REMAINS = "node", "an eligible, Ready node to remain", "Add a node pool."
    API_ERROR = "node", "the API server or Compute to answer", _DOCTOR
    MALFORMED = "object", "a malformed object to be mended", "Look at it with `kubectl get -o yaml`."
    FOREIGN_LABEL = (
        "node",
        "someone's exclude label that says false to be removed",
        f"Remove it with `kubectl label node NAME {EXCLUDE_LABEL}-`.",
    )
    LAST_ENDPOINT = (
        "Service",
        "the only ready endpoint to move",
        "Scale it up, restart its rollout (--surge does), or accept an outage with --evict-last-of.",
    )
    LAST_REPLICA = (
        "workload",
        "the last ready replica to move",
        "See why its other replicas are not ready, or accept an outage with --evict-last.",
    )
    NEEDS_CONSENT = (
        "Pod",
        "consent to lose a pod's emptyDir data or work",
        f"Give --delete-emptydir-data, or annotate the pods {SAFE_TO_EVICT}=true.",
    )
    NO_CONTROLLER = "Pod", "a Pod that nothing would replace", "Move or delete it yourself."
    TOLERATES_CORDON = (
        "Pod",
        "a Pod whose replacement could land on a drained node",
        "Narrow its tolerations, or move it yourself.",
    )
    NOWHERE_TO_RUN = (
        "Pod",
        "a Pod that no other node would take",
        "Change its workload, add or uncordon a node that suits it, or delete it yourself.",
    )
    CAME_BACK = (
        "workload",
        "a workload whose replacement landed on a leaving node",
        "Find what places it there, then run the drain again.",
    )
    UNSCHEDULABLE = "workload", "a node for a replacement", "Add nodes that suit it, or let the autoscaler."
    POD_NOT_FOUND = "Service", "an endpoint whose Pod cannot be found", "Have its owner move it."
    NOT_EVICTING = "Service", "someone else to move the pods", "Move them, or leave out --no-evict."
    EVICTION_REFUSED = (
        "Pod",
        "an eviction to be allowed",
        "If this lasts, see to the disruption budget or the policy that is quoted.",
    )
    UNKNOWN_ENDPOINTS = "Service", "endpoints that can be read", "Look at `kubectl get endpointslices -A`."
    CORDON = "node", "the cordon", "See what lifts the cordon again."
    ROOM = "target pool", "the remaining nodes to be added", _SHOWN
    BACKEND_ROOM = (
        "load balancer",
        "a remaining node to become a backend",
        "Google adds nodes and zones within ten minutes. If not, see the Service's Events.",
    )
    OTHER_DRAIN = (
        "workload",
        "an earlier drain to move its pods first",
        "Let that drain finish, or stop it. `lbsync status` shows it.",
    )
    SURGE = (
        "workload",
        "a restarted rollout to replace its pod",
        "See `kubectl rollout status deployment NAME`.",
    )
    REPLACEMENT = (
        "Service",
        "replacements to serve",
        "See why its pods are unready or fail the health check, or raise --max-unavailable.",
    )
    UNREADY_REPLICAS = (
        "workload",
        "replicas to be ready",
        "See why they are missing or unready, or raise --max-unavailable.",
    )
    TERMINATING = "Service", "terminating endpoints to end", _STUCK_POD
    NOT_SERVING = (
        "Service",
        "a serving endpoint on another node",
        "Let its workload run on the remaining nodes. `lbsync status` reports a wrong health check.",
    )
    OTHER_PODS = "Pod", "other pods to end", _STUCK_POD
    WAVE = "node", "the next wave", "Raise --max-unavailable for larger waves."
    REMOVAL = "target pool", "the nodes to be removed", _SHOWN
    BACKEND_REMOVAL = (
        "load balancer",
        "Google's controllers to remove the nodes",
        "That includes connection draining. If it lasts, see the Service's Events.",
    )
    CONNECTION_DRAINING = "load balancer", "open connections to drain", "It ends at the draining timeout."
    OPERATION = "target pool", "an operation to finish", "See `gcloud compute operations list`."
    VERIFICATION = "node", "the last read", _DOCTOR

    def __init__(self, noun: str, awaited: str, remedy: str) -> None:
        self.noun = noun
        self.awaited = awaited
        self.remedy = remedy

    @property
    def needs_person(self) -> bool:
        order = list(Cause)
        return order.index(self) <= order.index(Cause.EVICTION_REFUSED)

    @property
    def code(self) -> str:
        return self.name.lower()


@dataclass(frozen=True, slots=True)
class Wait:
    """One thing that one Service, Pod or node waits for."""

    cause: Cause
    subject: str
    """A name of the cause's noun. A target pool goes by its Service's."""
    detail: str = ""


@dataclass(frozen=True, slots=True)
class Waiting:
    """All waits of one cause."""

    cause: Cause
    subjects: tuple[str, ...]
    detail: str

    @property
    def message(self) -> str:
        who = f"{count(len(self.subjects), self.cause.noun)} ({summarize_names(self.subjects, 3)})"
        return f"Waiting for {self.cause.awaited}: {who}. {self.detail}".strip()


def summarize(waits: Iterable[Wait]) -> list[Waiting]:
    """Those that may need a person come first."""
    groups: dict[Cause, dict[str, str]] = {cause: {} for cause in Cause}
    for wait in waits:
        groups[wait.cause].setdefault(wait.subject, wait.detail)
    return [Waiting(cause, tuple(sorted(group)), _details(group)) for cause, group in groups.items() if group]


def _details(by_subject: Mapping[str, str]) -> str:
    distinct = dict.fromkeys(detail for _, detail in sorted(by_subject.items()) if detail)
    return " ".join(clip(detail) for detail in list(distinct)[:3])
