"""The Pods that a drain has read. They are listed when needed, and never watched.

The API server walks a whole namespace for any list in it. So only a few Services are listed by their
selectors, and for more than that the namespace is listed once.
"""

import asyncio
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

from lbsync.core.model import Endpoint, Service
from lbsync.drain.state import ServiceState
from lbsync.kube.client import Kube
from lbsync.kube.objects.pods import Pod, Workload, list_pods
from lbsync.util import clock, tasks

_AT_ONCE = 16
_FEW_SERVICES = 4
_SERVICE_FRESH, _NAMESPACE_FRESH = 10.0, 5.0
# A ready Pod that is no endpoint after this long never will be, like the followers of a leader.
_ENDPOINT_DUE = 60.0


@dataclass(frozen=True, slots=True)
class _ServicePods:
    """One Service's Pods as they were listed, with its endpoints at that time."""

    at: float
    endpoints: Sequence[Endpoint]
    pods: dict[str, Pod]


@dataclass(slots=True)
class _NamespacePods:
    """The Pods of the workloads in one namespace that have some to move."""

    due: float
    """When to list them again."""
    workloads: dict[Workload, list[Pod]]


class Pods:
    """The Pods behind the drain's Services and, with `evict_all`, those of all workloads on its nodes."""

    def __init__(self, kube: Kube) -> None:
        self._kube = kube
        self._turns = asyncio.Semaphore(_AT_ONCE)
        self._services: dict[str, _ServicePods] = {}
        self._unlisted: dict[str, dict[str, float]] = {}
        self._namespaces: dict[str, _NamespacePods] = {}
        self._searched: frozenset[str] = frozenset()
        """The nodes for which the whole cluster's Pods have been listed."""

    def of(self, service: Service) -> Mapping[str, Pod] | None:
        return found.pods if (found := self._services.get(service.key)) else None

    def workloads(
        self, nodes: Collection[str], services: Iterable[ServiceState]
    ) -> dict[Workload, list[Pod]]:
        """Those that have a Pod to move off these nodes, each with all its known Pods."""
        # Only the Services with an endpoint there are kept up to date.
        hosted = (each for each in services if any(endpoint.node in nodes for endpoint in each.endpoints))
        behind = dict.fromkeys(pod for each in hosted for pod in (self.of(each.service) or {}).values())
        found = _to_move(behind, nodes)
        for namespace in self._namespaces.values():
            found |= namespace.workloads
        return found

    def forget(self) -> None:
        self._services.clear()
        self._searched = frozenset()

    def outdate(self, namespace: str, services: Iterable[ServiceState]) -> None:
        """After a change of ours to these Services' Pods."""
        for each in services:
            self._services.pop(each.service.key, None)
        if found := self._namespaces.get(namespace):
            found.due = 0

    async def read(self, services: Collection[ServiceState], *, max_age: float = _SERVICE_FRESH) -> None:
        """Lists the Pods of those whose endpoints have changed since the last time, or that was long ago."""
        stale: defaultdict[str, list[ServiceState]] = defaultdict(list)
        for each in services:
            last = self._services.get(each.service.key)
            if last and last.endpoints == each.endpoints and clock.now() - last.at < max_age:
                continue
            if any(endpoint.pod for endpoint in each.endpoints) or (last and last.pods):
                stale[each.service.namespace].append(each)
            else:
                self._services[each.service.key] = _ServicePods(clock.now(), each.endpoints, {})
        lists = []
        for namespace, group in stale.items():
            if len(group) <= _FEW_SERVICES and all(each.service.selector for each in group):
                lists += [self._read(namespace, [each], each.service.selector) for each in group]
            else:
                lists.append(self._read(namespace, group))
        await tasks.gather(*lists)

    async def read_workloads(
        self, nodes: Collection[str], services: Collection[ServiceState], *, now: Collection[str] = ()
    ) -> set[str]:
        """Lists the namespaces that are due, and those named by `now`. Returns which it has listed.

        The Services in them get their Pods from the same lists.
        """
        in_namespace: defaultdict[str, list[ServiceState]] = defaultdict(list)
        for each in services:
            in_namespace[each.service.namespace].append(each)
        if self._searched.issuperset(nodes):
            due = sorted({*now, *(name for name, it in self._namespaces.items() if it.due <= clock.now())})
            lists = await tasks.gather(*(self._read(name, in_namespace[name]) for name in due))
            listed = dict(zip(due, lists, strict=True))
        else:
            began, listed = clock.now(), {name: [] for name in self._namespaces}
            for pod in await list_pods(self._kube, None):
                listed.setdefault(pod.namespace, []).append(pod)
            for name, pods in listed.items():
                self._note(in_namespace[name], pods, began)
            self._searched = frozenset(nodes)
        for name, pods in listed.items():
            self._namespaces.pop(name, None)
            if workloads := _to_move(pods, nodes):
                self._namespaces[name] = _NamespacePods(clock.now() + _NAMESPACE_FRESH, workloads)
        return set(listed)

    async def _read(
        self, namespace: str, services: Collection[ServiceState], selector: str = ""
    ) -> list[Pod]:
        began = clock.now()
        async with self._turns:
            pods = await list_pods(self._kube, namespace, selector)
        self._note(services, pods, began)
        return pods

    def _note(self, services: Collection[ServiceState], listed: Sequence[Pod], at: float) -> None:
        index: defaultdict[object, set[int]] = defaultdict(set)
        for number, pod in enumerate(listed if services else ()):
            for entry in (pod.name, pod.workload, *pod.labels.items()):
                index[entry].add(number)
        for each in services:
            key, selector = each.service.key, each.service.selector
            named = {endpoint.pod for endpoint in each.endpoints if endpoint.pod}
            if selector:
                numbers = set.intersection(
                    *(index[tuple(pair.split("=", 1))] for pair in selector.split(","))
                )
            else:
                owners = {listed[number].workload for name in named for number in index[name]}
                numbers = set().union(*(index[owner] for owner in owners))
            pods = [listed[number] for number in sorted(numbers)]
            since = self._unlisted.get(key, {})
            unlisted = (pod for pod in pods if pod.ready and not pod.terminating and pod.name not in named)
            since = self._unlisted[key] = {pod.uid: since.get(pod.uid, at) for pod in unlisted}
            counted = {pod.name: pod for pod in pods if at < since.get(pod.uid, at) + _ENDPOINT_DUE}
            self._services[key] = _ServicePods(at, each.endpoints, counted)


def _to_move(pods: Collection[Pod], nodes: Collection[str]) -> dict[Workload, list[Pod]]:
    found: dict[Workload, list[Pod]] = {
        pod.workload: [] for pod in pods if pod.node in nodes and not pod.per_node
    }
    for pod in pods:
        if pod.workload in found:
            found[pod.workload].append(pod)
    return found
