"""What the steps of a drain share: one round's findings, and the little that lasts from round to round."""

import contextlib
import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field

import structlog

from lbsync.core.model import Node
from lbsync.drain.eviction import EvictionPlan, plan_evictions
from lbsync.drain.exclusion import ExclusionPlan, plan_exclusion
from lbsync.drain.observer import DrainObserver
from lbsync.drain.state import DrainOptions, DrainState
from lbsync.drain.waits import Cause, Wait
from lbsync.kube import errors
from lbsync.kube.objects import marks
from lbsync.kube.objects.events import EventRecorder, Occurrence
from lbsync.kube.objects.node_patches import Edit, MayWrite, always, edit_nodes, pinned
from lbsync.sync.controller import Controller
from lbsync.util import clock
from lbsync.util.wording import summarize_names

log = structlog.get_logger()

_WATCH_LAG = 2.0


@dataclass(slots=True)
class WritePause:
    """Keeps a command's controller from sending half a batch."""

    on: bool = False

    def may_write(self) -> bool:
        return not self.on

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        self.on = True
        try:
            yield
        finally:
            self.on = False


@dataclass(slots=True)
class Round:
    """One pass through the steps: the newest state, the plans for it, and what has come of them."""

    state: DrainState
    evictions: EvictionPlan = field(default_factory=EvictionPlan)
    exclusion: ExclusionPlan = field(default_factory=ExclusionPlan)
    waits: list[Wait] = field(default_factory=list)
    acted: bool = False
    """It has changed something, or has something to do in the next round."""


@dataclass
class DrainContext:
    """One drain's settings and memory. All that a later drain must know is on the Nodes, and not here."""

    controller: Controller
    options: DrainOptions
    driver: marks.Driver
    may_write: MayWrite = always
    pause: WritePause = field(default_factory=WritePause)

    def __post_init__(self) -> None:
        self.observer = DrainObserver(self.controller, self.options)
        clients = self.controller.cache.clients
        self.events = EventRecorder(clients.kube, clients.wall_time, instance=f"{self.driver} drain")
        self.by = "the daemon"
        """Who is named in the marks and Events."""
        self.in_waves: set[str] = set()
        """The Services that have another wave of nodes to come."""
        self.last_batch = -math.inf
        """When nodes were last labelled."""
        self.flipped: tuple[frozenset[str], float] = (frozenset(), -math.inf)
        """The nodes that were labelled when a cordon was last flipped, and when that was."""
        self.free_since: float | None = None
        """Since when some node has been ready for its label."""
        self.awaited: set[str] = set()
        """What the last round waited for. The Pods of those Services are listed more often."""

    async def plan(self, this: Round) -> None:
        """Renews the round's state and plans. Nothing is awaited after the last look."""
        observer, names = self.observer, this.state.leaving

        def decide() -> None:
            this.state = state = observer.look(names)
            this.evictions = plan_evictions(state, self.options)
            this.exclusion = plan_exclusion(state, self.options)
            self.in_waves = this.exclusion.in_waves

        state = observer.look(names)
        hosted = [each for each in state.services if any(state.inside(e.node) for e in each.endpoints)]
        if self.options.evict_all:
            await observer.pods.read_workloads(names, hosted)
        await observer.pods.read([each for each in state.services if each.service.key in self.awaited])
        await observer.pods.read(hosted, max_age=math.inf)
        await observer.read_constraints(names, hosted)
        decide()
        if await observer.health.ask(this.evictions.arriving, this.evictions.unsure | this.exclusion.unsure):
            decide()

    def announce(self, nodes: Iterable[Node], reason: str, message: str, *, warning: bool = False) -> None:
        """Posts an Event on each Node."""
        for node in nodes:
            self.events.note(Occurrence(node, reason, message, warning))

    async def edit(self, edits: Mapping[str, Edit], this: Round, what: str) -> list[Node]:
        """Patches Nodes, and returns them as they were once the cache shows it. `what` is logged."""
        if not edits:
            return []
        cache = self.controller.cache
        pins = {name: pinned(this.state.leaving[name], edit) for name, edit in edits.items()}
        failures = await edit_nodes(cache.clients.kube, pins, self.may_write)
        for name, error in failures.items():
            if not isinstance(error, errors.KubeUnavailable | errors.KubeThrottled | errors.Conflict):
                raise error
            this.waits.append(Wait(Cause.API_ERROR, name, error.cause))
        if done := [name for name in edits if name not in failures]:
            this.acted = True
            log.info(what, count=len(done), nodes=summarize_names(done, 3))

        def shown() -> bool:
            nodes = self.observer.refresh().nodes
            return not any(name in nodes and pins[name](nodes[name]) for name in done)

        deadline = clock.now() + _WATCH_LAG
        with cache.subscribe() as changes:
            while not shown():
                if clock.now() >= deadline:
                    await self.observer.relist()
                    break
                await changes.next(deadline - clock.now())
        return [this.state.leaving[name] for name in done]
