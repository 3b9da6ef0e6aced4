"""`--surge`: moving a workload's only ready Pod by restarting its rollout, so the new one starts first."""

from lbsync.drain.rules.state import DrainState
from lbsync.kube.objects import marks
from lbsync.kube.objects.pods import Pod


def needs_surge(state: DrainState) -> set[Pod]:
    """The Pods on leaving nodes that are their workload's only ready one, other than by the drain's doing."""
    found = set()
    for workload in state.workloads.values():
        ready = [pod for pod in workload.live if pod.ready]
        if len(ready) != 1 or not state.inside(ready[0].node) or workload.had_several:
            continue
        origin = marks.origin(state.leaving[ready[0].node or ""])
        others = (pod for pod in workload.pods if pod != ready[0])
        if not any(pod.terminating or (origin and pod.created >= origin.since) for pod in others):
            found.add(ready[0])
    return found


def is_surging(pod: Pod, state: DrainState) -> bool:
    """Whether this drain, or an earlier run of it, has restarted its Deployment for it."""
    deployment = state.deployments.get(pod.workload)
    return deployment is not None and deployment.surged_for(pod)


def why_no_surge(pod: Pod, state: DrainState) -> str | None:
    if pod.workload.kind != "Deployment":
        return f"it is a {pod.workload.kind}, not a Deployment"
    if (deployment := state.deployments.get(pod.workload)) is None:
        return "its Deployment cannot be found"
    for key in pod.claims:
        if key not in state.claims:
            return f"its claim {key} cannot be read"
        if not state.claims[key].shared:
            return f"its claim {key} can be attached to only one node"
    return deployment.why_no_surge()
