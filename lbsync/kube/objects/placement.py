"""On which nodes a Pod may run: the scheduler's fixed rules. Free capacity is not among them."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

import msgspec

from lbsync.core.model import AUTOSCALER_TAINT, Taint
from lbsync.kube.client import Kube
from lbsync.kube.objects.marks import FLIP_TAINT
from lbsync.kube.objects.records import ObjectName
from lbsync.kube.objects.selectors import LabelSelector, NodeSelectorTerms
from lbsync.kube.resources import NODES
from lbsync.util.decoding import Shape

CORDON = Taint("node.kubernetes.io/unschedulable", "NoSchedule")
_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
# These taints report a node's passing state. They do not reserve it for certain Pods.
_PASSING_TAINTS = (
    "node.kubernetes.io/",
    "node.cloudprovider.kubernetes.io/",
    "startup-taint.cluster-autoscaler.kubernetes.io/",
    "ignore-taint.cluster-autoscaler.kubernetes.io/",
    AUTOSCALER_TAINT,
    FLIP_TAINT,
)


@dataclass(frozen=True, slots=True)
class Host:
    """A Node as the scheduler sees it."""

    name: str
    labels: Mapping[str, str]
    taints: Sequence[Taint]
    schedulable: bool
    """It is Ready, and not cordoned."""


class _Toleration(Shape, frozen=True):
    key: str = ""
    operator: str = ""
    value: str = ""
    effect: str = ""

    def covers(self, taint: Taint) -> bool:
        matches = self.operator == "Exists" or self.value == taint.value
        return matches and self.key in ("", taint.key) and self.effect in ("", taint.effect)


class _NodeAffinity(Shape, frozen=True):
    """The nodes that a Pod asks for."""

    required: NodeSelectorTerms | None = msgspec.field(default=None, name=_REQUIRED)


class _PodTerm(Shape, frozen=True):
    """Pods that must not share the value of a node label, such as a zone, with this one."""

    topology_key: str = ""
    label_selector: LabelSelector | None = None


class _AntiAffinity(Shape, frozen=True):
    """The Pods that a Pod keeps away from."""

    required: list[_PodTerm] | None = msgspec.field(default=None, name=_REQUIRED)


class _Affinity(Shape, frozen=True):
    node_affinity: _NodeAffinity = _NodeAffinity()
    pod_anti_affinity: _AntiAffinity = _AntiAffinity()


@dataclass(frozen=True, slots=True)
class Placement:
    """The part of a Pod's spec that says where it may run."""

    node_selector: Mapping[str, str]
    affinity: _Affinity
    tolerations: Sequence[_Toleration]
    names_node: bool
    """Its template sets `nodeName`, so no scheduler is asked and no cordon counts."""

    @property
    def needs_labels(self) -> bool:
        affinity = self.affinity
        return bool(
            self.node_selector or affinity.node_affinity.required or affinity.pod_anti_affinity.required
        )

    def tolerates(self, taint: Taint) -> bool:
        return any(toleration.covers(taint) for toleration in self.tolerations)

    def why_nowhere(self, hosts: Collection[Host], volumes: Sequence[NodeSelectorTerms] = ()) -> str | None:
        """The rule that excludes the last host, or None if one fits. `volumes` say where each can attach."""
        if self.names_node:
            return "its nodeName"
        for name, rule in self._rules(volumes):
            if hosts and not (hosts := list(filter(rule, hosts))):
                return name
        return None

    def most_replicas(self, labels: Mapping[str, str], hosts: Collection[Host]) -> int | None:
        """How many Pods with these labels its anti-affinity lets the hosts take. None for any number."""
        terms = self.affinity.pod_anti_affinity.required or ()
        keys = [t.topology_key for t in terms if t.label_selector and t.label_selector.selects(labels)]
        if not keys:
            return None
        fitting = [host for host in hosts if all(rule(host) for _, rule in self._rules(()))]
        return min(len({host.labels.get(key, host.name) for host in fitting}) for key in keys)

    def _rules(self, volumes: Sequence[NodeSelectorTerms]) -> Iterator[tuple[str, Callable[[Host], bool]]]:
        if self.node_selector:
            yield "its nodeSelector", lambda host: self.node_selector.items() <= host.labels.items()
        if required := self.affinity.node_affinity.required:
            yield "its required node affinity", lambda host: required.selects(host.name, host.labels)
        if volumes:
            yield (
                "its volume's zone or node",
                lambda host: all(v.selects(host.name, host.labels) for v in volumes),
            )
        yield (
            "the other nodes' taints",
            lambda host: all(map(self.tolerates, filter(_is_lasting, host.taints))),
        )
        yield "a cordon or NotReady on every node that suits it", lambda host: host.schedulable


class PlacementJson(Shape, frozen=True):
    """The fields of a Pod's `spec` that `Placement` is made from."""

    node_selector: dict[str, str] | None = None
    affinity: _Affinity = _Affinity()
    tolerations: list[_Toleration] | None = None

    def placement(self, *, names_node: bool) -> Placement:
        return Placement(self.node_selector or {}, self.affinity, self.tolerations or (), names_node)


def _is_lasting(taint: Taint) -> bool:
    return taint.effect in ("NoSchedule", "NoExecute") and not taint.key.startswith(_PASSING_TAINTS)


class _LabelledName(ObjectName, frozen=True):
    labels: dict[str, str] | None = None


class _LabelledNode(Shape, frozen=True):
    """A Node, for its labels alone."""

    metadata: _LabelledName


async def node_labels(kube: Kube) -> dict[str, Mapping[str, str]]:
    """Each Node's labels, by its name. The cache keeps no labels, since only a drain needs them."""
    return {
        node.metadata.name: node.metadata.labels or {} for node in await kube.list(NODES, shape=_LabelledNode)
    }
