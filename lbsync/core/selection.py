"""Finding the Services that a user has named."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from lbsync.core.model import Service
from lbsync.core.ownership import Scope
from lbsync.core.problem import Problem
from lbsync.util.wording import did_you_mean, summarize_names

_LIST_THEM = "See `kubectl get services --all-namespaces`."


def find_service(services: Mapping[str, Service], name: str, namespace: str | None = None) -> Service:
    """Finds a Service by `NAMESPACE/NAME`, or by its name alone if that is unique."""
    key = f"{namespace}/{name}" if namespace and "/" not in name else name
    matches = [service for service in services.values() if key in (service.key, service.name)]
    if len(matches) > 1:
        keys = [service.key for service in matches]
        raise Problem(
            f'Several Services are named "{name}": {summarize_names(keys)}.', "Give NAMESPACE/NAME."
        )
    if matches:
        return matches[0]
    known = services if "/" in key else {service.name for service in services.values()}
    raise Problem(f'There is no Service "{key}".', did_you_mean(key, known) or _LIST_THEM)


def narrow(
    scope: Scope,
    services: Mapping[str, Service],
    names: Iterable[str],
    namespace: str | None,
    variable: str = "",
) -> Scope:
    """Limits the scope to a namespace and to named Services.

    `variable` names the environment variable that set the namespace, if one did.
    """
    known = {service.namespace for service in services.values()}
    if namespace and namespace not in known:
        source = f", which {variable} names" if variable else ""
        raise Problem(
            f'There is no Service in a namespace "{namespace}"{source}.',
            f"Unset {variable}." if variable else did_you_mean(namespace, known) or _LIST_THEM,
        )
    keys = frozenset(find_service(services, name, namespace).key for name in names)
    return replace(scope, namespace=namespace, services=keys or None)
