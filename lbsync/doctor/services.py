"""Which Services have target pools, and which would lose traffic in a drain or an upgrade."""

from collections import Counter
from collections.abc import AsyncIterator, Collection
from typing import NamedTuple

from lbsync.core.model import Endpoint, Service
from lbsync.core.ownership import target_pool_name
from lbsync.core.problem import Problem
from lbsync.doctor import daemon
from lbsync.doctor.model import Check, CheckStatus, Known, Setup
from lbsync.kube.objects.budgets import Budgets, list_budgets
from lbsync.kube.objects.pods import Pod, list_pods
from lbsync.kube.objects.shutdown import PRE_STOP_SECONDS
from lbsync.util.wording import clip, count, summarize_names

_PRE_STOP = "`lifecycle: {preStop: {sleep: {seconds: 30}}}`"
_MOVABLE = " with pods that can be evicted"
_NO_GATE = "no node gate"


class _UpgradeRisk(NamedTuple):
    """The Services that may lose connections in an upgrade for one reason."""

    keys: Collection[str]
    remedy: str


async def backing(setup: Setup, known: Known) -> AsyncIterator[Check]:
    balanced = known.with_services().balanced
    if known.target_pools is None:
        raise Problem("It needs the list of target pools.")
    backed = [service for name, service in balanced.items() if name in known.target_pools]
    others = [service for name, service in balanced.items() if name not in known.target_pools]
    local = sum(service.local for service in backed)
    summary = (
        f"Of {count(len(balanced), 'LoadBalancer Service')}, {len(backed):,} with a target pool "
        f"({local:,} Local, {len(backed) - local:,} Cluster) and {len(others):,} without"
    )
    reasons = Counter(service.other_balancer or "it does not exist (yet)" for service in others)
    why = "; ".join(f"{number:,}: {clip(reason, 130)}" for reason, number in reasons.most_common(5))
    yield Check("services", CheckStatus.OK, f"{summary} ({why})." if why else f"{summary}.")

    if lost := sorted(s.key for s in others if s.address and not s.other_balancer and not s.deleting):
        namespace, name = lost[0].split("/", 1)
        yield Check(
            "services.target-pools",
            CheckStatus.WARNING if backed else CheckStatus.FAILED,
            f"No target pool was found for {count(len(lost), 'Service')} with an address: "
            f"{summarize_names(lost)}.",
            "Check --project, --region and --compute-endpoint, and see what Google's controller says:",
            (setup.command("kubectl", "describe", "service", name, f"--namespace={namespace}"),),
            tuple(lost),
        )


async def ready_endpoints(setup: Setup, known: Known) -> AsyncIterator[Check]:
    remedy = (
        "Clients get no answer, and the pods cannot be judged. Unless that is meant, see why none is ready."
    )
    yield _risk("services.endpoints", _idle(known), _exposed(known), "zero ready endpoints", remedy)


async def pods_found(setup: Setup, known: Known) -> AsyncIterator[Check]:
    """The other checks of pods say nothing about an endpoint whose pod was not found."""
    missing = await _without_pod(known)
    if gone := sorted(key for key, endpoints in missing.items() if any(it.pod for it in endpoints)):
        summary = _have(gone, "a ready endpoint whose pod was not found")
        yield Check.unread("drain.pods", summary, "It may just have been replaced. Try again.", subjects=gone)
    if podless := sorted(missing.keys() - gone):
        summary = _have(podless, "a ready endpoint that is no pod")
        remedy = "A drain cannot move it. See for yourself that it outlasts the nodes."
        yield Check("drain.pods", CheckStatus.NOT_CHECKED, summary, remedy, subjects=tuple(podless))
    if not missing:
        yield Check("drain.pods", CheckStatus.OK, "The pod of every ready endpoint was found.")


async def replicas(setup: Setup, known: Known) -> AsyncIterator[Check]:
    remedy = (
        "A drain waits for them, unless --surge can restart their Deployment. An upgrade takes them down, "
        "and no disruption budget can prevent that. Run two replicas or more."
    )
    yield _risk("drain.replicas", _single(known), _exposed(known), "one ready endpoint", remedy)


async def disruption_budgets(setup: Setup, known: Known) -> AsyncIterator[Check]:
    movable, budgets = await _movable_pods(known), await _budgets(known)
    bare = await _unprotected(known)
    remedy = "An upgrade or a resize may evict all their pods at once. Give each a disruption budget."
    commands = []
    for service in sorted(bare, key=lambda service: service.key)[:1]:
        labels = _stable_labels(bare[service])
        selector = ",".join(f"{name}={value}" for name, value in labels.items())
        # A second budget for a Pod would block its eviction for good.
        if labels and not any(
            map(budgets.of, await list_pods(known.api_server(), service.namespace, selector))
        ):
            remedy += f" For {service.key}:"
            where = [f"--namespace={service.namespace}", f"--selector={selector}", "--max-unavailable=1"]
            commands.append(setup.command("kubectl", "create", "poddisruptionbudget", service.name, *where))
    keys, what = [service.key for service in bare], "pods under no disruption budget"
    yield _risk("drain.disruption-budgets", keys, movable, what, remedy, *commands, among=_MOVABLE)

    remedy = (
        "A drain waits for ever, and an upgrade gives up after an hour and takes the pods down. "
        "Give each pod one budget, which allows an eviction when all replicas are healthy."
    )
    blocked = [
        service.key for service, pods in movable.items() if any(_blocked(budgets, pod) for pod in pods)
    ]
    what = "a pod that its disruption budgets never let go"
    yield _risk("drain.blocking-budgets", blocked, movable, what, remedy, among=_MOVABLE)


async def pre_stop(setup: Setup, known: Known) -> AsyncIterator[Check]:
    abrupt, unjudged = await _abrupt(known), await _unjudged(known)
    what = "pods with too short a preStop delay"
    if not (abrupt or unjudged):
        yield _risk("drain.pre-stop", (), await _movable_pods(known), what, "", among=_MOVABLE)
        return
    summaries, remedies = [], []
    if abrupt:
        summaries.append(_have(abrupt, what))
        remedies.append(
            "A node gets a Local Service's traffic for about 24s after its last endpoint goes. "
            f"Give the container {_PRE_STOP}, and the pod a grace period that outlasts it. "
            "For a Cluster Service a few seconds do."
        )
    if unjudged:
        summaries.append(_have(unjudged, "a preStop hook that cannot be judged"))
        remedies.append(
            "A hook that is no plain sleep, such as /wait-shutdown, may stop the server at once. "
            f"Give the pod the annotation {PRE_STOP_SECONDS}, with the seconds for which it keeps serving."
        )
    subjects = tuple(sorted({*abrupt, *unjudged}))
    yield Check("drain.pre-stop", CheckStatus.WARNING, " ".join(summaries), " ".join(remedies), (), subjects)


async def upgrade(setup: Setup, known: Known) -> AsyncIterator[Check]:
    """GKE evicts by itself in an upgrade, so only the workloads and the node gate protect a Service."""
    risks = {reason: risk for reason, risk in (await _upgrade_risks(setup, known)).items() if risk.keys}
    keys = sorted({key for risk in risks.values() for key in risk.keys})
    unseen = sorted({*_idle(known), *await _without_pod(known)}.difference(keys))
    left_out = f"Not judged, for want of pods to read: {summarize_names(unseen, 3)}."
    if keys:
        why = "; ".join(f"{reason} ({summarize_names(risk.keys, 3)})" for reason, risk in risks.items())
        summary = f"{count(len(keys), 'Service')} may lose connections in a GKE upgrade: {why}."
        yield Check(
            "upgrade",
            CheckStatus.NOTE if risks.keys() == {_NO_GATE} else CheckStatus.WARNING,
            f"{summary} {left_out}" if unseen else summary,
            " ".join(dict.fromkeys(risk.remedy for risk in risks.values())),
            subjects=tuple(keys),
        )
    elif unseen:
        yield Check("upgrade", CheckStatus.NOT_CHECKED, left_out, subjects=tuple(unseen))
    else:
        number = count(len(_exposed(known)), "Service")
        yield Check("upgrade", CheckStatus.OK, f"Of {number}, none is set to lose connections in an upgrade.")


async def _upgrade_risks(setup: Setup, known: Known) -> dict[str, _UpgradeRisk]:
    """By reason."""
    pods, movable, budgets = await _pods(known), await _movable_pods(known), await _budgets(known)
    single = _single(known)
    useless = {service.key for service in await _unprotected(known)} | {
        service.key for service, behind in movable.items() if any(_blocked(budgets, pod) for pod in behind)
    }
    leader = await daemon.leader(setup, known.api_server())
    gated = leader and leader.gates and not leader.paused
    # Where the target pools could not be listed, any of these Services may have one.
    pooled = known.with_services().balanced if known.target_pools is None else known.target_pools
    see_above = "The drain.* checks say what each workload needs."
    drain_instead = (
        "No setting of the pods helps a DaemonSet or a Cluster Service, since GKE deletes a node that still "
        "gets their traffic: move to a new node pool with `lbsync drain` instead."
    )
    return {
        "one replica": _UpgradeRisk(single, see_above),
        "no useful disruption budget": _UpgradeRisk(useless - single, see_above),
        "too short a preStop delay": _UpgradeRisk(await _abrupt(known), see_above),
        "a preStop hook that cannot be judged": _UpgradeRisk(await _unjudged(known), see_above),
        "pods that nothing replaces": _UpgradeRisk(
            [it.key for it, behind in movable.items() if not all(pod.has_controller for pod in behind)],
            "Run bare pods from a Deployment.",
        ),
        "pods that end with their node, as a DaemonSet's do": _UpgradeRisk(
            [it.key for it, behind in pods.items() if any(pod.per_node for pod in behind)], drain_instead
        ),
        "traffic policy Cluster, which enters through nodes without its pods too": _UpgradeRisk(
            [it.key for it in _exposed(known) if not it.local], drain_instead
        ),
        _NO_GATE: _UpgradeRisk(
            [it.key for it in movable if not gated and it.local and target_pool_name(it) in pooled],
            "Run the daemon with --gate-new-nodes, so that no pod starts before its node is a member.",
        ),
    }


def _idle(known: Known) -> list[str]:
    return [service.key for service, found in _exposed(known).items() if not any(it.ready for it in found)]


async def _without_pod(known: Known) -> dict[str, list[Endpoint]]:
    """By Service key, the ready endpoints whose Pod was not found."""
    missing = {}
    exposed = _exposed(known)
    for service, pods in (await _pods(known)).items():
        names = {pod.name for pod in pods}
        if endpoints := [it for it in exposed[service] if it.ready and it.pod not in names]:
            missing[service.key] = endpoints
    return missing


def _single(known: Known) -> set[str]:
    # A Pod has an endpoint for each address family.
    return {
        service.key
        for service, endpoints in _exposed(known).items()
        if len({e.pod or e.address for e in endpoints if e.ready and e.serving}) == 1
    }


async def _abrupt(known: Known) -> list[str]:
    """A Local Service's pod must outlast the health check, and any other only kube-proxy's update."""
    return [
        service.key
        for service, pods in (await _movable_pods(known)).items()
        if any(
            it.shutdown.judged and (it.stops_abruptly if service.local else not it.shutdown.delay)
            for it in pods
        )
    ]


async def _unjudged(known: Known) -> list[str]:
    movable = await _movable_pods(known)
    return [service.key for service, pods in movable.items() if not all(pod.shutdown.judged for pod in pods)]


async def _unprotected(known: Known) -> dict[Service, Pod]:
    """The Services that a budget would help, each with a Pod that lacks one. None helps a single replica."""
    budgets = await _budgets(known)
    return {
        service: pod
        for service, pods in (await _movable_pods(known)).items()
        if len(set(pods)) > 1
        for pod in pods
        if not any(budget.keeps_one for budget in budgets.of(pod))
    }


def _blocked(budgets: Budgets, pod: Pod) -> bool:
    found = budgets.of(pod)
    return len(found) > 1 or any(budget.never_allows for budget in found)


async def _budgets(known: Known) -> Budgets:
    if known.budgets is None:
        needed = await _movable_pods(known)
        known.budgets = await list_budgets(known.api_server()) if needed else Budgets()
    return known.budgets


def _risk(
    check: str,
    keys: Collection[str],
    judged: Collection[Service],
    what: str,
    remedy: str,
    *commands: str,
    among: str = "",
) -> Check:
    if not keys:
        return Check(check, CheckStatus.OK, f"Of {count(len(judged), 'Service')}{among}, none has {what}.")
    return Check(check, CheckStatus.WARNING, _have(keys, what), remedy, commands, tuple(sorted(keys)))


def _have(keys: Collection[str], what: str) -> str:
    return f"{count(len(keys), 'Service has', 'Services have')} {what}: {summarize_names(keys, 3)}."


def _exposed(known: Known) -> dict[Service, list[Endpoint]]:
    """The Services that a load balancer may reach: all of type LoadBalancer, and the Local NodePort ones."""
    cluster = known.with_services()
    if not cluster.slices.listed:
        raise Problem("It needs the list of EndpointSlices.")
    services = (it for it in cluster.services.items.values() if it.balanced or it.node_bound)
    found = {service: cluster.endpoints(service) for service in services if not service.deleting}
    if unreadable := [service.key for service, endpoints in found.items() if endpoints is None]:
        raise Problem(f"The endpoints of {summarize_names(unreadable)} cannot be read.")
    return {service: endpoints or [] for service, endpoints in found.items()}


async def _pods(known: Known) -> dict[Service, list[Pod]]:
    if known.pods is None:
        exposed, found = _exposed(known), {}
        for namespace in sorted({service.namespace for service, endpoints in exposed.items() if endpoints}):
            pods = {pod.name: pod for pod in await list_pods(known.api_server(), namespace)}
            for service in (service for service in exposed if service.namespace == namespace):
                found[service] = [pods[it.pod] for it in exposed[service] if it.pod and it.pod in pods]
        known.pods = found
    return known.pods


async def _movable_pods(known: Known) -> dict[Service, list[Pod]]:
    """For the Services that have any, the Pods that an eviction moves."""
    movable = {it: [pod for pod in pods if not pod.per_node] for it, pods in (await _pods(known)).items()}
    return {service: pods for service, pods in movable.items() if pods}


def _stable_labels(pod: Pod) -> dict[str, str]:
    """Of the labels that name an application, and so outlast a rollout."""
    names = (
        "app",
        "k8s-app",
        "app.kubernetes.io/name",
        "app.kubernetes.io/instance",
        "app.kubernetes.io/component",
    )
    return {name: pod.labels[name] for name in names if name in pod.labels}
