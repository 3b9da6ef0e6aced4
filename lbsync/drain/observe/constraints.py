"""What ties the leaving nodes' Pods down: node labels, volumes and Deployments. Read only where needed."""

from collections.abc import Collection, Iterable, Mapping
from functools import partial

import msgspec

from lbsync.core.model import Node
from lbsync.kube.client import Kube
from lbsync.kube.objects import marks
from lbsync.kube.objects.deployments import Deployment, list_deployments
from lbsync.kube.objects.placement import Host, node_labels
from lbsync.kube.objects.pods import Pod, Workload
from lbsync.kube.objects.volumes import VolumeClaim, list_claims
from lbsync.util import clock, tasks
from lbsync.util.shared_reads import SharedReads

_FRESH = 30.0


class Constraints:
    """Reads the constraints, and says which Pods no other node would take."""

    def __init__(self, kube: Kube) -> None:
        self.claims: dict[str, VolumeClaim] = {}
        self.deployments: dict[Workload, Deployment] = {}
        self._kube = kube
        self._labels: dict[str, Mapping[str, str]] = {}
        self._reads = SharedReads[tuple[str, str], None]()
        self._outdated: dict[str, int] = {}

    async def read(self, pods: Collection[Pod], nodes: Mapping[str, Node]) -> None:
        """Reads what `nowhere` needs for these Pods, unless it was read a moment ago."""

        async def read_claims() -> None:
            self.claims = await list_claims(self._kube)

        async def read_labels() -> None:
            self._labels = {name: {} for name in nodes} | await node_labels(self._kube)

        if any(pod.claims for pod in pods):
            await self._reads.get(("claims", ""), read_claims, max_age=_FRESH)
        if any(pod.claims or pod.placement.needs_labels for pod in pods):
            after = 0 if nodes.keys() <= self._labels.keys() else clock.tick()
            await self._reads.get(("labels", ""), read_labels, after=after, max_age=_FRESH)

    async def read_deployments(self, workloads: Collection[Workload]) -> None:
        async def read(namespace: str) -> None:
            found = await list_deployments(self._kube, namespace)
            self.deployments |= {Workload("Deployment", namespace, name): it for name, it in found.items()}

        async def get(namespace: str) -> None:
            after = self._outdated.get(namespace, 0)
            await self._reads.get(
                ("deployments", namespace), partial(read, namespace), after=after, max_age=_FRESH
            )

        await tasks.gather(*map(get, sorted({it.namespace for it in workloads if it.kind == "Deployment"})))

    def outdate(self, namespaces: Iterable[str]) -> None:
        """Has the Deployments of these namespaces read again next time."""
        self._outdated |= dict.fromkeys(namespaces, clock.tick())

    def hosts(self, nodes: Mapping[str, Node], leaving: Collection[str]) -> list[Host]:
        """The nodes that are in no drain."""
        staying = (node for name, node in nodes.items() if name not in leaving and not marks.draining(node))
        return [
            Host(
                node.name,
                self._labels.get(node.name, {}),
                node.taints,
                node.ready and not marks.is_cordoned(node),
            )
            for node in staying
        ]

    def nowhere(self, pods: Collection[Pod], hosts: Collection[Host]) -> dict[Pod, str]:
        """The Pods that none of the hosts would take, each with the reason."""
        answers: dict[bytes, str | None] = {}  # Replicas share theirs.
        found = {}
        for pod in pods:
            volumes = [claim.nodes for key in pod.claims if (claim := self.claims.get(key)) and claim.nodes]
            question = msgspec.json.encode((pod.placement, volumes))
            if question not in answers:
                answers[question] = pod.placement.why_nowhere(hosts, volumes)
            if why := answers[question]:
                found[pod] = why
        return found
