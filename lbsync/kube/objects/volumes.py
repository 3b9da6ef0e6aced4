"""PersistentVolumeClaims, with where their volumes can be attached."""

from dataclasses import dataclass

from lbsync.kube.client import Kube
from lbsync.kube.objects.records import ObjectName
from lbsync.kube.objects.selectors import NodeSelectorTerms
from lbsync.kube.resources import VOLUME_CLAIMS, VOLUMES
from lbsync.util.decoding import Shape


@dataclass(frozen=True, slots=True)
class VolumeClaim:
    """A PersistentVolumeClaim."""

    nodes: NodeSelectorTerms | None
    """Where its volume can be attached. None for anywhere."""
    shared: bool
    """Whether two nodes can use it at once."""


class _ClaimSpec(Shape, frozen=True):
    volume_name: str = ""
    access_modes: list[str] | None = None


class _ClaimJson(Shape, frozen=True):
    metadata: ObjectName
    spec: _ClaimSpec = _ClaimSpec()


class _VolumeAffinity(Shape, frozen=True):
    """The zones of a disk, or the node of a local volume."""

    required: NodeSelectorTerms | None = None


class _VolumeSpec(Shape, frozen=True):
    node_affinity: _VolumeAffinity = _VolumeAffinity()


class _VolumeJson(Shape, frozen=True):
    metadata: ObjectName
    spec: _VolumeSpec = _VolumeSpec()


async def list_claims(kube: Kube) -> dict[str, VolumeClaim]:
    """All claims, by `namespace/name`."""
    claims = await kube.list(VOLUME_CLAIMS, shape=_ClaimJson)
    nodes = {
        it.metadata.name: it.spec.node_affinity.required for it in await kube.list(VOLUMES, shape=_VolumeJson)
    }
    return {
        claim.metadata.key: VolumeClaim(
            nodes.get(claim.spec.volume_name),
            shared=not {"ReadWriteMany", "ReadOnlyMany"}.isdisjoint(claim.spec.access_modes or ()),
        )
        for claim in claims
    }
