"""The load balancers on backend services. They are read only on request, so a daemon at rest pays nothing."""

import asyncio
from collections import defaultdict
from collections.abc import Collection, Container
from dataclasses import replace

from lbsync.core.backend_service import BackendGroup, GroupMembers, cluster_hash, cluster_hash_in
from lbsync.core.backend_view import BackendView
from lbsync.core.load_balancer import LoadBalancer
from lbsync.core.model import NO_MEMBERS, Members
from lbsync.core.ownership import Owners
from lbsync.core.plan import Priority
from lbsync.core.problem import Problem
from lbsync.gce import errors
from lbsync.gce.backend_services import empty_negs, group_members, healthy_members, list_backend_services
from lbsync.gce.budget import Waiter
from lbsync.gce.compute import Compute
from lbsync.kube.client import Kube
from lbsync.kube.resources import NAMESPACES
from lbsync.state.clients import OUTAGES
from lbsync.state.malformed import nameless_gaps
from lbsync.util import tasks

# Someone waits for each of these reads, and the largest check needs nearly the whole budget.
_PRIORITY = Priority.RESCUE
# Enough to keep the budget's pace at half a second a call, and far below the usual limit on open files.
_AT_ONCE = 128
# Listing a zone's NEGs costs a call, and saves one for each that is empty.
_WORTH_A_LIST = 3


class BackendServices:
    """Reads them into `view`, for `Snapshot.with_backends`. A read that fails is recorded there too."""

    def __init__(self, compute: Compute, kube: Kube | None) -> None:
        self.view = BackendView()
        self._compute = compute
        self._kube = kube

    async def load(self, owners: Owners, *, zones: Container[str] | None = None) -> None:
        """All three steps, for `owners` that a watch keeps current. `zones` narrows the groups."""
        await self.load_list()
        await self.identify(owners)
        groups = self.view.groups_to_read(owners, zones=zones)
        self.view = self.view.with_groups(await read_groups(self._compute, groups))

    def raise_if_denied(self) -> None:
        """For a caller that would otherwise wait for a read that cannot succeed."""
        view = self.view
        for error in (view.error, view.rules_error, *(each.error for each in view.groups.values())):
            if isinstance(error, errors.ComputeDenied):
                raise error

    async def load_list(self) -> None:
        """One call. The members that were read stay as they are."""
        try:
            found = await list_backend_services(self._compute, Waiter(_PRIORITY))
        except Problem as problem:
            self.view = replace(self.view, listed=None, error=problem)
        else:
            malformed = nameless_gaps(found.nameless, "backend service")
            self.view = replace(self.view, listed=found.items, malformed=malformed, error=None)

    async def identify(self, owners: Owners) -> None:
        """Reads what it takes to say whose they are. Where every one has its Service, that is nothing."""
        if not self.view.cluster_hashes and any(map(cluster_hash_in, self._strays(owners))):
            self.view = replace(self.view, cluster_hashes=await self._cluster_hashes())
        if self.view.unowned(owners):
            try:
                rules = await self._compute.forwarding_rules(Waiter(_PRIORITY))
            except Problem as problem:
                self.view = replace(self.view, rules=(), rules_error=problem)
            else:
                self.view = replace(self.view, rules=rules, rules_error=None)
        else:
            self.view = replace(self.view, rules_error=None)

    async def load_serving(self, groups: Collection[BackendGroup]) -> None:
        """For a report: reads these groups, and may miss members that only keep their old connections."""
        self.view = self.view.with_groups(await read_groups(self._compute, groups, skip_empty=True))

    async def poll(self, vms: Members) -> None:
        """Reads again the list, and only the groups that held one of `vms` or could not be read.

        It does not see a VM join another group, so a wait that polls must end with `load`.
        """
        await self.load_list()
        attached = {group for each in self.view.listed or () for group in each.groups}
        again = {
            group
            for group, members in self.view.groups.items()
            if group in attached and (members.vms & vms or members.error)
        }
        found = await read_groups(self._compute, again)
        self.view = self.view.with_groups({**self.view.groups, **found})

    async def healthy(self, load_balancer: LoadBalancer, vms: Members) -> Members:
        """Those of `vms` that pass its health check now. One call for each of their zones. It may raise."""
        zones = {vm.zone for vm in vms}
        groups = load_balancer.backends.groups if load_balancer.backends else ()
        reads = (
            healthy_members(self._compute, load_balancer.name, group, Waiter(_PRIORITY))
            for group in groups
            if group.zone in zones
        )
        return NO_MEMBERS.union(*await tasks.gather(*reads)) & vms

    def _strays(self, owners: Owners) -> list[str]:
        annotated = {service.backend_service for service in owners.balanced.values()}
        return [each.name for each in self.view.listed or () if each.name not in annotated]

    async def _cluster_hashes(self) -> frozenset[str]:
        """Without them the groups of a neighbouring cluster may be read too, which only costs calls."""
        if self._kube is None:
            return frozenset()
        try:
            namespace = await self._kube.once().get(NAMESPACES, "kube-system")
        except OUTAGES:
            return frozenset()
        return frozenset({cluster_hash(str(namespace.get("metadata", {}).get("uid")))})


async def read_groups(
    compute: Compute, groups: Collection[BackendGroup], *, skip_empty: bool = False
) -> dict[BackendGroup, GroupMembers]:
    """An entry for each group. With `skip_empty`, a NEG whose size is 0 takes no call.

    That size may leave out the endpoints that are draining, so it cannot show that a VM may be deleted.
    """
    found: dict[BackendGroup, GroupMembers] = {}
    slots = asyncio.Semaphore(_AT_ONCE)

    async def read_one(group: BackendGroup) -> None:
        async with slots:
            found[group] = await group_members(compute, group, Waiter(_PRIORITY))

    async def read_alike(alike: list[BackendGroup]) -> None:
        """They fail together, so that a lost zone or a missing permission costs few calls."""
        try:
            if skip_empty and alike[0].is_neg and len(alike) >= _WORTH_A_LIST:
                empty = await empty_negs(compute, alike[0].zone, Waiter(_PRIORITY))
                found.update((group, GroupMembers()) for group in alike if group.name in empty)
            await tasks.gather(*(read_one(group) for group in alike if group not in found))
        except Problem as problem:
            for group in alike:
                found.setdefault(group, GroupMembers(error=problem))

    batches: defaultdict[tuple[str, bool, bool], list[BackendGroup]] = defaultdict(list)
    for group in sorted(groups):
        batches[group.zone, group.is_neg, group.follows_nodes].append(group)
    await tasks.gather(*map(read_alike, batches.values()))
    return found
