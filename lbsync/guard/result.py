"""The guard's verdict on one node pool, with its message and remedy."""

import enum
import shlex
from collections.abc import Collection
from dataclasses import dataclass, field, replace

from lbsync.core.load_balancer import Reference, count_by_kind
from lbsync.core.model import NO_MEMBERS, Members, Node
from lbsync.core.ownership import Ownership
from lbsync.core.problem import Problem
from lbsync.guard.clearance import Clearance
from lbsync.guard.target import Target
from lbsync.util.wording import clip, count, summarize_names

STRANDED_REMEDY = "Have its pods run on other nodes, or give --accept-outage."


class GuardVerdict(enum.StrEnum):
    """Whether a node pool may be deleted."""

    CLEAR = "clear"
    REFUSED = "refused"
    UNKNOWN = "unknown"
    OTHER_CLUSTER = "other-cluster"


@dataclass(frozen=True, slots=True)
class GuardResult:
    """The verdict on one node pool, with what it rests on."""

    target: Target
    verdict: GuardVerdict
    vms: Members = NO_MEMBERS
    nodes: tuple[Node, ...] = ()
    clearance: Clearance = field(default_factory=Clearance)
    problem: Problem | None = None
    """Why it cannot tell."""
    notes: tuple[str, ...] = ()
    proven: bool = False
    """Whether `nodes` are surely this node pool's, and not those of a namesake in another cluster."""
    remote: bool = False

    @property
    def references(self) -> tuple[Reference, ...]:
        return self.clearance.references

    @property
    def blocking(self) -> list[Reference]:
        return [reference for reference in self.references if reference.blocks]

    @property
    def message(self) -> str:
        name = f'"{clip(self.target.name, 80)}"'
        match self.verdict:
            case GuardVerdict.CLEAR:
                where = "no load balancer that blocks" if self.references else "no load balancer"
                rest = ". Its Services cannot be seen from here" if self.remote else ", and can be deleted"
                return f"Node pool {name} ({count(len(self.vms), 'VM')}) is in {where}{rest}."
            case GuardVerdict.UNKNOWN:
                cause = self.problem.cause if self.problem else ""
                return f"Cannot tell whether node pool {name} can be deleted. {cause}"
            case GuardVerdict.OTHER_CLUSTER:
                target = self.target
                where = "/".join(filter(None, (target.project, target.location, target.cluster)))
                return f"Node pool {name} belongs to another cluster{f' ({clip(where, 160)})' * bool(where)}."
        blocking, joining, stranded = self.blocking, self.clearance.joining, self.clearance.stranded
        if blocking:
            said = f"Node pool {name} is still in {_counted(blocking)}."
        elif draining := self.clearance.draining:
            said = f"The drain of node pool {name} has {count(len(draining), 'node')} to go."
        elif joining:
            said = f"Node pool {name} has eligible nodes, which are due to join {count_by_kind(joining)}."
        elif held := self.clearance.held:
            nodes = f"{count(len(held), 'node')} ({summarize_names(held)})"
            said = f"Node pool {name} has {nodes} from which pods are still being evicted."
        else:
            said = f"Node pool {name} is still needed."
        if exclusive := [reference for reference in blocking if reference.exclusive]:
            said += f" {_names(exclusive)} would be left with no node at all."
        return f"{said} {describe_stranded(stranded)}" if stranded else said

    @property
    def remedy(self) -> str:
        if self.verdict is not GuardVerdict.REFUSED:
            return self.problem.remedy if self.problem else ""
        if self.blocking and all(map(_in_managed_group, self.blocking)):
            return _managed_group_remedy(self.blocking)
        if self.remote:
            kind = "load balancer" if self.blocking != _on_target_pools(self.blocking) else "target pool"
            pinned = list(filter(_in_managed_group, self.blocking))
            return (
                f"Run `{self.drain_command}` in its own cluster, then delete it. Delete any orphaned or "
                f"hand-made {kind} that still lists it, or give the webhook --ignore-load-balancer."
            ) + (f" {_managed_group_remedy(pinned)}" if pinned else "")
        if self.clearance.held and not replace(self.clearance, held=()).blocked:
            return f"Try again once the hold has ended, or take it over with `{self.drain_command}`."
        return f"Run `{self.drain_command}`, then delete it. {self.manual_steps}".strip()

    @property
    def manual_steps(self) -> str:
        """What to do about the load balancers that a drain does not take the nodes out of by itself."""
        steps = []
        if read_only := _on_target_pools(self._blocking(Ownership.READ_ONLY)):
            steps.append(
                f"lbsync does not write to {_counted(read_only)} of ignored or departing "
                "Services; Google's controller follows a drain in its own time."
            )
        if foreign := _on_target_pools(self._blocking(Ownership.FOREIGN)):
            steps.append(
                f"No Service of this cluster owns {_counted(foreign)}: take the VMs out with "
                "`gcloud compute target-pools remove-instances`, or give --ignore-load-balancer."
            )
        if orphans := _on_target_pools(self._blocking(Ownership.ORPHAN)):
            steps.append(orphans_in_use(orphans))
        return " ".join(filter(None, [*steps, backend_services_of_others(self.blocking)]))

    @property
    def drain_command(self) -> str:
        """Names the Nodes' own node pools, since a guarded object may be named otherwise."""
        names = sorted({node.node_pool for node in self.nodes if node.node_pool}) or [self.target.name]
        return shlex.join(["lbsync", "drain", *(clip(name, 80) for name in names[:3])])

    @property
    def warnings(self) -> list[str]:
        found = list(self.notes)
        if leaked := [
            each for each in self._not_blocking(Ownership.ORPHAN) if each.load_balancer.is_backend_service
        ]:
            found.append(f"Listed by {_counted(leaked)} whose Service is gone; see `lbsync orphans`.")
        if orphans := _on_target_pools(self._not_blocking(Ownership.ORPHAN)):
            found.append(f"Listed by orphaned {_noun(orphans)} {_names(orphans)}; see `lbsync orphans`.")
        if ignored := [
            it for it in self.references if not (it.blocks or it.load_balancer.ownership is Ownership.ORPHAN)
        ]:
            found.append(f"Listed by ignored {_noun(ignored)} {_names(ignored)}.")
        return found

    def _blocking(self, ownership: Ownership) -> list[Reference]:
        return [r for r in self.references if r.blocks and r.load_balancer.ownership is ownership]

    def _not_blocking(self, ownership: Ownership) -> list[Reference]:
        return [r for r in self.references if not r.blocks and r.load_balancer.ownership is ownership]


def describe_stranded(services: Collection[str]) -> str:
    return (
        f"Every ready endpoint of {count(len(services), 'Service')} ({summarize_names(services)}) is there."
    )


def orphans_in_use(references: list[Reference]) -> str:
    """Says why orphans that list the VMs block the deletion, and what to do."""
    first = references[0].load_balancer
    return (
        f"Orphaned {_noun(references)} {_names(references)} may still carry traffic: {first.in_use}. "
        "Take the VMs out with `gcloud compute target-pools remove-instances` once other nodes are in, "
        "or give --ignore-load-balancer."
    )


def _names(references: list[Reference]) -> str:
    return summarize_names({reference.load_balancer.label for reference in references})


def backend_services_of_others(blocking: list[Reference]) -> str:
    """The remedy for the backend services in `blocking` that belong to no Service."""
    others = [
        each for each in blocking if each.load_balancer.is_backend_service and not each.load_balancer.ours
    ]
    steps = [_managed_group_remedy(pinned)] if (pinned := list(filter(_in_managed_group, others))) else []
    if rest := [each for each in others if not _in_managed_group(each)]:
        in_use = next((f" ({why})" for each in rest if (why := each.load_balancer.in_use)), "")
        steps.append(
            f"No Service of this cluster owns {_counted(rest)}{in_use}. If a drain leaves the VMs there, "
            "take them out of its groups, or give --ignore-load-balancer."
        )
    return " ".join(steps)


def _in_managed_group(reference: Reference) -> bool:
    return bool(reference.load_balancer.in_managed_groups & reference.members)


def _managed_group_remedy(references: list[Reference]) -> str:
    return (
        f"No drain can take the nodes out of {_names(references)}: the backend is the node pool's own "
        "managed instance group. Attach another with `gcloud compute backend-services add-backend` and "
        "detach this one with `remove-backend`, or give --ignore-load-balancer."
    )


def _on_target_pools(references: list[Reference]) -> list[Reference]:
    return [reference for reference in references if reference.load_balancer.is_target_pool]


def _noun(references: list[Reference]) -> str:
    kind = "target pool" if references == _on_target_pools(references) else "load balancer"
    return kind if len(references) == 1 else f"{kind}s"


def _counted(references: list[Reference]) -> str:
    return count_by_kind(reference.load_balancer for reference in references)
