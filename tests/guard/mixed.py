"""Clusters with load balancers on backend services."""

from lbsync.core.model import EXCLUDE_LABEL
from lbsync.gce import permissions
from lbsync_fakes.backend_rules import KINDS
from lbsync_fakes.world import World

TARGET_POOL_ROLE = frozenset(
    name
    for name in permissions.READER
    if name.split(".")[1] not in ("regionBackendServices", "instanceGroups", "networkEndpointGroups")
)
"""A role that may not read backend services."""


def mixed(kinds=KINDS, *, policy="Local", **options):
    """Blue and green, three nodes each, and for each kind the Service shop/KIND with an endpoint on all."""
    world = World(**options)
    nodes = world.add_nodes("blue", 3) + world.add_nodes("green", 3)
    for kind in kinds:
        world.set_endpoints(f"shop/{kind}", ready=nodes)
        world.add_service(f"shop/{kind}", kind=kind, policy=policy)
    return world


def many_negs(services=236):
    """The most that a check can cost: every Service has a member in each of three zones."""
    world = mixed(())
    world.add_services(services, kind="internal-neg", policy="Cluster")
    return world


def excluded(world, node_pool="blue"):
    """As after a drain, once Google's controllers have followed."""
    for node in world.nodes(node_pool):
        world.label(node, EXCLUDE_LABEL, "lbsync")
    world.backends.settle()
    return world


def methods(world):
    return [call.method for call in world.compute.calls]
