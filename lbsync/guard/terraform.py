"""The node pools that a Terraform or OpenTofu plan would take away, from the bytes of `show -json`."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import msgspec

from lbsync.core.problem import Problem
from lbsync.guard.target import Target
from lbsync.util.text import decode_text
from lbsync.util.wording import clip

# A plan of ten thousand resources is some tens of megabytes.
MAX_BYTES = 256 * 2**20
MAX_CHANGES = 200_000

_SHOW = "Run `terraform plan -out=saved`, then `terraform show -json saved`, and give its output."
_NULL = msgspec.Raw(b"null")
_NODE_POOL, _CLUSTER = "google_container_node_pool", "google_container_cluster"
_LINEAGE_LABEL = "lbsync.io/lineage"
_ACTIONS = {"no-op", "read", "create", "update", "delete", "forget"}


@dataclass(frozen=True, slots=True)
class PlannedRemoval:
    """A node pool that a plan deletes, replaces or scales to zero."""

    target: Target
    address: str
    action: str
    """`delete`, `replace` or `shrink`."""
    gateable: bool = False
    """Its successor is created first, in the same cluster, so that a gate can drain it in between."""


class _Change(msgspec.Struct):
    """What a plan does to one resource. The values stay unparsed until they are needed."""

    actions: list[str]
    before: msgspec.Raw = _NULL
    after: msgspec.Raw = _NULL
    after_unknown: msgspec.Raw = _NULL


class _ResourceChange(msgspec.Struct):
    """One entry of a plan's `resource_changes`."""

    type: str
    change: _Change
    address: str = ""
    mode: str = "managed"
    module_address: str = ""
    name: str = ""


_Helpers = dict[tuple[str, str], _Change]
"""The plan's `terraform_data` resources, by module and name."""


class _Document(msgspec.Struct):
    """The top level of a plan, or of a state file that was given by mistake."""

    format_version: str = ""
    planned_values: msgspec.Raw = _NULL
    resource_changes: list[_ResourceChange] | None = None
    errored: bool = False
    lineage: str = ""


class _Values(msgspec.Struct):
    """The attributes of a node pool or of a cluster, which holds node pools."""

    name: str | None = None
    cluster: str | None = None
    project: str | None = None
    location: str | None = None
    node_count: float | None = None
    deletion_policy: str | None = None
    instance_group_urls: list[str] | None = None
    managed_instance_group_urls: list[str] | None = None
    remove_default_node_pool: bool | None = None
    node_pool: "list[_Values] | None" = None


def parse_plan(data: bytes | bytearray) -> list[PlannedRemoval]:
    """The removals in a UTF-8 plan. Anything but a whole plan raises, since the rest may hold a deletion."""
    found: dict[tuple[str | None, ...], PlannedRemoval] = {}
    resources = _document(data).resource_changes or ()
    helpers = {(r.module_address, r.name): r.change for r in resources if r.type == "terraform_data"}
    for resource in resources:
        if resource.mode == "data" or resource.type not in (_NODE_POOL, _CLUSTER):
            continue
        try:
            removals = list(_removals(resource, helpers))
        except (ValueError, msgspec.DecodeError, RecursionError) as error:
            cause = f"The plan's entry for {clip(resource.address, 120)} cannot be read: {clip(str(error))}."
            raise Problem(cause, _SHOW) from error
        for removal in removals:
            # A cluster's entry repeats the node pools that have entries of their own.
            target = removal.target
            key = (target.project, target.location, target.cluster, target.name)
            if key not in found or found[key].gateable:
                found[key] = removal
    return list(found.values())


def _document(data: bytes | bytearray) -> _Document:
    """Parses and checks the plan's top level. Nothing is copied, so that memory stays near its size."""
    if data.startswith(b"PK\x03\x04"):
        raise Problem(
            "This is a saved plan in Terraform's binary form.",
            "Run `terraform show -json FILE` on it, and give its output.",
        )
    if data.count(b'"actions"') > MAX_CHANGES:
        raise Problem(f"The plan has more than {MAX_CHANGES:,} changes.", "Plan a part of it, with -target.")
    # Some Windows programs end a file with Ctrl-Z.
    end = len(data) - len(data[-16:]) + len(data[-16:].rstrip(b" \t\r\n\x1a"))
    try:
        document = msgspec.json.decode(memoryview(data)[:end], type=_Document)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise Problem(_why_unreadable(data, error), _SHOW) from error
    if document.resource_changes is None and document.planned_values == _NULL:
        if document.lineage or document.format_version:
            raise Problem("This is Terraform's state, not a plan.", _SHOW)
        raise Problem(_why_unreadable(data, "it has no resource_changes"), _SHOW)
    if document.format_version.partition(".")[0] not in ("", "0", "1"):
        version = clip(document.format_version, 20)
        raise Problem(f"The plan has format {version}, and lbsync reads format 1.", "Upgrade lbsync.")
    if document.errored:
        raise Problem("Planning failed, so this plan may lack changes.", f"Fix the error. {_SHOW}")
    return document


def check_size(size: int) -> None:
    if size > MAX_BYTES:
        raise Problem(
            f"The plan is larger than {MAX_BYTES // 2**20} MiB.", "Check that this is the right file."
        )


def _why_unreadable(data: bytes | bytearray, error: object) -> str:
    text = decode_text(bytes(data[:4096]), "replace").strip(" \t\r\n\x1a")
    if not text:
        return "The plan is empty; the command that wrote it may have failed."
    if text.startswith("{") and '"@level"' in text[:200]:
        return "This is the log that `terraform plan -json` streams, not a plan."
    if not text.startswith(("{", "[")):
        return f'The plan is not JSON: it begins "{clip(text, 40)}".'
    if "truncated" in str(error):
        return "The plan is cut off."
    reason = "it is nested too deeply" if isinstance(error, RecursionError) else clip(str(error))
    return f"This is not the JSON of a plan: {reason}."


def _removals(resource: _ResourceChange, helpers: _Helpers) -> Iterator[PlannedRemoval]:
    change = resource.change
    if not change.actions or not _ACTIONS.issuperset(change.actions):
        raise ValueError(f"lbsync does not know what the actions {change.actions} do")
    deleted = "delete" in change.actions
    if not deleted and "update" not in change.actions:
        return
    before = msgspec.json.decode(change.before, type=_Values)
    after = msgspec.json.decode(change.after, type=_Values | None) or _Values()
    unknown = msgspec.json.decode(change.after_unknown)
    if deleted and (before.deletion_policy or "").upper() == "ABANDON":
        return
    action = "replace" if "create" in change.actions else "delete"
    if resource.type == _CLUSTER:
        for node_pool, how in _inline_removals(before, after, unknown, action if deleted else None):
            yield PlannedRemoval(_target(node_pool, before, before.name), resource.address, how)
    elif deleted:
        target = _target(before, before, before.cluster)
        gateable = change.actions == ["create", "delete"] and not _changes_cluster(target, after)
        yield PlannedRemoval(
            target, resource.address, action, gateable and not _gate_misses(resource, helpers)
        )
    elif _shrinks(before, after, unknown):
        yield PlannedRemoval(_target(before, before, before.cluster), resource.address, "shrink")


def _inline_removals(
    before: _Values, after: _Values, unknown: Any, action: str | None
) -> Iterator[tuple[_Values, str]]:
    """The node pools removed within a cluster's entry. `action` is set if the cluster itself goes."""
    staying = {node_pool.name: place for place, node_pool in enumerate(after.node_pool or ())}
    drops_default = after.remove_default_node_pool and not before.remove_default_node_pool
    for node_pool in before.node_pool or ():
        if action:
            yield node_pool, action
        elif drops_default and node_pool.name == "default-pool":
            yield node_pool, "delete"
        elif after.node_pool is None:
            continue  # Not set by this resource.
        elif (place := staying.get(node_pool.name)) is None:
            yield node_pool, "delete"
        elif _shrinks(node_pool, after.node_pool[place], _dig(unknown, "node_pool", place)):
            yield node_pool, "shrink"


def _shrinks(before: _Values, after: _Values, unknown: Any) -> bool:
    """Whether the node pool is scaled to zero, or to a size that is known only after the apply."""
    return before.node_count != 0 and (after.node_count == 0 or _dig(unknown, "node_count") is True)


def _dig(value: Any, *path: str | int) -> Any:
    try:
        for step in path:
            value = value[step]
    except (LookupError, TypeError):
        return None
    return value


def _changes_cluster(old: Target, after: _Values) -> bool:
    new = replace(old, project=after.project or old.project, location=after.location or old.location)
    return new.in_cluster(after.cluster or "") != old


def _gate_misses(resource: _ResourceChange, helpers: _Helpers) -> bool:
    """Whether our module's gate would not drain this node pool.

    It drains only when it is created, and only Nodes labelled with its lineage's ID.
    """
    lineage, gate = (helpers.get((resource.module_address, name)) for name in ("lineage", "gate"))
    if lineage is None:
        return False  # Not our module, so the plan cannot show what its gate does.
    label = _dig(msgspec.json.decode(resource.change.before), "node_config", 0, "labels", _LINEAGE_LABEL)
    labelled = label is not None and label == _dig(msgspec.json.decode(lineage.after), "id")
    return not (labelled and gate and "create" in gate.actions)


def _target(node_pool: _Values, place: _Values, cluster: str | None) -> Target:
    if not node_pool.name:
        raise ValueError("a node pool has no name")
    urls = (*(node_pool.instance_group_urls or ()), *(node_pool.managed_instance_group_urls or ()))
    target = Target(node_pool.name, project=place.project or None, location=place.location or None)
    return target.with_groups(urls).in_cluster(cluster or "")
