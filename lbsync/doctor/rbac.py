"""Each verb of the RBAC table, asked of the API server for the account that runs the command."""

import json
import shlex
import zlib
from collections.abc import AsyncIterator

from lbsync.doctor import daemon
from lbsync.doctor.model import Check, CheckStatus, Known, Setup
from lbsync.kube import errors
from lbsync.kube.access_rules import RULES, AccessRule, Feature
from lbsync.kube.client import Kube
from lbsync.kube.objects.reviews import may, user_name
from lbsync.util import tasks
from lbsync.util.wording import summarize_names

_FOR_READERS = (Feature.READ, Feature.STATUS, Feature.DOCTOR)
_UNKNOWN_USER = '"${KUBERNETES_USER:?}"'


async def verbs(setup: Setup, known: Known) -> AsyncIterator[Check]:
    kube = known.api_server()
    namespace = setup.lease_namespace or await _installed_in(setup, kube)
    asked = list(dict.fromkeys((r, verb) for rules in RULES.values() for r in rules for verb in r.verbs))
    answers = await tasks.gather(*(_allowed(kube, rule, verb, namespace) for rule, verb in asked))
    denied = {question for question, allowed in zip(asked, answers, strict=True) if not allowed}
    user = await user_name(kube) if denied else None

    for feature, rules in RULES.items():
        lacking = {rule: [verb for verb in rule.verbs if (rule, verb) in denied] for rule in rules}
        missing = [f"{verb} {rule.plural}" for rule in rules for verb in lacking[rule]]
        if not missing:
            held = "; ".join(f"{', '.join(rule.verbs)} {rule.plural}" for rule in rules)
            yield Check(f"rbac.{feature}", CheckStatus.OK, f"May {held}.")
        elif setup.read_only and feature not in _FOR_READERS:
            summary = f"May not {summarize_names(missing, 8)}."
            yield Check(f"rbac.{feature}", CheckStatus.NOTE, summary, subjects=tuple(missing))
        else:
            grants = (_grant(setup, r, lacking[r], namespace, user) for r in rules if lacking[r])
            yield Check(
                f"rbac.{feature}",
                CheckStatus.FAILED if feature is Feature.READ else CheckStatus.WARNING,
                f"May not {summarize_names(missing, 8)}.",
                "A cluster administrator can grant it"
                + (":" if feature is Feature.READ else ", if this account is to use the feature:"),
                tuple(line for lines in grants for line in lines),
                tuple(missing),
            )


async def _installed_in(setup: Setup, kube: Kube) -> str:
    try:
        leases = await daemon.find(setup, kube)
    except errors.KubeError:
        leases = []
    return leases[0].namespace if leases else setup.pod_namespace or "default"


async def _allowed(kube: Kube, rule: AccessRule, verb: str, namespace: str) -> bool:
    where = namespace if rule.own_namespace else ""
    return await may(kube, verb, rule.resource, namespace=where, name=rule.name or "", sub=rule.subresource)


def _grant(setup: Setup, rule: AccessRule, missing: list[str], namespace: str, user: str | None) -> list[str]:
    kind, where = ("role", [f"--namespace={namespace}"]) if rule.own_namespace else ("clusterrole", [])
    role = "-".join(["lbsync", *missing, rule.plural.replace("/", "-"), *filter(None, [rule.name])])
    if rule.custom:
        create = _apply_cluster_role(setup, role, rule, missing)
    else:
        resource = f"{rule.resource}/{rule.subresource}".removesuffix("/")
        what = [f"--verb={','.join(missing)}", f"--resource={resource}"]
        if rule.name:
            what.append(f"--resource-name={rule.name}")
        create = setup.command("kubectl", "create", kind, role, *what, *where)
    # A second user's binding to the same role needs a name of its own.
    binding = f"{role}-{zlib.crc32((user or '').encode()):08x}"
    return [
        create,
        setup.command("kubectl", "create", f"{kind}binding", binding, f"--{kind}={role}", *where)
        + f" --user={shlex.quote(user) if user else _UNKNOWN_USER}",
    ]


def _apply_cluster_role(setup: Setup, name: str, rule: AccessRule, missing: list[str]) -> str:
    """`kubectl create clusterrole` refuses a kind that is not installed."""
    role = {
        "apiVersion": "rbac.authorization.k8s.io/v1",
        "kind": "ClusterRole",
        "metadata": {"name": name},
        "rules": [{"apiGroups": [rule.resource.group], "resources": [rule.plural], "verbs": missing}],
    }
    return f"echo {shlex.quote(json.dumps(role))} | {setup.command('kubectl', 'apply', '--filename=-')}"
