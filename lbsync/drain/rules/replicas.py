"""What a drain knows of a workload's replicas beyond the Pods that exist just now."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping

from lbsync.core.model import Node
from lbsync.drain.rules.state import DrainState
from lbsync.kube.objects import marks
from lbsync.kube.objects.pods import Pod, Workload


def shows_several(workload: Workload, pods: Collection[Pod]) -> bool:
    """Whether the Pods show several replicas. A rollout's extra Pod and a Job's Pods do not count."""
    holding_a_place = (pod for pod in pods if not pod.terminating or workload.kind == "StatefulSet")
    revisions = Counter(pod.revision for pod in holding_a_place)
    return workload.kind != "Job" and max(revisions.values(), default=0) > 1


class MarkedReplicated:
    """The workloads that any unfinished drain has seen with several replicas."""

    def __init__(self, nodes: Iterable[Node]) -> None:
        marked = {node.name: words for node in nodes if (words := marks.replicated(node))}
        self._named = frozenset[str]().union(*marked.values())
        self._too_many = {name for name, words in marked.items() if marks.EVERY in words}

    def has(self, workload: Workload, pods: Collection[Pod]) -> bool:
        return _word(workload) in self._named or any(pod.node in self._too_many for pod in pods)


def to_mark(state: DrainState) -> Mapping[str, Collection[str]]:
    """By leaving node, the workloads on it that have had several replicas."""
    found: defaultdict[str, set[str]] = defaultdict(set)
    for key, workload in state.workloads.items():
        for pod in workload.live if workload.had_several else ():
            if pod.node and state.inside(pod.node):
                found[pod.node].add(_word(key))
    return found


def unready_before(pods: Iterable[Pod], leaving: Iterable[Node]) -> set[Pod]:
    """The unready Pods that are older than the drain, and so are not its replacements."""
    # A Pod's creation is stated in whole seconds.
    began = min((origin.since // 1 for origin in map(marks.origin, leaving) if origin), default=math.inf)
    return {pod for pod in pods if not pod.ready and pod.created < began}


def _word(workload: Workload) -> str:
    return "/".join(workload)
