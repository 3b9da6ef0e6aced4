"""The reads that the guard's answer rests on: of the cluster, of a region alone, and of an instance group."""

from collections.abc import Mapping
from typing import Protocol

from lbsync.core.backend_service import BackendGroup, GroupMembers
from lbsync.core.load_balancer import LoadBalancer, LoadBalancerKind
from lbsync.core.model import Location, Members
from lbsync.core.plan import Priority
from lbsync.core.problem import Problem
from lbsync.gce.api import Api
from lbsync.gce.budget import Waiter
from lbsync.gce.compute import Compute
from lbsync.gce.groups import InstanceGroup, managed_vms
from lbsync.gce.records import Operation
from lbsync.state.backend_services import BackendServices
from lbsync.state.clients import Clients
from lbsync.state.every_kind import load_with_backend_services
from lbsync.state.malformed import nameless_gaps
from lbsync.state.snapshot import Snapshot
from lbsync.util import tasks

# A hint for the size of pages. A remote read cannot count the Nodes.
_REMOTE_SIZE = 1_000


class SnapshotSource(Protocol):
    """Where the check gets its reads. The webhook shares them between requests."""

    async def cluster(self) -> Snapshot: ...

    async def region(self, location: Location) -> Snapshot: ...

    async def group(self, group: InstanceGroup) -> Members | None: ...

    async def backend_groups(
        self, snapshot: Snapshot, groups: frozenset[BackendGroup], vms: Members
    ) -> Mapping[BackendGroup, GroupMembers]:
        """The members of the snapshot's `groups`, to tell whether they hold any of `vms`."""


async def read_cluster(clients: Clients) -> Snapshot:
    """No answer of the guard depends on a heartbeat, so none is read.

    Nor are the members of backend services: which of those matter depends on the node pool.
    """
    cache, backends = await load_with_backend_services(clients, operations=True)
    return cache.snapshot().with_backends(backends.view)


async def read_region(api: Api, location: Location) -> Snapshot:
    """With no Services to prove whose they are, every load balancer is foreign, and blocks."""
    compute = Compute(api, location)
    backends = BackendServices(compute, None)
    async with tasks.group() as reads:
        reads.create_task(backends.load_list())
        found = await compute.target_pools(Waiter(Priority.RESCUE), typical_size=_REMOTE_SIZE)
    load_balancers = [
        LoadBalancer(LoadBalancerKind.TARGET_POOL, pool.name, pool.members, complete=not pool.malformed)
        for pool in found.pools
    ]
    gaps = nameless_gaps(found.nameless, "target pool")
    return Snapshot(location=location, load_balancers=load_balancers, gaps=gaps).with_backends(backends.view)


async def read_group(api: Api, group: InstanceGroup) -> Members | None:
    try:
        return await managed_vms(api, group, Waiter(Priority.RESCUE))
    except Problem as error:
        raise Problem(f"Instance group {group} cannot be read. {error.cause}", error.remedy) from error


def our_operations(snapshot: Snapshot) -> list[Operation]:
    """The unfinished operations on this cluster's target pools."""
    return [
        each for name, running in snapshot.operations.items() if name in snapshot.balanced for each in running
    ]


async def wait_for_operations(api: Api, snapshot: Snapshot) -> None:
    """Returns once those that were running when the snapshot was read have ended."""
    compute = Compute(api, snapshot.location)
    await tasks.gather(
        *(compute.finished(each, Waiter(Priority.RESCUE)) for each in our_operations(snapshot))
    )
