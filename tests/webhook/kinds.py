"""An object of each guarded kind for a node pool of a fake world, and the requests that carry them."""

import json
from dataclasses import dataclass

from lbsync_fakes.kubernetes.objects import merged
from tests.guard.worlds import groups_of

PATH = "projects/demo-project/locations/us-central1/clusters/prod"


@dataclass(frozen=True)
class Kind:
    group: str
    name: str
    namespaced: bool = True

    @property
    def plural(self):
        return self.name.lower() + "s"

    def __str__(self):
        return f"{self.plural}.{self.group}"

    def make(self, world, node_pool="blue", **patch):
        head = {"apiVersion": f"{self.group}/v1beta1", "kind": self.name, "metadata": {"name": node_pool}}
        if self.namespaced:
            head["metadata"]["namespace"] = "default"
        if self == CONNECTOR:
            spec = {"clusterRef": {"external": PATH}, "location": "us-central1", "nodeCount": 1}
            body = {"spec": spec, "status": {"instanceGroupUrls": groups_of(world, node_pool)}}
        elif self in CROSSPLANE:
            status = {"atProvider": {"instanceGroupUrls": groups_of(world, node_pool)}}
            body = {"spec": {"forProvider": {"cluster": PATH, "nodeCount": 1}}, "status": status}
        else:
            ids = [world.node(name)["spec"]["providerID"] for name in world.nodes(node_pool)]
            body = {"spec": {"providerIDList": ids} | ({"replicas": 3} if self == MACHINE_POOL else {})}
        return merged(head | body, patch)

    def sized(self, size):
        """The patch that resizes it."""
        if self in CROSSPLANE:
            return {"spec": {"forProvider": {"nodeCount": size}}}
        return {"spec": {"nodeCount" if self == CONNECTOR else "replicas": size}}

    def review(self, old, new=None, **request):
        request = {
            "uid": "0f3c",
            "resource": {"group": self.group, "version": "v1beta1", "resource": self.plural},
            "operation": "UPDATE" if new else "DELETE",
            "object": new,
            "oldObject": old,
        } | request
        document = {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request}
        return json.dumps(document).encode()


CONNECTOR = Kind("container.cnrm.cloud.google.com", "ContainerNodePool")
UPBOUND = Kind("container.gcp.upbound.io", "NodePool", namespaced=False)
CROSSPLANE = (
    UPBOUND,
    Kind("container.gcp.m.upbound.io", "NodePool"),
    Kind("container.gcp-beta.upbound.io", "NodePool", namespaced=False),
    Kind("container.gcp-beta.m.upbound.io", "NodePool"),
    Kind("container.gcp.crossplane.io", "NodePool", namespaced=False),
)
MANAGED = Kind("infrastructure.cluster.x-k8s.io", "GCPManagedMachinePool")
MACHINE_POOL = Kind("cluster.x-k8s.io", "MachinePool")
SIZED = (CONNECTOR, *CROSSPLANE, MACHINE_POOL)
KINDS = (*SIZED, MANAGED)


def annotated(key, value):
    return {"metadata": {"annotations": {key: value}}}


BREAK_GLASS = annotated("lbsync.io/allow-delete", "true")
