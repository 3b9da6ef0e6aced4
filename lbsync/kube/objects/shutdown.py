"""How long a Pod goes on serving once it has been told to stop."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from lbsync.util.decoding import Shape

PRE_STOP_SECONDS = "lbsync.io/pre-stop-seconds"

_SECONDS = re.compile(r"[0-9]{1,6}")
_PLAIN_SLEEP = re.compile(r"(?:\S*sh -c )?(?:\S*/)?sleep ([0-9]+(?:\.[0-9]+)?)s?")


class _Sleep(Shape, frozen=True):
    """A hook that sleeps."""

    seconds: float = 0


class _Exec(Shape, frozen=True):
    """A hook that runs a command."""

    command: list[str] | None = None


class _LifecycleHook(Shape, frozen=True):
    """What a container does before it is stopped."""

    sleep: _Sleep | None = None
    exec: _Exec = _Exec()

    @property
    def seconds(self) -> float | None:
        """How long the hook sleeps. None unless it is a plain sleep: another may stop the server at once."""
        if self.sleep:
            return self.sleep.seconds
        plain = _PLAIN_SLEEP.fullmatch(" ".join(self.exec.command or ()).strip())
        return float(plain[1]) if plain else None


class _Lifecycle(Shape, frozen=True):
    pre_stop: _LifecycleHook | None = None


class Container(Shape, frozen=True):
    lifecycle: _Lifecycle | None = None


class Shutdown(NamedTuple):
    """How a Pod ends once it is evicted."""

    delay: float
    """The seconds for which it is known to go on serving."""
    longest: float
    """The most seconds that its hooks may take."""
    judged: bool
    """False when it has a hook whose delay lbsync cannot tell. That hook counts as no delay."""


def shutdown_of(containers: Iterable[Container], grace_period: float, stated: str) -> Shutdown:
    """`stated` is the value of the Pod's annotation PRE_STOP_SECONDS, which overrules its hooks."""
    hooks = [each.lifecycle.pre_stop for each in containers if each.lifecycle]
    delays = [float(stated)] if _SECONDS.fullmatch(stated) else [hook.seconds for hook in hooks if hook]
    delay, judged = min(max(filter(None, delays), default=0), grace_period), None not in delays
    return Shutdown(delay, delay if judged else grace_period, judged)
