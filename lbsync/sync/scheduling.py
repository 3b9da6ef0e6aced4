"""When the daemon sends a step. A moment's wait can save every target pool a whole operation."""

from lbsync.core.membership import Verdict
from lbsync.core.plan import Plan, Priority, Verb
from lbsync.state.cache import Cache

_LULL, _LONGEST_BURST = 0.3, 3.0


def not_before(plan: Plan, cache: Cache, *, since: float, debounce: float) -> float:
    """When to send the next step of a target pool that has been wrong `since` then."""
    if not debounce:
        return since
    step, latest = plan.steps[0], since + _LONGEST_BURST
    merged = since if step.priority.urgent or step.priority is Priority.REMOVE_DEAD else since + debounce
    if step.verb is Verb.ADD:
        # Sent in the middle of a burst of joins, it would need a second add after it.
        lull = _LONGEST_BURST if cache.desired.having(Verdict.VM_UNKNOWN) else _LULL
        return max(merged, min(cache.last_join + lull, latest))
    # With no living member a removal saves no connection, and would hold up a rescue that follows.
    return max(merged, cache.vms.sweep_deadline, since if plan.living else latest)
