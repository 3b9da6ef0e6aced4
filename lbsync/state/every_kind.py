"""One read of the cluster together with its load balancers of every kind, for a command that then ends."""

from collections.abc import Callable, Collection

from lbsync.core.backend_service import BackendGroup
from lbsync.state.backend_services import BackendServices
from lbsync.state.cache import Cache
from lbsync.state.clients import Clients
from lbsync.state.snapshot import Snapshot

GroupChoice = Callable[[Snapshot], Collection[BackendGroup]]
"""Picks the groups to read, from a snapshot that has the backend services but none of their members."""


def all_groups(snapshot: Snapshot) -> Collection[BackendGroup]:
    return snapshot.backends.groups_to_read(snapshot.owners)


async def load_with_backend_services(
    clients: Clients, *, operations: bool = False
) -> tuple[Cache, BackendServices]:
    """No group is read yet. The Services are listed last, so that a new load balancer is no orphan."""
    cache = Cache(clients)
    await cache.locate()
    backends = BackendServices(cache.compute, clients.kube)
    await backends.load_list()
    await cache.load(operations=operations)
    await backends.identify(cache.snapshot().owners)
    return cache, backends


async def read_every_kind(clients: Clients, choose: GroupChoice = all_groups) -> Snapshot:
    """`read_snapshot` with the load balancers on backend services too."""
    cache, backends = await load_with_backend_services(clients)
    await backends.load_serving(choose(cache.snapshot().with_backends(backends.view)))
    await cache.wait_for_heartbeats()
    return cache.snapshot().with_backends(backends.view)
