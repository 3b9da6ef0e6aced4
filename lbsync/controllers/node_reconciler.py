"""The loop that the Node controllers share: take a snapshot, patch the Nodes that need it, wait."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NoReturn

import structlog

from lbsync.core.model import Node
from lbsync.kube.errors import KubeError
from lbsync.kube.objects.node_patches import AT_ONCE, Edit, MayWrite, edit_nodes, pinned
from lbsync.state.cache import Cache
from lbsync.state.snapshot import Snapshot
from lbsync.telemetry import audit
from lbsync.util import clock
from lbsync.util.backoff import Backoff
from lbsync.util.wording import summarize_names

log = structlog.get_logger()

# Each pass visits every Node, so a busy cluster gets at most one a second.
_PAUSE = 1.0
_RETRY = Backoff(2.0, 120.0)


@dataclass(frozen=True, slots=True)
class NodePatch:
    """A change that one Node needs."""

    node: Node
    edit: Edit
    what: str
    """A description of the change, for the log and the audit log."""


@dataclass(frozen=True, slots=True)
class NodePatches:
    """The patches that a controller wants, and when to ask it again."""

    now: list[NodePatch] = field(default_factory=list)
    """Most urgent first."""
    again_in: float | None = None
    """Seconds after which to ask again, even if nothing has changed."""


@dataclass(frozen=True, slots=True)
class _Attempt:
    """The last attempt to patch a Node that has not changed since."""

    node: Node
    number: int
    retry_at: float


async def reconcile_nodes(
    cache: Cache,
    look: Callable[[Snapshot], NodePatches],
    may_write: MayWrite,
    *,
    pause: float = _PAUSE,
    retry: Backoff = _RETRY,
) -> NoReturn:
    """Makes the patches that `look` asks for, and asks it again after each change."""
    # If a Node is unchanged since our attempt, either the patch failed or the watch lags.
    tried: dict[str, _Attempt] = {}
    with cache.subscribe() as changes:
        while True:
            patches, now = look(cache.snapshot()), clock.now()
            tried = {
                patch.node.name: attempt
                for patch in patches.now
                if (attempt := tried.get(patch.node.name)) and attempt.node == patch.node
            }
            due = [c for c in patches.now if not (t := tried.get(c.node.name)) or now >= t.retry_at]
            if due and may_write():
                batch = due[:AT_ONCE]
                succeeded = await _apply(cache, batch, may_write)
                for patch in batch:
                    last = tried.get(patch.node.name)
                    number = last.number + 1 if last else 1
                    tried[patch.node.name] = _Attempt(patch.node, number, clock.now() + retry.delay(number))
                if succeeded and len(due) > len(batch):
                    continue
            await asyncio.sleep(pause)
            if not patches.now:
                await changes.next(None if patches.again_in is None else max(0, patches.again_in - pause))


async def _apply(cache: Cache, patches: list[NodePatch], may_write: MayWrite) -> bool:
    failures: dict[str, KubeError] = {}
    for what in dict.fromkeys(patch.what for patch in patches):
        edits = {patch.node.name: pinned(patch.node, patch.edit) for patch in patches if patch.what == what}
        with audit.because(what):
            failures |= await edit_nodes(cache.clients.kube, edits, may_write)
        if done := [name for name in edits if name not in failures]:
            log.info(what, count=len(done), nodes=summarize_names(done, 3))
    if failures:
        log.warning(
            "Cannot mark Nodes", nodes=summarize_names(failures, 3), error=str(failures[min(failures)])
        )
    return not failures
