"""Every kind of object that stands for a node pool, for a real API server."""

import time
from typing import NamedTuple


class Kind(NamedTuple):
    group: str
    kind: str
    scope: str
    size_path: tuple[str, ...] = ()

    @property
    def resource(self):
        return f"{self.kind.lower()}s.{self.group}"

    def size(self, count):
        """A merge patch."""
        patch = count
        for key in reversed(self.size_path):
            patch = {key: patch}
        return {"spec": patch} if self.size_path else {}

    def object(self, name, count=3, **metadata):
        head = {"apiVersion": f"{self.group}/v1beta1", "kind": self.kind}
        return head | {"metadata": {"name": name, **metadata}} | self.size(count)


_CROSSPLANE = ("forProvider", "nodeCount")
CONFIG_CONNECTOR = Kind("container.cnrm.cloud.google.com", "ContainerNodePool", "Namespaced", ("nodeCount",))
MACHINE_POOL = Kind("cluster.x-k8s.io", "MachinePool", "Namespaced", ("replicas",))
KINDS = [
    CONFIG_CONNECTOR,
    Kind("container.gcp.upbound.io", "NodePool", "Cluster", _CROSSPLANE),
    Kind("container.gcp.m.upbound.io", "NodePool", "Namespaced", _CROSSPLANE),
    Kind("container.gcp-beta.upbound.io", "NodePool", "Cluster", _CROSSPLANE),
    Kind("container.gcp-beta.m.upbound.io", "NodePool", "Namespaced", _CROSSPLANE),
    Kind("container.gcp.crossplane.io", "NodePool", "Cluster", _CROSSPLANE),
    Kind("infrastructure.cluster.x-k8s.io", "GCPManagedMachinePool", "Namespaced"),
    MACHINE_POOL,
]
CONTAINER_CLUSTER = Kind(CONFIG_CONNECTOR.group, "ContainerCluster", "Namespaced")
DEFINED = [*KINDS, CONTAINER_CLUSTER]


def define(kube):
    for kind in DEFINED:
        schema = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
        version = {"name": "v1beta1", "served": True, "storage": True, "schema": {"openAPIV3Schema": schema}}
        if kind is MACHINE_POOL:
            scale = {"specReplicasPath": ".spec.replicas", "statusReplicasPath": ".status.replicas"}
            version["subresources"] = {"scale": scale}
        names = {"kind": kind.kind, "plural": kind.resource.partition(".")[0]}
        kube.create(
            {
                "apiVersion": "apiextensions.k8s.io/v1",
                "kind": "CustomResourceDefinition",
                "metadata": {"name": kind.resource},
                "spec": {"group": kind.group, "scope": kind.scope, "names": names, "versions": [version]},
            }
        )


def wait_for(condition, limit=60):
    """The API server takes a moment to act on a new webhook or role."""
    deadline = time.monotonic() + limit
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)
