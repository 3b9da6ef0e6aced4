"""`--hold-scale-down`: the autoscaler deletes a VM only after it has left the `Local` target pools."""

from functools import partial
from typing import NoReturn

from lbsync.controllers.node_reconciler import NodePatch, NodePatches, reconcile_nodes
from lbsync.core.model import NO_MEMBERS, Members, Node
from lbsync.core.ownership import why_not_synced
from lbsync.kube.client import Json
from lbsync.kube.objects import marks
from lbsync.kube.objects.node_patches import MayWrite
from lbsync.state.snapshot import Snapshot
from lbsync.sync.controller import Controller


async def keep_holds(controller: Controller, enabled: bool, *, may_write: MayWrite) -> NoReturn:
    """Keeps the annotation that makes the autoscaler delay deleting a node.

    When not enabled, it only clears those of an earlier run, which would delay every scale-down.
    """
    await reconcile_nodes(controller.cache, partial(_holds, controller) if enabled else _leftovers, may_write)


def _holds(controller: Controller, snapshot: Snapshot) -> NodePatches:
    nodes = snapshot.nodes.values()
    tainted = [node for node in nodes if node.scaling_down and _has_hold(node)]
    listed = _listed(controller, snapshot) if tainted else NO_MEMBERS
    lift = [
        NodePatch(node, _lift_hold, "Letting the autoscaler delete nodes")
        for node in tainted
        if node.vm not in listed
    ]
    # The autoscaler reads the annotation before it taints. After that it is too late to add one.
    bare = [node for node in nodes if not node.scaling_down and not _has_hold(node)]
    hold = [NodePatch(node, _add_hold, "Holding nodes against scale-down") for node in bare]
    return NodePatches(lift + hold, again_in=1.0 if tainted else None)


def _leftovers(snapshot: Snapshot) -> NodePatches:
    clear = partial(marks.delay_deletion, wanted=False)
    held = filter(_has_hold, snapshot.nodes.values())
    return NodePatches([NodePatch(node, clear, "Clearing holds against scale-down") for node in held])


def _listed(controller: Controller, snapshot: Snapshot) -> Members:
    """The VMs in some `Local` target pool that we sync, or about to be."""
    groups = {
        pool.members
        for pool, service in snapshot.ours()
        if service.local and not why_not_synced(service, pool, controller.scope)
    }
    return NO_MEMBERS.union(
        *groups, *(write.step.members for write in controller.in_flight if write.service.local)
    )


def _has_hold(node: Node) -> bool:
    return marks.DELAY_DELETION in node.marks


def _add_hold(node: Node) -> Json | None:
    return None if node.scaling_down else marks.delay_deletion(node, wanted=True)


def _lift_hold(node: Node) -> Json | None:
    return marks.delay_deletion(node, wanted=False) if node.scaling_down else None
