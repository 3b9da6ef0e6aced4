"""The Pods that a drain has read. They are listed when needed, and never watched.

The API server walks a whole namespace for any list in it. So only a few Services are listed by their
selectors, and for more than that the namespace is listed once.
"""

import asyncio
from collections import defaultdict
from collections.abc import Collection, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass

from lbsync.core.model import Endpoint, Service
from lbsync.drain.rules.state import ServiceState
from lbsync.kube.client import Kube
from lbsync.kube.objects.pods import Pod, Workload, list_pods
from lbsync.util import clock, tasks
from lbsync.util.shared_reads import Read, SharedReads

_AT_ONCE = 16
_FEW_SERVICES = 4
_SERVICE_FRESH, _NAMESPACE_FRESH = 10.0, 5.0
# A ready Pod that is no endpoint after this long never will be, like the followers of a leader.
_ENDPOINT_DUE = 60.0


@dataclass(frozen=True, slots=True)
class _ServicePods:
    """One Service's Pods as they were listed, with its endpoints at that time."""

    listed: int
    """The tick."""
    endpoints: Sequence[Endpoint]
    pods: dict[str, Pod]


class Pods:
    """The Pods behind the drain's Services and, with `every_workload`, those of all on its nodes."""

    def __init__(self, kube: Kube, *, every_workload: bool) -> None:
        self._kube = kube
        self._every_workload = every_workload
        self._turns = asyncio.Semaphore(_AT_ONCE)
        self._lists = SharedReads[tuple[str, str], list[Pod]](keep=_SERVICE_FRESH)
        """By namespace and selector."""
        self._services: dict[str, _ServicePods] = {}
        self._unlisted: dict[str, dict[str, float]] = {}
        self._namespaces: dict[str, tuple[int, dict[Workload, list[Pod]]]] = {}
        """For each that has Pods to move, when it was listed, and those workloads' Pods."""
        self._outdated: dict[str, int] = {}
        """By namespace, the tick before which no list will do."""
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
        for _, workloads in self._namespaces.values():
            found |= workloads
        return found

    def forget(self) -> None:
        self._services.clear()
        self._searched = frozenset()

    def outdate(self, moves: Mapping[Pod, Collection[str]]) -> None:
        """The next `read` lists these Pods again, with those of their Services."""
        for pod, keys in moves.items():
            self._outdated[pod.namespace] = clock.tick()
            for key in keys:
                self._services.pop(key, None)

    async def read(
        self,
        nodes: Collection[str],
        hosted: Collection[ServiceState],
        awaited: Collection[ServiceState],
        *,
        after: int,
    ) -> None:
        """Lists the Pods of each Service whose endpoints, as seen before `after`, have changed.

        Those of `awaited` Services, and with `every_workload` of all workloads, are also listed when old.
        """
        wanted = {each.service.key: each for each in (*hosted, *awaited)}
        in_namespace: defaultdict[str, list[ServiceState]] = defaultdict(list)
        for each in wanted.values():
            in_namespace[each.service.namespace].append(each)
        if self._every_workload and not self._searched.issuperset(nodes):
            await self._search(nodes, in_namespace)
            return
        awaited_keys = {each.service.key for each in awaited}
        namespaces = sorted({*in_namespace, *self._namespaces})
        await tasks.gather(
            *(self._read_namespace(it, nodes, in_namespace[it], awaited_keys, after) for it in namespaces)
        )

    async def _search(self, nodes: Collection[str], services: Mapping[str, list[ServiceState]]) -> None:
        began, listed = clock.tick(), {name: list[Pod]() for name in (*self._namespaces, *services)}
        for pod in await list_pods(self._kube, None):
            listed.setdefault(pod.namespace, []).append(pod)
        for name, pods in listed.items():
            self._note_namespace(name, nodes, services.get(name, []), Read(pods, began))
        self._searched = frozenset(nodes)

    async def _read_namespace(
        self,
        namespace: str,
        nodes: Collection[str],
        services: list[ServiceState],
        awaited: Container[str],
        after: int,
    ) -> None:
        changed = {each.service.key: each for each in services if self._has_changed(each)}
        if namespace in self._namespaces:
            after = after if changed else self._outdated.get(namespace, 0)
            read = await self._list(namespace, "", after, _NAMESPACE_FRESH)
            if read.began > self._namespaces[namespace][0]:
                self._note_namespace(namespace, nodes, services, read)
            return
        due = [
            it
            for it in services
            if self._has_pods(it) and (it.service.key in changed or it.service.key in awaited)
        ]
        self._note([each for each in changed.values() if not self._has_pods(each)], Read([], after))
        by_selector = len(due) <= _FEW_SERVICES and all(each.service.selector for each in due)

        async def read_for(group: list[ServiceState], selector: str) -> None:
            is_news = any(each.service.key in changed for each in group)
            read = await self._list(namespace, selector, after if is_news else 0, _SERVICE_FRESH)
            self._note(
                [it for it in group if is_news or self._services[it.service.key].listed < read.began], read
            )

        await tasks.gather(
            *((read_for([it], it.service.selector) for it in due) if by_selector else [read_for(due, "")])
        )

    def _has_changed(self, each: ServiceState) -> bool:
        last = self._services.get(each.service.key)
        return last is None or last.endpoints != each.endpoints

    def _has_pods(self, each: ServiceState) -> bool:
        return any(endpoint.pod for endpoint in each.endpoints) or bool(self.of(each.service))

    async def _list(self, namespace: str, selector: str, after: int, max_age: float) -> Read[list[Pod]]:
        async def read() -> list[Pod]:
            async with self._turns:
                return await list_pods(self._kube, namespace, selector)

        return await self._lists.get((namespace, selector), read, after=after, max_age=max_age)

    def _note_namespace(
        self,
        namespace: str,
        nodes: Collection[str],
        services: Collection[ServiceState],
        read: Read[list[Pod]],
    ) -> None:
        self._note(services, read)
        self._namespaces.pop(namespace, None)
        if workloads := _to_move(read.value, nodes):
            self._namespaces[namespace] = read.began, workloads

    def _note(self, services: Collection[ServiceState], read: Read[list[Pod]]) -> None:
        listed, at = read.value, clock.now()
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
            self._services[key] = _ServicePods(read.began, each.endpoints, counted)


def _to_move(pods: Collection[Pod], nodes: Collection[str]) -> dict[Workload, list[Pod]]:
    found: dict[Workload, list[Pod]] = {
        pod.workload: [] for pod in pods if pod.node in nodes and not pod.per_node
    }
    for pod in pods:
        if pod.workload in found:
            found[pod.workload].append(pod)
    return found
