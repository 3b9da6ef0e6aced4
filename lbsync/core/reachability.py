"""Whether clients can reach a Service. Reports, exit codes, metrics and rescues all derive from this."""

import enum
from collections.abc import Sequence

from lbsync.core.desired import DesiredMembers
from lbsync.core.model import Endpoint, Members, Service


class Reachability(enum.StrEnum):
    """The one state of a LoadBalancer Service, worst first."""

    DOWN = "down"
    """Its load balancer has no living member, or is gone."""
    UNREACHABLE = "unreachable"
    """It is `Local` and has ready endpoints, but none on a living member."""
    UNKNOWN = "unknown"
    """The reads cannot tell. It is never shown as well, nor as down."""
    IDLE = "idle"
    """It has no ready endpoint. That is the workload's affair, and no fault of the load balancer."""
    REACHABLE = "reachable"

    @property
    def outage(self) -> bool:
        return self in (Reachability.DOWN, Reachability.UNREACHABLE)


def reachability(
    service: Service,
    members: Members,
    endpoints: Sequence[Endpoint] | None,
    desired: DesiredMembers,
    *,
    complete: bool = True,
    follows_endpoints: bool = False,
) -> Reachability:
    """`endpoints` is None when they are not known, and `complete` false when `members` may be short.

    A load balancer that `follows_endpoints` holds only their nodes, so with none it is rightly empty.
    """
    diff = desired.diff(members)
    if follows_endpoints and not any(endpoint.ready for endpoint in endpoints or ()):
        return Reachability.UNKNOWN if endpoints is None else Reachability.IDLE
    if not diff.living:
        return Reachability.DOWN if complete and not diff.unread else Reachability.UNKNOWN
    if endpoints is None:
        return Reachability.UNKNOWN
    if not (ready := {endpoint.node for endpoint in endpoints if endpoint.ready}):
        return Reachability.IDLE
    hosts = desired.hosts(ready) & members
    if not service.local or not hosts.isdisjoint(desired.living):
        return Reachability.REACHABLE
    return Reachability.UNREACHABLE if complete and hosts.isdisjoint(diff.unread) else Reachability.UNKNOWN
