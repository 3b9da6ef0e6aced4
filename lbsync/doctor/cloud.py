"""Google credentials, the project and region, the Compute API, and IAM."""

import shlex
from collections.abc import AsyncIterator

from lbsync.core.location import locate
from lbsync.core.plan import Priority
from lbsync.core.problem import Problem
from lbsync.doctor.model import Check, CheckStatus, Known, Setup
from lbsync.gce import errors, permissions
from lbsync.gce.budget import Waiter
from lbsync.gce.compute import Compute
from lbsync.gce.project import held_permissions
from lbsync.kube.objects.reviews import user_name
from lbsync.util.wording import count, summarize_names

_GCLOUD_USER = '"user:$(gcloud config get-value account)"'
_GOOGLE_ACCOUNT = r"--output=jsonpath={.metadata.annotations.iam\.gke\.io/gcp-service-account}"


async def credentials(setup: Setup, known: Known) -> AsyncIterator[Check]:
    try:
        found = await setup.sign_in()
    except Problem as problem:
        yield Check.of("google.credentials", CheckStatus.FAILED, problem)
        return
    known.signed_in = True
    if found:
        yield Check("google.credentials", CheckStatus.OK, "The application default credentials give a token.")
    else:
        yield Check("google.credentials", CheckStatus.NOT_CHECKED, "A plain-HTTP endpoint is sent none.")


async def location(setup: Setup, known: Known) -> AsyncIterator[Check]:
    nodes = known.cluster.nodes if known.cluster and known.cluster.nodes.listed else None
    if nodes is None and not (setup.project and setup.region):
        raise Problem("It needs the list of Nodes.", "Or give --project and --region.")
    try:
        known.location = locate(
            nodes.items.values() if nodes else (), project=setup.project, region=setup.region
        )
    except Problem as problem:
        yield Check.of("google.location", CheckStatus.FAILED, problem)
        return
    project, region = known.location
    source = "which the Nodes are in" if nodes and nodes.items else "as given"
    yield Check("google.location", CheckStatus.OK, f'Project "{project}", region "{region}", {source}.')


async def compute(setup: Setup, known: Known) -> AsyncIterator[Check]:
    api = Compute(setup.gce, known.in_project())
    size = len(known.cluster.nodes.items) if known.cluster else 0
    try:
        found = await api.target_pools(Waiter(Priority.BACKGROUND), typical_size=size)
    except Problem as problem:
        known.signed_in = not isinstance(problem, errors.Unauthenticated)
        yield Check.of("google.compute", CheckStatus.FAILED, problem)
        return
    known.target_pools = {pool.name: pool for pool in found.pools}
    yield Check("google.compute", CheckStatus.OK, f"The region has {count(len(found.pools), 'target pool')}.")


async def iam(setup: Setup, known: Known) -> AsyncIterator[Check]:
    project = known.in_project().project
    try:
        held = await held_permissions(setup.gce, project, permissions.PURPOSE)
    except errors.ComputeError as error:
        yield _unanswered(project, error)
        return
    roles = {
        "reader": (permissions.READER, "Every command", CheckStatus.FAILED),
        "writer": (
            permissions.WRITER,
            "Changing a target pool's members",
            CheckStatus.NOTE if setup.read_only else CheckStatus.FAILED,
        ),
        "orphan-deleter": (permissions.ORPHAN_DELETER, "Only `orphans --delete`", CheckStatus.NOTE),
    }
    pod = await _pods_member(setup, known)
    whom = "the pod's Google service account" if pod else "your gcloud account; for another, change --member"
    for role, (needed, use, severity) in roles.items():
        name, missing = f"iam.{role}", tuple(sorted(needed - held))
        lacks = f"Lacks {summarize_names(missing, len(missing))}."
        if not missing:
            yield Check(name, CheckStatus.OK, f"Holds all {count(len(needed), 'permission')}.")
        elif pod and needed is permissions.ORPHAN_DELETER:
            yield Check(name, severity, lacks, f"{use} needs this role. Keep it for people.", (), missing)
        else:
            grant = _grant(project, role, needed, pod or _GCLOUD_USER)
            yield Check(name, severity, lacks, f"{use} needs this role. Grant it to {whom}:", grant, missing)


async def _pods_member(setup: Setup, known: Known) -> str | None:
    """As a shell word. A remedy is pasted outside the pod, where gcloud is signed in as someone else."""
    user = await user_name(known.kube) if known.kube and setup.pod_namespace else None
    match (user or "").split(":"):
        case ["system", "serviceaccount", namespace, name]:
            where = f"--namespace={namespace}"
            read = setup.command("kubectl", "get", "serviceaccount", name, where, _GOOGLE_ACCOUNT)
            return f'"serviceAccount:$({read})"'
    return None


def _unanswered(project: str, error: errors.ComputeError) -> Check:
    why = errors.quoted(error.detail or error.cause)
    summary = f"Resource Manager did not say which permissions are held: {why}."
    if not isinstance(error, errors.ComputeDenied):
        return Check.unread("iam", summary, error.remedy)
    enable = ["gcloud", "services", "enable", "cloudresourcemanager.googleapis.com"]
    enable.append(f"--project={error.project or project}")
    return Check.unread("iam", summary, "If its API is disabled:", shlex.join(enable))


def _grant(project: str, role: str, needed: frozenset[str], member: str) -> tuple[str, ...]:
    name = "lbsync." + role.replace("-", "_")
    role_flags = shlex.join([name, f"--project={project}", f"--permissions={','.join(sorted(needed))}"])
    binding = shlex.join([project, f"--role=projects/{project}/roles/{name}", "--condition=None"])
    return (
        f"gcloud iam roles create {role_flags} || gcloud iam roles update {role_flags}",
        f"gcloud projects add-iam-policy-binding {binding} --member={member}",
    )
