"""The one loop that drives a drain, for the command and for the daemon."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Collection

from lbsync.core.model import NO_MEMBERS, Node
from lbsync.core.parts import Part
from lbsync.drain import steps
from lbsync.drain.context import DrainContext
from lbsync.drain.waits import Cause, Wait, Waiting, summarize
from lbsync.guard.clearance import Clearance, clearance
from lbsync.kube.objects import marks
from lbsync.state.clients import OUTAGES
from lbsync.util import clock, tasks

Select = Callable[[Collection[Node]], Awaitable[list[Node]]]
"""Which of the cluster's Nodes to drain. It is asked each round, so that nodes which join are taken in."""

_PAUSE, _POLL = 0.2, 1.0
_LAST_EVENTS = 5.0
# An ordinary wait that lasts this long may need a person too.
_LONG_WAIT = 300.0


class Runner:
    """Repeats the steps until nothing is left to do or to wait for. It may be cancelled at any moment."""

    def __init__(self, drain: DrainContext, select: Select) -> None:
        self.drain = drain
        self.nodes: list[Node] = []
        self.waiting: list[Waiting] = []
        self._cache = drain.controller.cache
        self._select = select
        self._vms = NO_MEMBERS
        self._saw_operations = self._acted = False
        self._waiting_since: dict[Cause, float] = {}
        self._announced: set[Cause] = set()

    async def run(self, on_progress: Callable[[], None], *, verify: bool) -> None:
        """It waits out an outage, and raises any other Problem. The controller must be running."""
        async with tasks.background(self.drain.events.run()):
            await self._repeat(on_progress, verify=verify)
            if verify and not self.clearance().blocked and self._acted:
                self.drain.announce(self.nodes, "Drained", "No load balancer lists it, so it can be deleted.")
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_LAST_EVENTS):
                    await self.drain.events.flush()

    async def _repeat(self, on_progress: Callable[[], None], *, verify: bool) -> None:
        with self._cache.subscribe() as changes:
            failure = ""
            while True:
                try:
                    if await self._advance():
                        if not verify:
                            return
                        self._all_wait(Cause.API_ERROR if failure else Cause.VERIFICATION, failure)
                        if await self.verify():
                            return
                    failure = ""
                except OUTAGES as error:
                    failure = error.cause
                    self._all_wait(Cause.API_ERROR, failure)
                on_progress()
                await asyncio.sleep(_PAUSE)
                await changes.next(_POLL - _PAUSE)

    async def verify(self) -> bool:
        """Step 5: reads everything afresh. False when that shows more to do."""
        # One whole list of operations will do: in a busy project some operation is always running.
        await self._cache.read(Part.TO_SYNC if self._saw_operations else Part.TO_SYNC | Part.OPERATIONS)
        self._raise_outage(Part.OPERATIONS)
        self._saw_operations = True
        await self.drain.observer.backends.load(self._vms)
        self._raise_outage(Part.BACKEND_SERVICES)
        self.drain.observer.pods.forget()
        if not await self._advance():
            return False
        self.clearance().raise_if_incomplete()
        return True

    def _raise_outage(self, part: Part) -> None:
        for gap in self._cache.snapshot().gaps_in(part):
            if isinstance(gap.problem, OUTAGES):
                raise gap.problem

    def clearance(self) -> Clearance:
        snapshot, options = self.drain.observer.refresh(), self.drain.options
        return clearance(
            snapshot, self._vms, self.nodes, options.ignored, accept_outage=options.accept_outage
        )

    async def select(self) -> list[str]:
        snapshot = self._cache.snapshot()
        self.nodes = await self._select(snapshot.nodes.values())
        names = [node.name for node in self.nodes]
        # A Node that is deleted meanwhile leaves its VM in the target pools.
        self._vms |= snapshot.desired.hosts(names)
        return names

    async def _advance(self) -> bool:
        """One round. True when nothing is left to do or to wait for."""
        if not self.drain.may_write():
            return False
        names, backends = await self.select(), self.drain.observer.backends
        await backends.follow(
            self._vms, lacks_room=any(it.cause is Cause.BACKEND_ROOM for it in self.waiting)
        )
        this = await steps.advance(self.drain, names)
        joined = await self.select() != names
        observer = self.drain.observer
        snapshot = observer.refresh()
        backends.note_labels(snapshot)
        leaving = (*observer.removals(self._vms), *observer.operations(), *backends.waits(snapshot))
        self.waiting = summarize([*this.waits, *leaving])
        self._acted |= this.acted or bool(self.waiting)
        self._announce_waits()
        return not (this.acted or joined or self.waiting)

    def _announce_waits(self) -> None:
        """Once for each cause that may need a person, on the nodes that are still in the load balancers."""
        now = clock.now()
        since = self._waiting_since = {
            it.cause: self._waiting_since.get(it.cause, now) for it in self.waiting
        }
        due = (it for it in self.waiting if it.cause.needs_person or now >= since[it.cause] + _LONG_WAIT)
        if new := [it for it in due if it.cause not in self._announced]:
            self._announced.update(it.cause for it in new)
            held = (node for node in self.nodes if not marks.excluded_by_drain(node))
            self.drain.announce(held, "DrainWaiting", f"{new[0].message} {new[0].cause.remedy}", warning=True)

    def _all_wait(self, cause: Cause, detail: str) -> None:
        self.waiting = summarize(Wait(cause, node.name, detail) for node in self.nodes)
