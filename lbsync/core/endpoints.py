"""Counting a Service's replicas by its endpoints."""

from collections.abc import Iterable
from dataclasses import replace

from lbsync.core.model import Endpoint


def one_for_each_pod(endpoints: Iterable[Endpoint]) -> list[Endpoint]:
    """One endpoint for each Pod, which counts as ready only if the Pod is.

    A dual-stack Pod is in two slices, and the less ready endpoint is kept.
    """
    found: dict[object, Endpoint] = {}
    corrected = (
        replace(each, ready=False) if each.ready and not each.available else each for each in endpoints
    )
    for endpoint in sorted(corrected, key=lambda each: (each.ready, each.address)):
        found.setdefault((endpoint.pod, endpoint.pod_uid) if endpoint.pod else endpoint, endpoint)
    return list(found.values())


def is_single_replica(endpoints: Iterable[Endpoint]) -> bool:
    return sum(each.ready for each in one_for_each_pod(endpoints)) == 1
