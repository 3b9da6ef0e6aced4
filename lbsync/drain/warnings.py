"""The waits and losses that the cluster's present state implies for a drain. Pure."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass

from lbsync.core.load_balancer import references
from lbsync.core.membership import excluded
from lbsync.drain.eviction import left_to_rivals, unschedulable
from lbsync.drain.outlook import Outlook
from lbsync.drain.surge import why_no_surge
from lbsync.drain.waits import Cause, summarize
from lbsync.guard.clearance import stranded_services
from lbsync.guard.result import STRANDED_REMEDY, backend_services_of_others
from lbsync.kube.objects import marks
from lbsync.kube.objects.pods import Pod
from lbsync.kube.objects.shutdown import PRE_STOP_SECONDS
from lbsync.util.wording import clip, count, summarize_names


@dataclass(frozen=True, slots=True)
class DrainWarning:
    """Something that the user should know before the drain begins."""

    code: str
    message: str
    subjects: tuple[str, ...]


# How long after its grace period a Pod that is still there counts as stuck.
_OVERDUE = 60.0
_Warnings = Iterator[DrainWarning | None]


def foretell(outlook: Outlook) -> Iterator[DrainWarning]:
    for find in (_load_balancers, _nodes, _services, _pods, _workloads, _budgets, _losses):
        yield from filter(None, find(outlook))


def _load_balancers(outlook: Outlook) -> _Warnings:
    snapshot, ignored = outlook.snapshot, outlook.options.ignored
    found = references(snapshot.desired.hosts(outlook.state.leaving), snapshot.load_balancers, ignored)
    others = [
        each
        for each in found
        if each.blocks and not each.load_balancer.is_target_pool and not each.load_balancer.ours
    ]
    if others:
        names = tuple(each.load_balancer.label for each in others)
        yield DrainWarning("foreign_backends", backend_services_of_others(others), names)
    found = [each for each in found if each.load_balancer.is_target_pool]
    yield _warning(
        "not_writable",
        "lbsync may not write to {}, where the nodes are listed too.",
        "target pool",
        (each.load_balancer.label for each in found if each.blocks and not each.load_balancer.writable),
    )
    yield _warning(
        "orphans",
        "The nodes stay in {}, with no Service behind; see `lbsync orphans`.",
        "orphaned target pool",
        (
            each.load_balancer.label
            for each in found
            if not each.blocks and each.load_balancer.name not in ignored
        ),
    )


def _nodes(outlook: Outlook) -> _Warnings:
    snapshot, state = outlook.snapshot, outlook.state
    labelled = (node for node in state.leaving.values() if marks.labelled_by_another(node))
    yield _wait(Cause.FOREIGN_LABEL, (node.name for node in labelled if not excluded(node, snapshot.version)))
    cordoned = all(snapshot.nodes[name].cordoned for name in state.remaining)
    yield _warning(
        "all_cordoned",
        "Evicted pods may have nowhere to go: all that remains is {}.",
        "cordoned node",
        state.remaining if cordoned and outlook.to_move else (),
    )
    occupied = {pod.node for pod in outlook.to_move} | {
        endpoint.node for each in state.services for endpoint in each.endpoints if endpoint.terminating
    }
    yield _warning(
        "not_ready",
        "Pods may never end on {}, for want of a kubelet. The drain would wait for you to force-delete them.",
        "NotReady node",
        (
            name
            for name, node in state.leaving.items()
            if state.inside(name) and not node.ready and name in occupied
        ),
    )


def _services(outlook: Outlook) -> _Warnings:
    state, options, services = outlook.state, outlook.options, outlook.snapshot.services
    for waiting in summarize(outlook.obstacles):
        yield _wait(waiting.cause, waiting.subjects, filter(None, [waiting.detail]))
    yield _wait(
        Cause.POD_NOT_FOUND,
        (
            each.service.key
            for each in state.services
            if any(state.inside(e.node) and not (e.terminating or each.pod_of(e)) for e in each.endpoints)
        ),
    )
    served = frozenset[str]().union(*(keys for name, keys in state.served.items() if state.inside(name)))
    yield _wait(
        Cause.NOT_SERVING,
        (
            each.service.key
            for each in state.services
            if each.service.node_bound and each.endpoints and {each.service.key, marks.EVERY} & served
            if not any(e.ready and e.node in state.remaining for e in each.endpoints)
            if all(pod.per_node for pod in each.live if state.inside(pod.node)) and each.pods
        ),
    )
    yield _warning(
        "health_check_fails",
        "A ready pod of {} fails the load balancer's health check. If all do, the drain will wait.",
        "Service",
        outlook.failing,
        ["`lbsync status` reports a wrong health check."],
    )
    down = [key for key in outlook.last_endpoints if options.may_evict_last(services[key])]
    kept = outlook.last_endpoints.keys() - down
    yield _warning("last_endpoint", "Only one ready endpoint in {}: expect an outage.", "Service", down)
    yield _warning(
        "last_endpoint",
        f"Only one ready endpoint in {{}}: the drain will wait for it to move. {Cause.LAST_ENDPOINT.remedy}",
        "Service",
        kept,
    )
    left = (service for service in outlook.snapshot.balanced.values() if not options.covers(service))
    yield _warning(
        "not_moved",
        "The pods of {} with the Cluster policy stay on the nodes; a drain by default moves them too.",
        "Service",
        (s.key for s in left if any(state.inside(e.node) for e in outlook.snapshot.endpoints.get(s.key, ()))),
    )
    moving = {each.service.key for each in state.services if outlook.moving(each)}
    vms = outlook.snapshot.desired.hosts(state.leaving)
    yield _warning(
        "stranded",
        "Every ready endpoint of {} stays on the nodes, so they will not be clear to delete.",
        "Service",
        () if options.accept_outage else set(stranded_services(outlook.snapshot, vms)) - moving,
        [STRANDED_REMEDY],
    )


def _pods(outlook: Outlook) -> _Warnings:
    state = outlook.state
    pods = sorted(outlook.to_move if outlook.options.evict else (), key=lambda pod: pod.key)
    yield _warning(
        "not_evictable",
        "The drain will wait for you to move {}: a pod that has no controller, or tolerates every taint, "
        "is not evicted.",
        "pod",
        (pod.key for pod in pods if not pod.has_controller or pod.tolerates_cordon),
    )
    tied = [pod for pod in pods if pod in state.nowhere and pod.has_controller and not pod.tolerates_cordon]
    yield _wait(
        Cause.NOWHERE_TO_RUN,
        (pod.key for pod in tied),
        (f"{pod.workload.key} is held by {state.nowhere[pod]}." for pod in tied),
    )
    # Wherever it runs, a StatefulSet's Pod is replaced only after its end.
    stateful = (each.pods for key, each in state.workloads.items() if key.kind == "StatefulSet")
    ending = [*outlook.ending, *(pod for pods in stateful for pod in pods if pod.node not in state.lifeless)]
    yield _warning(
        "stuck_terminating",
        "The drain will wait for {}, still terminating after the grace period. "
        "Look for a finalizer or a dead node.",
        "pod",
        (pod.key for pod in ending if pod.ends_by and outlook.now > pod.ends_by + _OVERDUE),
    )
    if outlook.options.surge:
        stuck = {pod.workload.key: why_no_surge(pod, state) for pod in outlook.alone - outlook.surged}
        reasons = sorted(f"{key}: {why}." for key, why in stuck.items())
        yield _warning("cannot_surge", "--surge cannot move {}.", "workload", stuck, reasons)


def _workloads(outlook: Outlook) -> _Warnings:
    state, limit = outlook.state, outlook.options.max_unavailable
    paced = {pod.workload for pod in outlook.evicted if pod.ready}
    workloads = {key: state.workloads[key] for key in sorted(paced)}
    pending = [wait for each in workloads.values() if (wait := unschedulable(each.pods))]
    yield _wait(Cause.UNSCHEDULABLE, (wait.subject for wait in pending), (wait.detail for wait in pending))
    yield _wait(Cause.LAST_REPLICA, (pod.workload.key for pod in outlook.last_replicas))
    later = [wait for pod, wait in left_to_rivals(state).items() if pod in outlook.movable]
    yield _wait(Cause.OTHER_DRAIN, (wait.subject for wait in later), (wait.detail for wait in later))
    accepted = state.accepting_outage(outlook.options)

    def holds_up(pods: Collection[Pod]) -> bool:
        """Whether the Pods that are unready already use up the limit, or leave only one ready."""
        counted = (pod for pod in pods if not (pod.workload in accepted and pod in state.unready_before))
        unready = sum(not (pod.ready or pod.node in state.leaving) for pod in counted)
        return unready >= limit.of(len(pods)) or (unready > 0 and sum(pod.ready for pod in pods) == 1)

    evicting = (each for each in state.services if not outlook.evicted.isdisjoint(outlook.moving(each)))
    services = {
        each.service.key for each in evicting if holds_up(each.live) and any(p.ready for p in each.live)
    }
    paced_too = workloads.items() if outlook.options.evict_all else ()
    yield _warning(
        "unready_replicas",
        "Unready pods count as moving, so the drain will wait for those of {}.",
        "workload",
        services | {key.key for key, each in paced_too if holds_up(each.live)},
        [Cause.UNREADY_REPLICAS.remedy],
    )
    yield _warning(
        "may_not_fit",
        "The other nodes are too few for the anti-affinity of {}. Unless more join, the drain will wait.",
        "workload",
        (
            key.key
            for key, each in workloads.items()
            if (most := each.pods[0].placement.most_replicas(each.pods[0].labels, outlook.hosts)) is not None
            if most < each.size
        ),
    )


def _budgets(outlook: Outlook) -> _Warnings:
    under = {pod: outlook.budgets.of(pod) for pod in outlook.evicted}
    yield _warning(
        "budgets_overlap",
        "The API server will not evict {}, under more than one disruption budget. Narrow their selectors.",
        "pod",
        (pod.key for pod, budgets in under.items() if len(budgets) > 1),
    )
    budgets = [budgets[0] for pod, budgets in under.items() if len(budgets) == 1 and budgets[0].holds(pod)]
    yield _warning(
        "budget_never_allows",
        "No eviction will ever be allowed by {}, so the drain will wait. Relax it, or add a replica.",
        "disruption budget",
        (budget.metadata.key for budget in budgets if budget.never_allows),
    )
    yield _warning(
        "budget_used_up",
        "No eviction is allowed just now by {}. The drain will wait until more pods are healthy.",
        "disruption budget",
        (budget.metadata.key for budget in budgets if not (budget.never_allows or budget.allows_now)),
    )


def _losses(outlook: Outlook) -> _Warnings:
    local = [each for each in outlook.state.services if each.service.local]
    abrupt = [(each.service.key, pod) for each in local for pod in outlook.moving(each) if pod.stops_abruptly]
    yield _warning(
        "no_pre_stop",
        "No preStop delay, or too short a one, in {}: a node gets traffic for about 24 s "
        "after its last endpoint goes, so some connections will be lost.",
        "Service",
        (key for key, pod in abrupt if pod.shutdown.judged),
    )
    yield _warning(
        "unknown_pre_stop",
        "The preStop hook of {} cannot be judged, and counts as no delay.",
        "Service",
        (key for key, pod in abrupt if not pod.shutdown.judged),
        [f"Say for how long it keeps serving with the pod annotation {PRE_STOP_SECONDS}."],
    )
    in_use = {name for name, node in outlook.state.leaving.items() if not marks.excluded_by_drain(node)}
    yield _warning(
        "daemon_set",
        "The pods of {} cannot move. Their nodes go in waves, which breaks their open connections.",
        "Service",
        (
            each.service.key
            for each in local
            if any(pod.per_node and pod.ready and pod.node in in_use for pod in outlook.inside(each))
        ),
    )
    others = set(outlook.others)
    yield _warning(
        "single_replica",
        "Only one replica in {}: expect an outage while it restarts."
        + " --surge can move a Deployment without one." * (not outlook.options.surge),
        "workload",
        (
            pod.workload.key
            for pod in outlook.evicted & others
            if pod.ready and outlook.state.workloads[pod.workload].size == 1
        ),
    )
    at_risk = outlook.at_risk
    yield _warning(
        Cause.NEEDS_CONSENT.code,
        "The emptyDir data of {} would be lost.",
        "pod",
        (pod.key for pod in at_risk if pod.empty_dir),
    )
    yield _warning(
        Cause.NEEDS_CONSENT.code,
        "The work of {}, marked as not safe to evict, would be cut short.",
        "pod",
        (pod.key for pod in at_risk if not pod.safe_to_evict),
    )
    moved = (outlook.evicted | outlook.surged) - at_risk
    yield _warning(
        "local_data",
        "The emptyDir or hostPath data of {} does not move with it.",
        "pod",
        (pod.key for pod in moved if pod.empty_dir or pod.host_path),
    )
    yield _warning(
        "not_safe_to_evict",
        "By consent, the drain moves {} despite safe-to-evict: false.",
        "pod",
        (pod.key for pod in moved if not pod.safe_to_evict),
    )
    yield _warning(
        "left_behind",
        "The drain leaves {} to end with the nodes: a pod that tolerates every taint could come back.",
        "pod",
        (pod.key for pod in others if pod.tolerates_cordon),
    )


def _wait(cause: Cause, subjects: Iterable[str], details: Iterable[str] = ()) -> DrainWarning | None:
    """The warning of a wait that is certain. It has that wait's code."""
    template = f"The drain will wait for {cause.awaited}: {{}}."
    return _warning(
        cause.code, template, cause.noun, subjects, [*list(dict.fromkeys(details))[:3], cause.remedy]
    )


def _warning(
    code: str, template: str, noun: str, subjects: Iterable[str], sentences: Iterable[str] = ()
) -> DrainWarning | None:
    if not (names := sorted(set(subjects))):
        return None
    message = template.format(f"{count(len(names), noun)} ({summarize_names(names, 3)})")
    return DrainWarning(code, " ".join([message, *map(clip, list(sentences)[:4])]), tuple(names))
