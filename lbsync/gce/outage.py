"""The back-off that all calls of one kind share, so that their retries do not spend the budget."""

import asyncio

from lbsync.gce import errors
from lbsync.util import clock

# The number of failing resources that counts as an outage. Fewer prove nothing, and cost little.
_MIN_FAILING = 8
# Seconds after which a resource's last failure is forgotten.
_MEMORY = 120.0
# The share of a budget that probes may take.
_PROBE_SHARE = 1 / 8


class Outage:
    """A circuit breaker for one method in one zone, or for a method that has no zone.

    Once calls for several resources have failed in a row, those are retried one at a time until any call is
    answered. Calls for other resources are never delayed, so broken ones do not slow healthy ones.
    """

    def __init__(self, calls_per_minute: int) -> None:
        self._probe_every = 60 / (calls_per_minute * _PROBE_SHARE)
        self._failed: dict[str, tuple[float, errors.ComputeUnavailable]] = {}
        """By resource, its last failure. The oldest comes first."""
        self._may_probe = True
        self._changed = asyncio.Event()

    async def admit(self, resource: str, max_wait: float) -> bool:
        """Waits until a call may be made. After `max_wait` seconds it raises the resource's last error.

        Returns whether it had to wait.
        """
        self._forget_old()
        if resource not in self._failed:
            return False
        (_, error), waited = self._failed[resource], False
        try:
            async with asyncio.timeout(max_wait):
                while resource in self._failed and len(self._failed) >= _MIN_FAILING:
                    if self._may_probe:
                        self._may_probe = False
                        asyncio.get_running_loop().call_later(self._probe_every, self._allow_probe)
                        break
                    await self._changed.wait()
                    waited = True
        except TimeoutError:
            raise errors.ComputeUnavailable(error.cause, error.remedy) from None
        return waited

    def note(self, resource: str, error: errors.ComputeError | None) -> None:
        """Records a call's outcome. Any answer from Compute, even a refusal, ends the outage."""
        if isinstance(error, errors.ComputeUnavailable):
            self._failed.pop(resource, None)
            self._failed[resource] = clock.now(), error
        elif self._failed:
            self._failed.clear()
            self._wake()

    def _forget_old(self) -> None:
        while self._failed:
            resource, (when, _) = next(iter(self._failed.items()))
            if when > clock.now() - _MEMORY:
                return
            del self._failed[resource]

    def _allow_probe(self) -> None:
        self._may_probe = True
        self._wake()

    def _wake(self) -> None:
        self._changed.set()
        self._changed.clear()
