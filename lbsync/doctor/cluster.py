"""Whether the cluster answers, and can be read."""

from collections.abc import Iterator

from lbsync.core.finding import Finding, Severity
from lbsync.core.model import Version
from lbsync.core.problem import Problem
from lbsync.doctor.facts import Facts
from lbsync.doctor.outcome import failed, need
from lbsync.util.wording import clip, count, summarize_names

# The first to serve discovery.k8s.io/v1 and policy/v1.
_OLDEST = Version(1, 21)


def access(facts: Facts) -> Iterator[Finding]:
    if isinstance(version := facts.version, Problem):
        yield failed("cluster", version)
    elif version < _OLDEST:
        yield Finding(
            "cluster", Severity.FAILED, f"Kubernetes {version} is too old.", f"Upgrade to {_OLDEST}."
        )
    else:
        server = clip(need(facts.setup.kube).transport.server)
        yield Finding("cluster", Severity.OK, f"Kubernetes {version} at {server}.")


def objects(facts: Facts) -> Iterator[Finding]:
    cluster = need(facts.cluster)
    for part, informer in cluster.informers.items():
        code = f"cluster.{informer.resource.plural}"
        if problem := facts.list_failures.get(part):
            yield failed(code, problem)
        elif number := len(informer.malformed):
            names = tuple(sorted(filter(None, informer.malformed)))
            listed = summarize_names(names) or "without a name"
            message = f"lbsync skips {count(number, 'malformed object')}: {listed}."
            yield Finding(code, Severity.DOUBT, message, "Mend or delete what is malformed.", names)
    if cluster.nodes.listed and cluster.services.listed:
        nodes, services = len(cluster.nodes.items), len(cluster.services.items)
        yield Finding(
            "cluster.objects", Severity.OK, f"{count(nodes, 'Node')}, {count(services, 'Service')}."
        )
