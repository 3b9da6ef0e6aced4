"""The objects that stand for a GKE node pool: Config Connector's, Crossplane's and Cluster API's."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Annotated, Any, TypeVar

import msgspec

from lbsync.core.model import VmRef
from lbsync.core.names import parse_provider_id, region_of
from lbsync.core.problem import Problem
from lbsync.guard.target import Target
from lbsync.util.decoding import Shape
from lbsync.util.wording import clip

T = TypeVar("T")
Raw = bytes | msgspec.Raw

ALLOW_DELETE = "lbsync.io/allow-delete"
# Each region costs a list of its target pools. A real node pool is in only one.
MAX_REGIONS = 4


@dataclass(frozen=True, slots=True)
class Declared:
    """A node pool, as one Kubernetes object declares it."""

    target: Target
    size: float | None = None
    kept: bool = False
    """Whether deleting the object leaves the real node pool in place."""
    observed_only: bool = False
    """Whether changing the object leaves the real node pool unchanged."""
    other_cloud: bool = False
    lists_vms: bool = False
    """Whether `target.vms` is the complete list of its VMs, even when empty."""
    cluster_object: tuple[str, str] | None = None
    """The namespace and name of the ContainerCluster that holds its cluster's real name."""


class _ObjectMeta(Shape, frozen=True):
    name: Annotated[str, msgspec.Meta(min_length=1)]
    namespace: str = ""
    annotations: dict[str, str] | None = None

    def annotation(self, name: str) -> str:
        return (self.annotations or {}).get(name, "")


class _Annotated(Shape, frozen=True):
    """Any object, read only for its `metadata`."""

    metadata: _ObjectMeta


class _Groups(Shape, frozen=True):
    """The fields that list a node pool's instance groups."""

    instance_group_urls: list[str] | None = None
    managed_instance_group_urls: list[str] | None = None

    @property
    def urls(self) -> list[str]:
        return [*(self.instance_group_urls or ()), *(self.managed_instance_group_urls or ())]


class _NodePoolStatus(_Groups, frozen=True):
    """The `status` of a Config Connector or Crossplane node pool."""

    observed_state: _Groups = _Groups()
    at_provider: _Groups = _Groups()


class _ClusterRef(Shape, frozen=True):
    """Config Connector's reference to a cluster: its path, or a ContainerCluster object."""

    external: str = ""
    name: str = ""
    namespace: str = ""


class _ConnectorSpec(Shape, frozen=True):
    resource_id: str = msgspec.field(default="", name="resourceID")
    cluster_ref: _ClusterRef = _ClusterRef()
    location: str | None = None
    node_count: float | None = None


class _Connector(_Annotated, frozen=True):
    """Config Connector's ContainerNodePool."""

    spec: _ConnectorSpec = _ConnectorSpec()
    status: _NodePoolStatus | None = None


def _config_connector(raw: Raw) -> Declared:
    found = _decode(raw, _Connector)
    meta, spec, status = found.metadata, found.spec, found.status or _NodePoolStatus()
    project = meta.annotation("cnrm.cloud.google.com/project-id") or None
    target = Target(spec.resource_id or meta.name, project=project, location=spec.location or None)
    reference = spec.cluster_ref
    indirect = reference.name and not reference.external
    return Declared(
        target.in_cluster(reference.external).with_groups(status.urls + status.observed_state.urls),
        spec.node_count,
        kept=meta.annotation("cnrm.cloud.google.com/deletion-policy") == "abandon",
        cluster_object=(reference.namespace or meta.namespace, reference.name) if indirect else None,
    )


class _ForProvider(Shape, frozen=True):
    """The `spec.forProvider` of a Crossplane NodePool."""

    cluster: str = ""
    project: str | None = None
    location: str | None = None
    node_count: float | None = None


class _CrossplaneSpec(Shape, frozen=True):
    for_provider: _ForProvider = _ForProvider()
    management_policies: list[str] | None = None
    deletion_policy: str = ""


class _Crossplane(_Annotated, frozen=True):
    """Crossplane's NodePool."""

    spec: _CrossplaneSpec = _CrossplaneSpec()
    status: _NodePoolStatus | None = None


def _crossplane(raw: Raw) -> Declared:
    found = _decode(raw, _Crossplane)
    spec, wanted = found.spec, found.spec.for_provider
    name = found.metadata.annotation("crossplane.io/external-name").rpartition("/")[2] or found.metadata.name
    target = Target(name, project=wanted.project or None, location=wanted.location or None)
    policies = {"*"} if spec.management_policies is None else set(spec.management_policies)
    deletes = "Delete" in policies or ("*" in policies and spec.deletion_policy != "Orphan")
    return Declared(
        target.in_cluster(wanted.cluster).with_groups((found.status or _NodePoolStatus()).at_provider.urls),
        wanted.node_count,
        kept=not deletes,
        observed_only=policies.isdisjoint({"*", "Update"}),
    )


class _MachinePoolSpec(Shape, frozen=True):
    """The `spec` of a MachinePool or GCPManagedMachinePool."""

    node_pool_name: str = ""
    provider_ids: list[str] | None = msgspec.field(default=None, name="providerIDList")
    replicas: float | None = None


class _MachinePool(_Annotated, frozen=True):
    """Cluster API's MachinePool or GCPManagedMachinePool."""

    spec: _MachinePoolSpec = _MachinePoolSpec()


def _cluster_api(raw: Raw) -> Declared:
    found = _decode(raw, _MachinePool)
    spec, provider_ids = found.spec, found.spec.provider_ids or ()
    # Another cloud's provider ID has its own scheme. An ID with no scheme counts as a malformed GCE one.
    ours = [each for each in provider_ids if each.startswith("gce://") or "://" not in each]
    placed = [_vm(each) for each in ours]
    projects = {project for project, _ in placed}
    if len(projects) > 1:
        raise ValueError("its VMs are in several projects")
    if len({region_of(vm.zone) for _, vm in placed}) > MAX_REGIONS:
        raise ValueError(f"its VMs are in more than {MAX_REGIONS} regions")
    target = Target(spec.node_pool_name or found.metadata.name, project=min(projects, default=None))
    return Declared(
        replace(target, vms=frozenset(vm for _, vm in placed)),
        spec.replicas,
        kept="clusterctl.cluster.x-k8s.io/delete-for-move" in (found.metadata.annotations or ()),
        other_cloud=bool(provider_ids) and not ours,
        lists_vms=True,
    )


def _vm(provider_id: str) -> tuple[str, VmRef]:
    placed = parse_provider_id(provider_id)
    # A zone with no region would make the VM look like another cluster's.
    if placed is None or not region_of(placed[1].zone):
        raise ValueError(f'"{clip(provider_id, 120)}" is not the provider ID of a VM')
    return placed


KINDS: dict[tuple[str, str], Callable[[Raw], Declared]] = {
    ("container.cnrm.cloud.google.com", "containernodepools"): _config_connector,
    ("container.gcp.upbound.io", "nodepools"): _crossplane,
    ("container.gcp.m.upbound.io", "nodepools"): _crossplane,
    ("container.gcp-beta.upbound.io", "nodepools"): _crossplane,
    ("container.gcp-beta.m.upbound.io", "nodepools"): _crossplane,
    ("container.gcp.crossplane.io", "nodepools"): _crossplane,
    ("infrastructure.cluster.x-k8s.io", "gcpmanagedmachinepools"): _cluster_api,
    ("cluster.x-k8s.io", "machinepools"): _cluster_api,
}
"""The parser for each guarded kind, by API group and resource."""


def parse_object(kind: tuple[str, str], raw: Raw) -> Declared:
    try:
        return KINDS[kind](raw)
    except ValueError as error:
        raise Problem(f"The object cannot be read: {clip(str(error))}.") from error


def breaks_glass(raw: Raw) -> bool:
    """Whether the object has the allow-delete annotation.

    Reads only the metadata, so that the override also works on an otherwise malformed object.
    """
    try:
        return _decode(raw, _Annotated).metadata.annotation(ALLOW_DELETE) == "true"
    except ValueError:
        return False


class _ScaleSpec(Shape, frozen=True):
    replicas: int = 0


class _Scale(Shape, frozen=True):
    """The Scale subresource, which `kubectl scale` sends."""

    spec: _ScaleSpec = _ScaleSpec()


def parse_scale(raw: Raw) -> int:
    """A Scale's number of replicas. The field is omitted when it is zero."""
    try:
        return _decode(raw, _Scale).spec.replicas
    except ValueError as error:
        raise Problem(f"The Scale cannot be read: {clip(str(error))}.") from error


def cluster_name(container_cluster: dict[str, Any]) -> str:
    return str(
        (container_cluster.get("spec") or {}).get("resourceID") or container_cluster["metadata"]["name"]
    )


def _decode(raw: Raw, shape: type[T]) -> T:
    try:
        return msgspec.json.decode(raw, type=shape)
    except msgspec.DecodeError as error:
        raise ValueError(str(error)) from error
    except RecursionError as error:
        raise ValueError("it is nested too deeply") from error
