"""Steps 2 to 4 of a drain, in order. Each does what can be done now, and can be entered again at any time.

Step 1 is `preview.check`, and step 5 is `Runner.verify`. The steps mark Nodes and evict Pods. Every write to
a target pool is the controller's.
"""

from collections.abc import Collection, Mapping
from functools import partial

import structlog

from lbsync.core.membership import excluded
from lbsync.core.model import Node
from lbsync.drain import replicas
from lbsync.drain.context import DrainContext, Round
from lbsync.drain.eviction import plan_evictions
from lbsync.drain.observer import any_remains
from lbsync.drain.state import DrainState
from lbsync.drain.waits import Cause, Wait
from lbsync.kube.client import Json
from lbsync.kube.objects import marks
from lbsync.kube.objects.node_patches import Edit
from lbsync.kube.objects.pods import Pod
from lbsync.util import clock, tasks
from lbsync.util.shield import to_its_end
from lbsync.util.wording import summarize_names

log = structlog.get_logger()

# Each batch costs a write to every target pool, so free nodes wait this long for those that are nearly so,
_GATHER = 60.0
# and at most this long for the last batch to leave.
_LAST_BATCH = 60.0
_FLIP_AGAIN = 120.0
_IN_MOTION = (
    Cause.REPLACEMENT,
    Cause.TERMINATING,
    Cause.NOT_SERVING,
    Cause.SURGE,
    Cause.UNREADY_REPLICAS,
    Cause.OTHER_PODS,
)


async def advance(drain: DrainContext, names: Collection[str]) -> Round:
    """One round of the steps for these Nodes. Raises a Problem when a read fails."""
    this = Round(drain.observer.look(names))
    if refusal := _no_node_remains(drain, this.state):
        this.waits += refusal
    elif this.state.leaving:
        await make_room(drain, this)
        await move_pods(drain, this)
        await take_out(drain, this)
        await alert_ingress_gce(drain, this)
        await mark_departures(drain, this)
        _note_waits(drain, this)
    return this


async def make_room(drain: DrainContext, this: Round) -> None:
    """Cordons the nodes. Meanwhile the controller adds the remaining ones to the target pools."""

    def cordon(seen: Node, node: Node) -> Json | None:
        if marks.draining(seen) and not marks.draining(node):  # It has been undrained.
            return None
        return marks.cordon(
            node, drain.driver, served.get(node.name, ()), begun, replicated.get(node.name, ())
        )

    state, served, replicated = this.state, this.state.served, _replicated(drain, this.state)
    begun = marks.Origin(drain.by, drain.controller.cache.clients.wall_time())
    edits: dict[str, Edit] = {
        name: partial(cordon, node) for name, node in state.leaving.items() if cordon(node, node)
    }
    patched = await drain.edit(edits, this, "Cordoned nodes")
    if new := [node for node in patched if not (marks.is_cordoned(node) and marks.draining(node))]:
        drain.observer.pods.forget()  # Until now, any Pod could land there.
    drain.announce(new, "DrainStarted", f"Cordoned by {drain.by}, to take it out of all load balancers.")
    await drain.plan(this)
    nodes = (this.state.leaving.get(name) for name in edits)
    this.waits += [Wait(Cause.CORDON, node.name) for node in nodes if node and not node.cordoned]
    # Another drain may have marked the remaining nodes at the same moment.
    this.waits += _no_node_remains(drain, this.state)


async def move_pods(drain: DrainContext, this: Round) -> None:
    """Evicts the Pods whose turn it is. The decision that counts is made again, from reads of this moment."""
    observer, planned = drain.observer, this.evictions.moves
    # Until all nodes are cordoned, a replacement could land on one of them.
    if this.waits or not planned:
        return
    fresh = await _read_again(drain, this)
    state, doubted = observer.look(this.state.leaving), bool(observer.doubts())
    plan, services = plan_evictions(state, drain.options), {each.service.key: each for each in state.services}

    async def move(pod: Pod, keys: list[str]) -> bool:
        behind, workload = [services[key] for key in keys], state.workloads[pod.workload]
        try:
            if pod in plan.evict:
                return await observer.disruptions.evict(pod, workload, behind, drain.may_write)
            deployment = state.deployments[pod.workload]
            return await observer.disruptions.restart(deployment, pod, workload, drain.may_write)
        finally:
            observer.pods.outdate(pod.namespace, behind)

    replicated = _replicated(drain, state)
    chosen = {
        pod: keys
        for pod, keys in plan.moves.items()
        # A Pod that seems to stand behind no Service may stand behind one that cannot be read.
        if pod in planned and (fresh.issuperset(keys) if keys else not doubted)
        if _is_marked(drain, state, pod.node or "", replicated)
    }
    results = await tasks.gather(*(move(pod, keys) for pod, keys in chosen.items()))
    moved = [pod for pod, done in zip(chosen, results, strict=True) if done]
    if evicted := [pod.key for pod in moved if pod in plan.evict]:
        log.info("Evicted pods", count=len(evicted), pods=summarize_names(evicted, 3))
    await observer.constraints.read_deployments([pod.workload for pod in plan.surge], max_age=0)
    this.acted = True
    await drain.plan(this)


async def take_out(drain: DrainContext, this: Round) -> None:
    """Labels the nodes that no Service needs any more. The controller then removes them."""
    if not _batch_is_due(drain, this) or _obstacles(drain, this.state):
        return
    await drain.observer.relist()  # That a node hosts no endpoint is known only from a list.
    await drain.plan(this)
    if _obstacles(drain, this.state):
        return
    free = {node.name: marks.exclude for node in this.exclusion.free if node.cordoned}
    with drain.pause.held():
        labelled = await drain.edit(free, this, "Labelled nodes for exclusion")
    drain.announce(
        labelled, "DrainExcluded", "No Service needs it any more, so it leaves the load balancers."
    )
    drain.last_batch, drain.free_since = clock.now(), None
    await drain.plan(this)


async def alert_ingress_gce(drain: DrainContext, this: Round) -> None:
    """Flips one node's cordon, which makes ingress-gce sync its instance groups. A label alone does not."""
    snapshot, state, backends = drain.observer.refresh(), this.state, drain.observer.backends
    cordoned = {name: node for name, node in state.leaving.items() if node.cordoned}
    out = frozenset(name for name, node in cordoned.items() if excluded(node, snapshot.version))
    known, when = drain.flipped
    again = clock.now() >= when + _FLIP_AGAIN
    if not cordoned or (out <= known and not again):
        return
    backends.note_labels(snapshot)
    name = min(out or cordoned)

    async def flip() -> None:
        if await drain.edit({name: marks.flip}, this, "Flipped a cordon"):
            await drain.edit({name: marks.end_flip}, this, "Restored the cordon")
            drain.flipped = out, clock.now()

    staying = snapshot.desired.hosts(state.remaining)
    if (out and backends.needs_flip(snapshot)) or backends.needs_flip_for_room(snapshot, staying):
        await to_its_end(flip())
        this.state = drain.observer.look(state.leaving)


async def mark_departures(drain: DrainContext, this: Round) -> None:
    """Ends step 4: notes when connection draining began, so that a later run waits only for the rest."""
    nodes = this.state.leaving
    unmarked = [node for node in nodes.values() if not marks.left_at(node)]
    times = drain.observer.backends.departures(list(filter(marks.draining, unmarked)))
    edits = {name: partial(marks.has_left, when=when) for name, when in times.items()}
    await drain.edit(edits, this, "Nodes have left the instance groups")


async def _read_again(drain: DrainContext, this: Round) -> set[str]:
    """Reads all that the planned moves rest on. Returns the keys of the Services among that."""
    observer, planned = drain.observer, this.evictions.moves
    keys, listed = {key for keys in planned.values() for key in keys}, set[str]()
    services = [each for each in this.state.services if each.service.key in keys]
    if not all(planned.values()) and not observer.doubts():
        await observer.relist()
    if drain.options.evict_all:
        namespaces = {pod.namespace for pod in planned}
        listed = await observer.pods.read_workloads(this.state.leaving, services, now=namespaces)
    await observer.pods.read([each for each in services if each.service.namespace not in listed], max_age=0)
    await observer.constraints.read_deployments([pod.workload for pod in this.evictions.surge], max_age=0)
    return keys


def _replicated(drain: DrainContext, state: DrainState) -> Mapping[str, Collection[str]]:
    """With `--no-evict-all` only Services count, and their last endpoint is kept in any case."""
    return replicas.to_mark(state) if drain.options.evict_all else {}


def _is_marked(
    drain: DrainContext, state: DrainState, name: str, replicated: Mapping[str, Collection[str]]
) -> bool:
    """Whether a Node's marks say all that a drain which takes over from this one must know."""
    node, served = state.leaving.get(name), state.served.get(name, ())
    return bool(node and not marks.cordon(node, drain.driver, served, workloads=replicated.get(name, ())))


def _batch_is_due(drain: DrainContext, this: Round) -> bool:
    now = clock.now()
    if not this.exclusion.free:
        drain.free_since = None
        return False
    if drain.free_since is None:
        drain.free_since = now
    labelled = (name for name, node in this.state.leaving.items() if marks.excluded_by_drain(node))
    out = drain.observer.snapshot.desired.hosts(labelled)
    # A wave has waited for the load balancers in which the last one served, and needs no others.
    if not this.exclusion.is_wave and now < drain.last_batch + _LAST_BATCH and drain.observer.removals(out):
        return False
    waits = (*this.evictions.waits, *this.exclusion.waits)
    more = this.evictions.moves or any(wait.cause in _IN_MOTION for wait in waits)
    return not more or now >= drain.free_since + _GATHER


def _obstacles(drain: DrainContext, state: DrainState) -> list[Wait]:
    """Reasons why no node may be excluded yet."""
    observer = drain.observer
    waits = observer.doubts()
    if not all(excluded(node, observer.snapshot.version) for node in state.leaving.values()):
        waits += observer.without_room(state)
    return waits + _no_node_remains(drain, state)


def _no_node_remains(drain: DrainContext, state: DrainState) -> list[Wait]:
    remains = any_remains(drain.observer.snapshot, state.remaining)
    return [] if remains else [Wait(Cause.NO_NODE_REMAINS, name) for name in state.leaving]


def _note_waits(drain: DrainContext, this: Round) -> None:
    state, version = this.state, drain.observer.snapshot.version
    this.acted |= bool(this.evictions.moves)
    this.waits += [
        *this.evictions.waits,
        *this.exclusion.waits,
        *(Wait(Cause.WAVE, node.name) for node in this.exclusion.free),
        *_obstacles(drain, state),
        *(
            Wait(Cause.FOREIGN_LABEL, name)
            for name, node in state.leaving.items()
            if marks.labelled_by_another(node) and not excluded(node, version)
        ),
    ]
    drain.awaited = {wait.subject for wait in this.waits}
