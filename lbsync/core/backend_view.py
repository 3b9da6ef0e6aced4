"""What has been read of a region's backend services, and whose load balancers that makes them."""

from collections import defaultdict
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from lbsync.core.backend_service import (
    BackendGroup,
    BackendService,
    GroupMembers,
    cluster_hash_in,
    has_shared_name,
)
from lbsync.core.load_balancer import Backends, LoadBalancer, LoadBalancerKind
from lbsync.core.model import NO_MEMBERS, ForwardingRule, Members, Service
from lbsync.core.orphan_use import OrphanUse
from lbsync.core.ownership import Owners, Ownership, has_stock_name, why_read_only
from lbsync.core.problem import Problem


@dataclass(frozen=True, kw_only=True)
class BackendView:
    """The passthrough backend services at one moment, with the members of those groups that were read."""

    listed: Sequence[BackendService] | None = None
    """None when they were not asked for, or could not be listed."""
    malformed: Sequence[Problem] = ()
    """Each says that some entry of the list could not be read at all."""
    error: Problem | None = None
    """Why they could not be listed."""
    rules: Sequence[ForwardingRule] = ()
    """Read only where a controller's backend service does not itself say whose it is."""
    rules_error: Problem | None = None
    """Why the rules could not be read. No backend service is then taken for an orphan."""
    cluster_hashes: frozenset[str] = frozenset()
    """What ingress-gce's names for this cluster hold. Empty when that is not known."""
    groups: Mapping[BackendGroup, GroupMembers] = field(default_factory=dict)

    def with_groups(self, groups: Mapping[BackendGroup, GroupMembers]) -> "BackendView":
        return replace(self, groups=groups)

    def gaps(self) -> Sequence[Problem]:
        return [*filter(None, (self.error, self.rules_error)), *self.malformed]

    def relevant(self, owners: Owners) -> list[BackendService]:
        """All but those that ingress-gce made for another cluster, which never hold a node of this one."""
        claims = _Claims(self, owners)
        return [each for each in self.listed or () if not claims.is_another_clusters(each)]

    def unowned(self, owners: Owners) -> list[BackendService]:
        """Those that one of Google's controllers made, and that no Service is yet known to own."""
        claims = _Claims(self, owners)
        return [each for each in self.relevant(owners) if _is_googles(each) and not claims.proven(each)]

    def groups_to_read(
        self, owners: Owners, *, zones: Container[str] | None = None, service: str | None = None
    ) -> frozenset[BackendGroup]:
        """Each attached group once. `zones`, or a Service's key, narrows them."""
        claims = _Claims(self, owners)
        return frozenset(
            group
            for each in self.relevant(owners)
            if service in (None, each.described_as, *(owner.key for owner in claims.proven(each)))
            for group in each.groups
            if zones is None or group.zone in zones
        )

    def load_balancers(self, owners: Owners) -> list[LoadBalancer]:
        """One for each Service of a backend service, and one for a backend service that has none."""
        claims, found = _Claims(self, owners), []
        for each in self.relevant(owners):
            read = self._load_balancer(each)
            if services := claims.proven(each) or claims.described(each, read.members):
                found += [replace(read, service=it, ownership=_ownership(it)) for it in services]
            elif claims.is_orphan(each, read):
                found.append(replace(read, ownership=Ownership.ORPHAN, use=claims.use(each)))
            else:
                found.append(read)
        return found

    def _load_balancer(self, service: BackendService) -> LoadBalancer:
        read = {group: self.groups[group] for group in service.groups if group in self.groups}
        uses_negs = any(group.is_neg for group in service.groups)
        backends = Backends(
            internal=service.internal,
            groups=service.groups,
            # Compute gives a shared group the longest timeout of the backend services that use it.
            draining_timeout=max((self._timeouts[group] for group in service.groups), default=0),
            draining=NO_MEMBERS.union(*(each.draining for each in read.values())),
            in_managed_groups=NO_MEMBERS.union(*(each.vms for each in read.values() if each.managed)),
            error=next((each.error for each in read.values() if each.error), None),
        )
        return LoadBalancer(
            LoadBalancerKind.NEG if uses_negs else LoadBalancerKind.INSTANCE_GROUP,
            service.name,
            NO_MEMBERS.union(*(each.vms for each in read.values())),
            complete=not (service.malformed or backends.error),
            partial=len(read) < len(set(service.groups)),
            backends=backends,
        )

    @cached_property
    def _timeouts(self) -> Mapping[BackendGroup, float]:
        longest: defaultdict[BackendGroup, float] = defaultdict(float)
        for service in self.listed or ():
            for group in service.groups:
                longest[group] = max(longest[group], service.draining_timeout)
        return longest


class _Claims:
    """The evidence of which Service owns which backend service."""

    def __init__(self, view: BackendView, owners: Owners) -> None:
        self._owners = owners
        self._rules_known = view.rules_error is None
        self._annotated: defaultdict[str, list[Service]] = defaultdict(list)
        for service in owners.balanced.values():
            if service.backend_service:
                self._annotated[service.backend_service].append(service)
        named = map(cluster_hash_in, self._annotated)
        self._hashes = view.cluster_hashes.union(filter(None, named))
        self._rules: defaultdict[str | None, list[ForwardingRule]] = defaultdict(list)
        for rule in view.rules:
            self._rules[rule.backend_service].append(rule)
        with_own_rule = {rule.name for rule in view.rules}
        # A Service restored from a backup has a new UID, and the old load balancer keeps its address.
        self._borrowers = {
            address: service
            for name, service in owners.balanced.items()
            if name not in with_own_rule and not service.backend_service
            for address in (service.requested_address, service.address)
            if address
        }

    def proven(self, backend: BackendService) -> list[Service]:
        """By the Service's annotation, or by its UID in the name of the backend service or its rule."""
        balanced = self._owners.balanced
        if owner := balanced.get(backend.name):
            return [owner]
        # An annotation can be copied with a manifest, so it gives way to a description that names another.
        annotated = [
            it for it in self._annotated.get(backend.name, ()) if backend.described_as in (None, it.key)
        ]
        by_rule = [balanced[rule.name] for rule in self._rules[backend.name] if rule.name in balanced]
        return list({it.key: it for it in (*annotated, *by_rule)}.values())

    def described(self, backend: BackendService, members: Members) -> list[Service]:
        """ingress-gce annotates a Service last of all. Until then the description and the members tell."""
        service, made_for = self._unannotated(backend), cluster_hash_in(backend.name)
        if service and service.address and not service.on_backend_service:
            return []  # Something else serves it, so this one was left by an earlier Service of that name.
        here = made_for in self._hashes or not members.isdisjoint(self._owners.desired.node_of)
        return [service] if service and made_for and here else []

    def is_another_clusters(self, backend: BackendService) -> bool:
        made_for = cluster_hash_in(backend.name)
        if made_for is None or not self._hashes or made_for in self._hashes:
            return False
        namesake = self._unannotated(backend)
        return not (namesake and namesake.on_backend_service)

    def is_orphan(self, backend: BackendService, read: LoadBalancer) -> bool:
        """The same test as for a target pool, and no Service's annotation may name it."""
        owners = self._owners
        if not _is_googles(backend) or owners.deriving(backend.name) or not read.complete:
            return False
        if backend.name in self._annotated or not self._rules_known:
            return False
        return owners.complete and not owners.strangers(read.members)

    def use(self, backend: BackendService) -> OrphanUse:
        rules = self._rules[backend.name]
        by_hand = (it.name for it in rules if not has_stock_name(it.name) and not it.name.startswith("k8s2-"))
        return OrphanUse(
            next((self._borrowers[rule.address] for rule in rules if rule.address in self._borrowers), None),
            next(
                (f"forwarding rule {it} was made by someone else, and sends traffic to it" for it in by_hand),
                None,
            ),
        )

    def _unannotated(self, backend: BackendService) -> Service | None:
        service = self._owners.services.get(backend.described_as or "")
        return service if service and service.balanced and not service.backend_service else None


def _is_googles(backend: BackendService) -> bool:
    name = backend.name
    return has_stock_name(name) or has_shared_name(name) or cluster_hash_in(name) is not None


def _ownership(service: Service) -> Ownership:
    return Ownership.READ_ONLY if why_read_only(service) else Ownership.OURS
