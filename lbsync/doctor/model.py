"""What a check says, and what the checks share."""

import enum
import shlex
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass

from lbsync.core.model import Location, Service, TargetPool
from lbsync.core.problem import Problem
from lbsync.gce.api import Api
from lbsync.kube.client import Kube
from lbsync.kube.objects.budgets import Budgets
from lbsync.kube.objects.pods import Pod
from lbsync.state.cluster import Cluster
from lbsync.state.snapshot import Snapshot


class CheckStatus(enum.StrEnum):
    """How one check came out."""

    OK = "ok"
    NOTE = "note"
    """Something optional is absent."""
    WARNING = "warning"
    FAILED = "failed"
    NOT_CHECKED = "not-checked"


@dataclass(frozen=True, slots=True)
class Check:
    """The result of one check, with its remedy."""

    id: str
    status: CheckStatus
    summary: str
    remedy: str = ""
    commands: tuple[str, ...] = ()
    """Lines for a POSIX shell."""
    subjects: tuple[str, ...] = ()
    """All the names of which the summary gives a few."""
    inconclusive: bool = False
    """Not checked, though it applies and another run could check it. The examination then does not pass."""

    @classmethod
    def of(cls, check: str, status: CheckStatus, problem: Problem) -> "Check":
        return cls(
            check, status, problem.cause, problem.remedy, inconclusive=status is CheckStatus.NOT_CHECKED
        )

    @classmethod
    def unread(
        cls, check: str, summary: str, remedy: str = "", *commands: str, subjects: Iterable[str] = ()
    ) -> "Check":
        """A check that lacks something which it needed to read."""
        return cls(
            check, CheckStatus.NOT_CHECKED, summary, remedy, commands, tuple(subjects), inconclusive=True
        )


@dataclass(frozen=True, slots=True, kw_only=True)
class Setup:
    """How the command was set up. Either connection may have failed to open."""

    kube: Kube | Problem
    gce: Api
    sign_in: Callable[[], Awaitable[object]]
    """Gets a Google token. Its result is false when the endpoint takes none."""
    wall_time: Callable[[], float]
    project: str | None = None
    region: str | None = None
    lease_namespace: str | None = None
    pod_namespace: str | None = None
    read_only: bool = False
    cluster_options: Callable[[str], Sequence[str]] = lambda _: ()
    """By program, the options that make a pasted command reach the same cluster."""

    def command(self, program: str, *arguments: str) -> str:
        return shlex.join([program, *arguments, *self.cluster_options(program)])


@dataclass(slots=True)
class Known:
    """What earlier checks have learnt. A check that lacks what it needs says "not checked"."""

    kube: Kube | None = None
    cluster: Cluster | None = None
    signed_in: bool = False
    location: Location | None = None
    target_pools: dict[str, TargetPool] | None = None
    snapshot: Snapshot | None = None
    in_daemons_namespace: bool = False
    """The command runs in a pod there, and so presumably as the daemon's account."""
    pods: dict[Service, list[Pod]] | None = None
    """Those behind each Service's endpoints."""
    budgets: Budgets | None = None

    def api_server(self) -> Kube:
        if self.kube is None:
            raise Problem("It needs access to the cluster.")
        return self.kube

    def with_services(self) -> Cluster:
        if self.cluster is None or not self.cluster.services.listed:
            raise Problem("It needs the list of Services.")
        return self.cluster

    def in_project(self) -> Location:
        if not self.signed_in:
            raise Problem("It needs Google credentials.")
        if self.location is None:
            raise Problem("It needs the project and region.", "Give --project and --region.")
        return self.location
