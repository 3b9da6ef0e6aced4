"""Step 1 of a drain: what it would do, and what the user should know before it does."""

from collections.abc import Collection
from dataclasses import dataclass

from lbsync.core.membership import excluded
from lbsync.drain.context import DrainContext
from lbsync.drain.estimate import Estimate, estimate
from lbsync.drain.observer import any_remains
from lbsync.drain.outlook import Outlook
from lbsync.drain.warnings import DrainWarning, foretell
from lbsync.kube import errors
from lbsync.kube.client import Kube
from lbsync.kube.objects import marks, reviews
from lbsync.kube.objects.budgets import Budgets, list_budgets
from lbsync.kube.objects.pods import Pod
from lbsync.kube.resources import DEPLOYMENTS
from lbsync.util import tasks


@dataclass(frozen=True, slots=True)
class Preview:
    """What a drain would do."""

    nodes: tuple[str, ...]
    remaining: int
    refused: bool
    """No eligible, Ready node would remain."""
    at_risk: frozenset[Pod]
    """The drain refuses unless someone consents to the loss of these Pods' data or work."""
    unmarked: int
    """Nodes that are yet to be cordoned or labelled."""
    pods: tuple[str, ...]
    """To be moved."""
    evictions: tuple[str, ...]
    """Those of the Pods that the drain would evict."""
    surges: tuple[str, ...]
    """The Deployments that it would restart."""
    additions: tuple[str, ...]
    """The Services whose target pools lack a remaining node."""
    removals: tuple[str, ...]
    """The Services whose target pools list a leaving node, and that we may write to."""
    backends: tuple[str, ...]
    """The load balancers of ours on backend services that list a leaving node."""
    ending: tuple[str, ...]
    """The Pods that are terminating already."""
    draining: tuple[str, ...]
    """The load balancers that have let the nodes go, and may still have connections to them."""
    estimate: Estimate
    warnings: tuple[DrainWarning, ...]

    @property
    def has_work(self) -> bool:
        return bool(
            self.unmarked or self.pods or self.removals or self.backends or self.ending or self.draining
        )


async def check(drain: DrainContext, names: Collection[str]) -> Preview:
    """It only reads. Raises a Problem when the account lacks a permission that the drain needs."""
    outlook = await _read(drain, frozenset(names))
    clients, snapshot, state = drain.controller.cache.clients, outlook.snapshot, outlook.state
    await tasks.gather(*(_check_may_restart(clients.kube, pod) for pod in outlook.surging))
    vms, staying = snapshot.desired.hosts(names), snapshot.desired.hosts(state.remaining)
    synced = [each for each in snapshot.load_balancers if each.writable]
    additions = sorted(each.label for each in synced if names and not staying <= each.members)
    removals = sorted(each.label for each in synced if not vms.isdisjoint(each.members))
    # Until it is labelled, an eligible node is also added to the target pools that lack it.
    leaving_from = len(removals if vms.isdisjoint(snapshot.desired.wanted) else synced)
    return Preview(
        nodes=tuple(sorted(state.leaving)),
        remaining=len(state.remaining),
        refused=bool(names) and not any_remains(snapshot, state.remaining),
        at_risk=frozenset(outlook.at_risk),
        unmarked=sum(
            bool(marks.cordon(node, drain.driver) or marks.exclude(node))
            or not excluded(node, snapshot.version)
            for node in state.leaving.values()
        ),
        pods=tuple(sorted(pod.key for pod in outlook.to_move)),
        evictions=tuple(sorted(pod.key for pod in outlook.evicted)),
        surges=tuple(sorted(pod.workload.key for pod in outlook.surging)),
        additions=tuple(additions),
        removals=tuple(removals),
        backends=tuple(sorted(each.label for each in outlook.backends)),
        ending=tuple(sorted(pod.key for pod in outlook.ending)),
        draining=tuple(sorted(it.subject for it in drain.observer.backends.connection_draining(snapshot))),
        estimate=estimate(outlook, len(additions), leaving_from, clients.gce.budget.writes.limit),
        warnings=tuple(foretell(outlook)),
    )


async def _read(drain: DrainContext, names: frozenset[str]) -> Outlook:
    observer, options = drain.observer, drain.options
    if names:
        await observer.backends.load(observer.refresh().desired.hosts(names))
        observer.refresh().raise_if_none_found()
    services = observer.look(names).services
    if options.evict_all:
        await observer.pods.read_workloads(names, services)
    await observer.pods.read(services, max_age=float("inf"))
    await observer.read_constraints(names, services)
    moves = options.evict and observer.pods.workloads(names, services)
    budgets = await list_budgets(drain.controller.cache.clients.kube) if moves else Budgets()
    hosted = (each for each in services if any(endpoint.node in names for endpoint in each.endpoints))
    failing = await observer.health.failing({each.service.key: each.endpoints for each in hosted})
    state, doubts = observer.look(sorted(names)), observer.doubts()
    hosts = observer.constraints.hosts(observer.snapshot.nodes, names)
    cramped = observer.backends.without_room(
        observer.snapshot, observer.snapshot.desired.hosts(state.remaining)
    )
    obstacles = [*doubts, *cramped, *observer.backends.connection_draining(observer.snapshot)]
    now = drain.controller.cache.clients.wall_time()
    return Outlook(observer.snapshot, state, options, budgets, hosts, obstacles, failing, now)


async def _check_may_restart(kube: Kube, pod: Pod) -> None:
    if not await reviews.may(kube, "patch", DEPLOYMENTS, namespace=pod.namespace, name=pod.workload.name):
        raise errors.not_granted(f"patch {DEPLOYMENTS} in namespace {pod.namespace}, which --surge needs")
