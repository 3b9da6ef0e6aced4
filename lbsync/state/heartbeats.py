"""The heartbeats of Nodes whose VM Compute does not show. A living kubelet renews its Lease every 10 s."""

import asyncio
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NoReturn

import structlog

from lbsync.core.hidden_vms import Heartbeat
from lbsync.core.model import Node
from lbsync.core.parts import Gap, Part
from lbsync.kube import errors
from lbsync.kube.objects.lease import LeaseState, node_leases
from lbsync.state.clients import Clients
from lbsync.util import clock, tasks

log = structlog.get_logger()

# Seconds without a renewal until a kubelet counts as stopped. Two periods, to allow for a lost request.
_SILENCE = 22.0
# The same for an expired Lease. All expire while the API server is down, and kubelets then retry every 7 s.
_SILENCE_ONCE_EXPIRED = 10.0
# Another kubelet's Lease of this age shows that the API server has accepted renewals for a full retry period.
_OTHER_LEASE_AGE = (7.5, 15.0)
# Reads that are further apart could miss an API server outage, so the silence is timed anew.
_MAX_READ_INTERVAL = 6.0
_WHILE_IN_DOUBT, _ONCE_KNOWN = 2.0, 30.0
_DEADLINE = 10.0
_SETTLE_WITHIN = 2 * _SILENCE


@dataclass(slots=True)
class _LeaseHistory:
    """The results of reading one kubelet's Lease over time."""

    uid: str
    heartbeat: Heartbeat = Heartbeat.UNKNOWN
    renewed: float | None = None
    """The renewal time that was last read."""
    read_at: float | None = None
    """None until a read succeeds, and after one has failed."""
    quiet_since: float = 0.0
    """When the current unbroken series of reads first found that renewal time."""
    unchanged: bool = False
    """Whether the last read found no new renewal."""

    @property
    def in_doubt(self) -> bool:
        return self.heartbeat is Heartbeat.UNKNOWN or (self.heartbeat is Heartbeat.RENEWED and self.unchanged)

    def observe(self, lease: LeaseState | None, server_time: float, *, others_renew: bool) -> None:
        """Records a read. `others_renew` is whether other Leases show that renewals are getting through."""
        now, previous = clock.now(), self.read_at
        self.read_at = now
        if lease is None or lease.renewed is None:
            self.heartbeat = Heartbeat.STOPPED
            return
        self.unchanged = lease.renewed == self.renewed
        if not self.unchanged:
            self.heartbeat = Heartbeat.UNKNOWN if self.renewed is None else Heartbeat.RENEWED
            self.renewed = lease.renewed
        if not self.unchanged or previous is None or now - previous > _MAX_READ_INTERVAL:
            self.quiet_since = now
        if lease.held(server_time):
            stopped = now - self.quiet_since >= _SILENCE
        else:
            stopped = others_renew or now - self.quiet_since >= _SILENCE_ONCE_EXPIRED
        if stopped:
            self.heartbeat = Heartbeat.STOPPED


def _takes_renewals(leases: Iterable[LeaseState], server_time: float) -> bool:
    youngest, oldest = _OTHER_LEASE_AGE
    return any(each.renewed and youngest <= server_time - each.renewed <= oldest for each in leases)


class Heartbeats:
    """Reads the Leases of the Nodes that it is told to track. In most clusters there is none."""

    def __init__(self, clients: Clients, on_change: Callable[[], None]) -> None:
        self.error: errors.KubeError | None = None
        """Why the last read failed."""
        self._kube = clients.kube.once(_DEADLINE)
        self._wall_time = clients.wall_time
        self._on_change = on_change
        self._histories: dict[str, _LeaseHistory] = {}
        self._wake = asyncio.Event()

    def by_node(self) -> dict[str, Heartbeat]:
        return {name: history.heartbeat for name, history in self._histories.items()}

    def gaps(self) -> list[Gap]:
        return [Gap(Part.HEARTBEATS, self.error)] if self.error else []

    def track(self, nodes: Iterable[Node]) -> None:
        """Watches only these Nodes from now on. Only renewals after a Node was first tracked count."""
        earlier, self._histories = self._histories, {}
        for node in nodes:
            if (history := earlier.get(node.name)) is None or history.uid != node.uid:
                history = _LeaseHistory(node.uid)
                self._wake.set()
            self._histories[node.name] = history
        if not self._histories:
            self.error = None

    async def settle(self, undecided: Callable[[], bool]) -> None:
        """Polls the Leases until `undecided()` is false, a read fails, or time runs out."""
        give_up = clock.now() + _SETTLE_WITHIN  # Reads that are too slow never add up to a silence.
        while undecided() and self._any_in_doubt() and clock.now() < give_up:
            await self._read()
            if self.error or not undecided():
                return
            await asyncio.sleep(_WHILE_IN_DOUBT)

    async def follow(self) -> NoReturn:
        while True:
            if self._histories:
                await self._read()
            soon = self._any_in_doubt() and not isinstance(self.error, errors.KubeDenied)
            pause = _WHILE_IN_DOUBT if soon else _ONCE_KNOWN
            await tasks.wait_event(self._wake, pause if self._histories else None)

    def _any_in_doubt(self) -> bool:
        return any(history.in_doubt for history in self._histories.values())

    async def _read(self) -> None:
        histories, before = dict(self._histories), self.by_node()
        try:
            # The clock of the machine that we run on may be minutes off. The cluster's agree with each other.
            server_time = await self._kube.time() or self._wall_time()
            leases = await self._list(histories, server_time)
        except errors.KubeError as error:
            if self.error is None:
                log.warning("Cannot read the kubelets' heartbeats", error=error.cause)
            self.error = error
            for history in histories.values():
                history.read_at = None  # The kubelet may not reach the API server either.
            return
        self.error = None
        others_renew = _takes_renewals(leases.values(), server_time)
        for name, history in histories.items():
            history.observe(leases.get(name), server_time, others_renew=others_renew)
        if self.by_node() != before:
            self._on_change()

    async def _list(self, histories: dict[str, _LeaseHistory], server_time: float) -> dict[str, LeaseState]:
        """Reads the Leases.

        With one Node tracked, only its Lease is read, unless that has expired: then the others show whether
        the API server is at fault.
        """
        if len(histories) == 1:
            ((name, history),) = histories.items()
            found = await node_leases(self._kube, name)
            if history.heartbeat is Heartbeat.STOPPED or all(it.held(server_time) for it in found.values()):
                return found
        return await node_leases(self._kube)
