"""Which project and region a cluster lives in."""

from collections.abc import Collection
from dataclasses import replace

from lbsync.core.model import Location, Node
from lbsync.core.names import region_of
from lbsync.core.problem import Problem
from lbsync.util.wording import clip, summarize_names


def locate(nodes: Collection[Node], *, project: str | None = None, region: str | None = None) -> Location:
    """The cluster's project and region, from the Nodes' provider IDs.

    `project` and `region` choose among several, and must match at least one Node.
    """
    placed = {(node.project, region_of(node.vm.zone)) for node in nodes if node.vm and node.project}
    if not placed:
        return _without_nodes(nodes, project, region)
    # Provider IDs spell the project by its ID, so a project number cannot be checked against them.
    numbered = project is not None and project.isdigit()
    named = _choose("project", {p for p, _ in placed}, None if numbered else project)
    region = _choose("region", {r for p, r in placed if p == named}, region)
    return Location(project or named, region)


def confine(nodes: Collection[Node], location: Location) -> list[Node]:
    """The Nodes, with `vm` cleared on those outside `location`: no target pool here can list them."""
    zones = {node.vm.zone for node in nodes if node.vm}
    here = {zone for zone in zones if region_of(zone) == location.region}
    numbered = location.project.isdigit()

    def elsewhere(node: Node) -> bool:
        return bool(node.vm and not (node.vm.zone in here and (numbered or node.project == location.project)))

    return [replace(node, vm=None) if elsewhere(node) else node for node in nodes]


def _without_nodes(nodes: Collection[Node], project: str | None, region: str | None) -> Location:
    elsewhere = [node for node in nodes if node.provider_id and not node.provider_id.startswith("gce://")]
    if elsewhere:
        raise Problem(
            f'This cluster is not on GCE: Node "{clip(elsewhere[0].name)}" has the provider ID '
            f'"{clip(elsewhere[0].provider_id)}".',
            "Choose a GKE cluster with --context.",
        )
    if project and region:
        return Location(project, region)
    if nodes:
        raise Problem(
            "This cluster does not seem to be on GCE: no Node has a gce:// provider ID.",
            "Choose a GKE cluster with --context.",
        )
    raise Problem(
        "The cluster has no Nodes to tell its project and region from.", "Give --project and --region."
    )


def _choose(what: str, found: set[str], given: str | None) -> str:
    if given in found:
        return given
    if given is not None:
        raise Problem(
            f'The Nodes are in {what} {summarize_names(found)}, not in "{clip(given)}".',
            f"Leave out --{what}, or choose the right cluster with --context.",
        )
    if len(found) > 1:
        raise Problem(
            f"The Nodes are in {len(found)} {what}s: {summarize_names(found)}.",
            f"Give --{what} to say which holds the target pools.",
        )
    return next(iter(found))
