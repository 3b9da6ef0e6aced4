"""How long a call to Compute may go unanswered before its connection counts as silent.

A NAT or proxy that forgets its connections resets none of them, and may go on acknowledging what it is sent.
"""

import math

import structlog

from lbsync.util import clock
from lbsync.util.wording import span

log = structlog.get_logger()

# Compute answers a call within a second or two. The longer limit is for when it does not.
PROMPT, SLOW = 10.0, 60.0
# A `wait` gets no answer until its operation ends, for up to two minutes. Most end within the first limit.
WAITS = (20.0, 40.0, 80.0, 150.0)
# If a repeated `wait` is answered this fast, the previous one's answer was lost.
AT_ONCE = 2.0
_MEMORY = 60.0


class CallTimeouts:
    """Adaptive timeouts for calls to Compute. Logs a warning when a connection goes silent."""

    def __init__(self) -> None:
        self._slow_at = self._warned_at = -math.inf
        self._waits_cut: dict[str, int] = {}

    def for_call(self) -> float:
        """A call's timeout. It is longer after a recent slow call, so that a retry can succeed."""
        return SLOW if clock.now() - self._slow_at < _MEMORY else PROMPT

    def call_answered(self, seconds: float) -> None:
        if seconds > PROMPT:
            self._slow_at = clock.now()

    def call_unanswered(self, seconds: float) -> None:
        self._slow_at = clock.now()
        self._warn(seconds)

    def for_wait(self, operation: str) -> float:
        """A `wait`'s timeout. It grows with each retry, so that a long operation costs few reads."""
        return WAITS[self._waits_cut.get(operation, 0)]

    def wait_answered(self, operation: str, seconds: float) -> None:
        if (cuts := self._waits_cut.pop(operation, 0)) and seconds < AT_ONCE:
            self._warn(WAITS[cuts - 1])

    def wait_unanswered(self, operation: str) -> bool:
        """Records a `wait` that timed out. Returns whether the operation may just be still running."""
        cuts = self._waits_cut.pop(operation, 0) + 1
        if cuts == len(WAITS):
            self._warn(WAITS[-1])
            return False
        self._waits_cut[operation] = cuts
        return True

    def _warn(self, seconds: float) -> None:
        if clock.now() - self._warned_at >= _MEMORY:
            self._warned_at = clock.now()
            log.warning("A connection to Compute went silent; using new ones", silent_for=span(seconds))
