"""Whether the cluster answers, and can be read."""

from collections.abc import AsyncIterator

from lbsync.core.model import Version
from lbsync.core.problem import Problem
from lbsync.doctor.model import Check, CheckStatus, Known, Setup
from lbsync.state.cluster import Cluster
from lbsync.util.wording import clip, count, summarize_names

# The first to serve discovery.k8s.io/v1 and policy/v1.
_OLDEST = Version(1, 21)


async def access(setup: Setup, known: Known) -> AsyncIterator[Check]:
    try:
        if isinstance(setup.kube, Problem):
            raise setup.kube
        version = await setup.kube.version()
    except Problem as problem:
        yield Check.of("cluster", CheckStatus.FAILED, problem)
        return
    known.kube = setup.kube
    if version < _OLDEST:
        yield Check(
            "cluster", CheckStatus.FAILED, f"Kubernetes {version} is too old.", f"Upgrade to {_OLDEST}."
        )
    else:
        yield Check(
            "cluster", CheckStatus.OK, f"Kubernetes {version} at {clip(setup.kube.transport.server)}."
        )


async def objects(setup: Setup, known: Known) -> AsyncIterator[Check]:
    cluster = known.cluster = Cluster(known.api_server())
    for informer in cluster.informers.values():
        name = f"cluster.{informer.resource.plural}"
        try:
            await informer.load()
        except Problem as problem:
            yield Check.of(name, CheckStatus.FAILED, problem)
            continue
        malformed = sorted(filter(None, informer.malformed))
        if number := len(informer.malformed):
            names = summarize_names(malformed) or "without a name"
            summary = f"lbsync skips {count(number, 'malformed object')}: {names}."
            yield Check.unread(name, summary, "Mend or delete what is malformed.", subjects=malformed)
    if cluster.nodes.listed and cluster.services.listed:
        nodes, services = len(cluster.nodes.items), len(cluster.services.items)
        yield Check(
            "cluster.objects", CheckStatus.OK, f"{count(nodes, 'Node')}, {count(services, 'Service')}."
        )
