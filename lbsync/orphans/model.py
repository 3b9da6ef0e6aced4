"""An orphan, its parts, and how sure we are of it."""

import enum
from dataclasses import dataclass

from lbsync.gce.balancers import Kind


class Evidence(enum.Enum):
    """Why an orphan is, or is not, proven to be this cluster's and unused."""

    PROVEN = "it holds a living VM of this cluster and none of another, and serves nothing"
    HALF_DELETED = "lbsync has deleted all but its health check"
    NO_LIVING_MEMBER = "it holds no living VM, and a neighbouring cluster's broken one would look the same"
    YOUNG = "it is not known to be over an hour old, so Google's controller may still be at work on it"
    UNDESCRIBED = "it lacks Google's controller's description"
    ADDRESS_IN_USE = "a Service with no target pool of its own has its address, so it may carry traffic"
    SERVING = "a member passes its health check, so it may serve a Service that this account cannot see"
    NO_OWN_CHECK = "it has no health check of its own, so nothing tells whether it still serves"
    HEALTH_UNKNOWN = "the health of its members was not read, so it may still serve"
    LONE_CHECK = "only a health check has this name"

    @property
    def proves(self) -> bool:
        return self in (Evidence.PROVEN, Evidence.HALF_DELETED)


@dataclass(frozen=True, slots=True)
class Component:
    """A resource that belongs to an orphan alone, and is deleted with it."""

    kind: Kind
    name: str
    id: str
    """Tells it from a later resource of the same name."""


@dataclass(frozen=True, slots=True)
class Kept:
    """A resource that the load balancer uses or resembles, and that is not its own."""

    kind: Kind
    name: str
    reason: str


@dataclass(frozen=True, slots=True)
class Orphan:
    """A load balancer that has outlived its Service."""

    name: str
    evidence: Evidence
    parts: tuple[Component, ...]
    age: float | None = None
    service: str | None = None
    address: str | None = None
    members: int = 0
    living: int = 0
    kept: tuple[Kept, ...] = ()
    in_use: str | None = None
    """Why none of it may be deleted, even by name."""
    absent_firewalls: tuple[str, ...] = ()
    """Expected, and not in this project. Under Shared VPC they are in the host project."""

    @property
    def proven(self) -> bool:
        return self.evidence.proves


NOUNS: dict[Kind, str] = {
    "forwardingRules": "forwarding rule",
    "firewalls": "firewall",
    "targetPools": "target pool",
    "httpHealthChecks": "health check",
}
