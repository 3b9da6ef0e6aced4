"""Changing a Node's taints."""

from collections.abc import Iterable

from lbsync.core.model import Node, Taint
from lbsync.kube.client import Json

_FIELDS = ("key", "effect", "value", "timeAdded")


def with_taints(taints: Iterable[Taint]) -> Json:
    """The merge patch that replaces the whole list. Send it by `edit_nodes`, or others' can be lost."""
    listed = [{name: value for name, value in zip(_FIELDS, taint, strict=True) if value} for taint in taints]
    return {"spec": {"taints": listed or None}}


def taints_after(node: Node, patch: Json) -> tuple[Taint, ...]:
    """Those that the Node has once this merge patch is made."""
    if "taints" not in (spec := patch.get("spec", {})):
        return node.taints
    return tuple(Taint(*(each.get(name, "") for name in _FIELDS)) for each in spec["taints"] or ())
