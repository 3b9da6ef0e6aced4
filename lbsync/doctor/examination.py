"""The order of the checks."""

from collections.abc import AsyncIterator, Callable

from lbsync.core.problem import Problem
from lbsync.doctor import capacity, cloud, cluster, daemon, quotas, rbac, reachability, services, webhook
from lbsync.doctor.model import Check, CheckStatus, Known, Setup
from lbsync.kube.errors import Forbidden

Step = Callable[[Setup, Known], AsyncIterator[Check]]

# A step that raises a Problem could not tell. What it finds wrong, it yields.
_STEPS: dict[str, Step] = {
    "cluster": cluster.access,
    "rbac": rbac.verbs,
    "cluster.objects": cluster.objects,
    "google.credentials": cloud.credentials,
    "google.location": cloud.location,
    "google.compute": cloud.compute,
    "iam": cloud.iam,
    "services": services.backing,
    reachability.REACHABLE: reachability.services,
    "daemon": daemon.lease,
    "budget": capacity.node_changes,
    "webhook": webhook.installed,
    "services.endpoints": services.ready_endpoints,
    "drain.pods": services.pods_found,
    "drain.replicas": services.replicas,
    "drain.disruption-budgets": services.disruption_budgets,
    "drain.pre-stop": services.pre_stop,
    "upgrade": services.upgrade,
    "quota": quotas.of_project,
    "quota.region": quotas.of_region,
    "quota.services": quotas.of_cluster,
}
# These read what the daemon's account is not meant to, so they are no part of a check of its access.
_FOR_PEOPLE = {"webhook", "drain.pods", "drain.disruption-budgets", "drain.pre-stop", "upgrade"}


class Examination:
    """One run of all the checks."""

    def __init__(self) -> None:
        self._checks: list[Check] = []
        self._left = dict(_STEPS)

    @property
    def checks(self) -> list[Check]:
        """Services that clients cannot reach come first. The rest keep the order in which they ran."""
        return sorted(
            self._checks,
            key=lambda it: not (it.id == reachability.REACHABLE and it.status is CheckStatus.FAILED),
        )

    @property
    def passed(self) -> bool:
        return not any(check.status is CheckStatus.FAILED or check.inconclusive for check in self.checks)

    async def run(self, setup: Setup) -> None:
        known = Known()
        for name, step in _STEPS.items():
            try:
                async for check in step(setup, known):
                    self._checks.append(check)
            except Problem as problem:
                self._checks.append(_not_checked(name, problem, known))
            del self._left[name]

    def give_up(self, why: str) -> None:
        """Accounts for the steps that `run` did not finish, if it was cancelled."""
        for name in self._left:
            self._checks.append(Check.unread(name, why))
        self._left.clear()


def _not_checked(name: str, problem: Problem, known: Known) -> Check:
    if known.in_daemons_namespace and name in _FOR_PEOPLE and isinstance(problem, Forbidden):
        summary = "The daemon's account has no need to read what this check does."
        return Check(name, CheckStatus.NOT_CHECKED, summary, "Run `lbsync doctor` with your own account too.")
    return Check.of(name, CheckStatus.NOT_CHECKED, problem)
