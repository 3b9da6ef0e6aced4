"""PodDisruptionBudgets, and what they mean for a Pod's eviction. A drain and `doctor` both ask here."""

from collections import defaultdict
from collections.abc import Iterable

from lbsync.kube.client import Kube
from lbsync.kube.objects.pods import Pod
from lbsync.kube.objects.records import ObjectName
from lbsync.kube.objects.selectors import LabelSelector
from lbsync.kube.resources import DISRUPTION_BUDGETS
from lbsync.util.decoding import Shape


class _BudgetSpec(Shape, frozen=True):
    """A budget's `spec`. Without a selector it selects no Pod."""

    selector: LabelSelector | None = None
    unhealthy_pod_eviction_policy: str | None = None


class _BudgetStatus(Shape, frozen=True):
    """What the disruption controller has worked out, from numbers or percentages."""

    expected_pods: int = 0
    current_healthy: int = 0
    desired_healthy: int = 0
    disruptions_allowed: int = 0


class DisruptionBudget(Shape, frozen=True):
    """A PodDisruptionBudget."""

    metadata: ObjectName
    spec: _BudgetSpec = _BudgetSpec()
    status: _BudgetStatus = _BudgetStatus()

    @property
    def never_allows(self) -> bool:
        """Whether it would refuse an eviction even if all its Pods were healthy."""
        return 0 < self.status.expected_pods <= self.status.desired_healthy

    @property
    def allows_now(self) -> bool:
        return self.status.disruptions_allowed > 0

    def holds(self, pod: Pod) -> bool:
        """Whether evicting this Pod needs one of the disruptions that it allows."""
        if pod.ready:
            return True
        always = self.spec.unhealthy_pod_eviction_policy == "AlwaysAllow"
        return pod.running and not (always or 0 < self.status.desired_healthy <= self.status.current_healthy)

    @property
    def keeps_one(self) -> bool:
        """Whether it keeps at least one Pod running. Assumed of a budget that has counted no Pod yet."""
        return self.status.desired_healthy > 0 or not self.status.expected_pods


class DisruptionBudgets:
    """Disruption budgets, indexed by one of the labels that each requires."""

    def __init__(self, budgets: Iterable[DisruptionBudget] = ()) -> None:
        self._by_label: defaultdict[object, list[DisruptionBudget]] = defaultdict(list)
        for budget in budgets:
            if selector := budget.spec.selector:
                label = next(iter((selector.match_labels or {}).items()), None)
                self._by_label[budget.metadata.namespace, label].append(budget)

    def of(self, pod: Pod) -> list[DisruptionBudget]:
        """The budgets that select the Pod. The API server never evicts a Pod that has more than one."""
        return [
            budget
            for label in (None, *pod.labels.items())
            for budget in self._by_label.get((pod.namespace, label), ())
            if budget.spec.selector and budget.spec.selector.selects(pod.labels)
        ]


async def list_budgets(kube: Kube) -> DisruptionBudgets:
    return DisruptionBudgets(await kube.list(DISRUPTION_BUDGETS, shape=DisruptionBudget))
