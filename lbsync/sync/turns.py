"""Whether a target pool's add or its removal goes next, and its place in the queue for the budget."""

from collections import Counter

from lbsync.core.model import NO_MEMBERS
from lbsync.core.plan import Plan, Priority, Step, Verb
from lbsync.util import clock

# Seconds after which the add of a host goes before an urgent removal: it has waited out one write already.
_HOST_WAITS = 2.0
# How often one verb may go ahead of the other in a row.
_MOST_PASSES = 3


class Turns:
    """Remembers how long one target pool's adds and removals have waited, so that neither starves."""

    def __init__(self) -> None:
        self.replaced = NO_MEMBERS
        """The members that were due to leave when the last whole add was sent."""
        self._since: dict[Verb, float] = {}
        self._urgent_since: dict[Verb, float] = {}
        self._passed_over: Counter[Verb] = Counter()
        self._unfinished: tuple[Step, float] | None = None
        """The step that was sent last, with when it began to wait, until it has taken effect."""
        self._failed: tuple[Verb, int] | None = None
        """The verb of the last step, if that failed, and how many rescues have failed in a row."""

    def note(self, plan: Plan) -> None:
        """Starts and stops the clocks. Call it with each new plan, before asking about that plan."""
        now = clock.now()
        for verb, members in ((Verb.ADD, plan.missing), (Verb.REMOVE, plan.extra)):
            if not members <= plan.deferred:
                self._since.setdefault(verb, now)
            elif not plan.undecided:  # A write keeps its place while a verdict waits on a read.
                self._restart(verb)
        if self._failed and self._failed[0] not in self._since and not self._unfinished:
            self._failed = None  # What failed is no longer called for.
        if self.replaced:
            self.replaced &= plan.extra | plan.undecided
        if self._unfinished:
            sent, since = self._unfinished
            if any(
                it.verb is sent.verb and not it.members.isdisjoint(sent.members) for it in plan.candidates
            ):
                self._since[sent.verb] = since  # Its operation has failed, and its members keep their place.
        urgent = (step.verb for step in plan.candidates if step.priority.urgent)
        self._urgent_since = {verb: self._urgent_since.get(verb, now) for verb in urgent}

    def choose(self, plan: Plan) -> Step:
        """Which of the plan's candidates goes next."""
        usual, other = plan.candidates[0], plan.candidates[-1]
        failed, rescues = self._failed or (None, 0)
        if usual.priority is Priority.RESCUE:
            return other if rescues >= _MOST_PASSES else usual
        if failed:
            return other if failed is usual.verb else usual
        if not usual.priority.urgent:
            return min(plan.candidates, key=self._due)
        if other.priority is Priority.ADD_HOST and clock.now() > self._urgent_since[Verb.ADD] + _HOST_WAITS:
            usual, other = other, usual
        return other if self._passed_over[other.verb] >= _MOST_PASSES else usual

    def place_in_queue(self, plan: Plan) -> tuple[Priority, float | None]:
        """The priority to ask with, and since when. Any write that an urgent one waits behind is urgent."""
        if not plan.candidates:
            return Priority.BACKGROUND, None
        step = min(plan.candidates, key=lambda it: it.priority)
        if step.priority.urgent:
            return step.priority, self._urgent_since[step.verb]
        step = min(plan.candidates, key=self._due)
        return step.priority, self._since[step.verb]

    def sent(self, step: Step) -> None:
        """Compute has accepted this step."""
        self._unfinished = step, self._since.get(step.verb, clock.now())
        self._restart(step.verb)
        if step.priority.urgent:
            self._passed_over.update(self._since.keys())

    def failed(self, step: Step) -> None:
        """The other verb gets the next attempt. A rescue gives way only after several failures."""
        _, rescues = self._failed or (None, 0)
        self._failed = step.verb, rescues + 1 if step.priority is Priority.RESCUE else 0
        self._unfinished = None

    def wrote(self, step: Step, plan: Plan) -> None:
        """This step, which was chosen from this plan, has taken effect."""
        self._unfinished = self._failed = None
        self.settled(step, plan)

    def settled(self, step: Step, plan: Plan) -> None:
        """No more can be done for this step's members, so removals need not wait for them."""
        if step.verb is Verb.ADD and plan.missing - plan.deferred <= step.members:
            self.replaced = plan.extra

    def _due(self, step: Step) -> float:
        return step.priority.due(self._since[step.verb])

    def _restart(self, verb: Verb) -> None:
        for clocks in (self._since, self._urgent_since, self._passed_over):
            clocks.pop(verb, None)
