"""Deployments, for restarting a rollout as `kubectl rollout restart` does."""

import math

from lbsync.kube.client import Json, Kube
from lbsync.kube.objects.pods import Pod
from lbsync.kube.objects.records import ObjectName
from lbsync.kube.resources import DEPLOYMENTS
from lbsync.util.decoding import Shape
from lbsync.util.times import format_time

SURGED_FOR = "lbsync.io/surged-for"
"""On a Deployment: the UID of the Pod that a drain has restarted it to move."""
_RESTARTED_AT = "kubectl.kubernetes.io/restartedAt"


class _DeploymentMeta(ObjectName, frozen=True):
    resource_version: str = ""
    annotations: dict[str, str] | None = None


class _RollingUpdate(Shape, frozen=True):
    """How many Pods a rollout may add and take away: a number, or a share of the replicas."""

    max_surge: int | str = "25%"
    max_unavailable: int | str = "25%"


class _Strategy(Shape, frozen=True):
    """How a Deployment replaces its Pods."""

    type: str = "RollingUpdate"
    rolling_update: _RollingUpdate = _RollingUpdate()


class _DeploymentSpec(Shape, frozen=True):
    replicas: int = 1
    paused: bool = False
    strategy: _Strategy = _Strategy()


class Deployment(Shape, frozen=True):
    metadata: _DeploymentMeta
    spec: _DeploymentSpec = _DeploymentSpec()

    def why_no_surge(self) -> str | None:
        """Why a rollout would not keep the only ready Pod until a new one is ready. None if it would."""
        spec, rolling = self.spec, self.spec.strategy.rolling_update
        if spec.paused:
            return "its rollout is paused"
        if spec.strategy.type != "RollingUpdate":
            return f"its strategy is {spec.strategy.type}"
        if not _scaled(rolling.max_surge, spec.replicas):
            return "its maxSurge is 0"
        if math.floor(_scaled(rolling.max_unavailable, spec.replicas)) >= spec.replicas:
            return "its maxUnavailable lets the old pod stop first"
        return None

    def surged_for(self, pod: Pod) -> bool:
        return (self.metadata.annotations or {}).get(SURGED_FOR) == pod.uid

    def restart(self, pod: Pod, now: float) -> Json:
        """The patch that restarts it to move this Pod. It fails if the Deployment has changed."""
        return {
            "metadata": {
                "resourceVersion": self.metadata.resource_version,
                "annotations": {SURGED_FOR: pod.uid},
            },
            "spec": {"template": {"metadata": {"annotations": {_RESTARTED_AT: format_time(now)}}}},
        }


def _scaled(amount: int | str, replicas: int) -> float:
    return amount if isinstance(amount, int) else int(amount.removesuffix("%")) * replicas / 100


async def list_deployments(kube: Kube, namespace: str) -> dict[str, Deployment]:
    """The namespace's Deployments, by name."""
    return {each.metadata.name: each for each in await kube.list(DEPLOYMENTS, namespace, shape=Deployment)}
