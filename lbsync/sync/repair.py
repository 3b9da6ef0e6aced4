"""One pass to convergence, verified by a last read."""

from lbsync.core.parts import Part
from lbsync.sync.controller import Controller
from lbsync.sync.reconciler import ReconcileOptions
from lbsync.util import tasks

ONE_PASS = ReconcileOptions(max_failures=8)


async def repair(controller: Controller) -> None:
    """Brings every target pool in scope in sync. The cache must be loaded, with its operations."""
    cache = controller.cache
    if not _has_writes(controller):
        await cache.read(Part.HEARTBEATS)
    if _has_writes(controller) or _awaits_operations(controller):
        async with cache.following(), tasks.background(controller.run()):
            await converge(controller)


async def converge(controller: Controller) -> None:
    """Returns once a fresh read shows nothing left to write. The controller must be running."""
    waited = False
    while True:
        await controller.idle()
        await controller.cache.read(Part.TO_SYNC | Part.OPERATIONS | Part.HEARTBEATS)
        if _has_writes(controller):
            waited = False
        elif _awaits_operations(controller) and not waited:
            # Another writer's operation may yet undo our work. Only once: a busy project always has one.
            waited = True
        else:
            return


def _has_writes(controller: Controller) -> bool:
    statuses = controller.statuses().values()
    return bool(controller.in_flight) or any(each.plan.steps and not each.gave_up for each in statuses)


def _awaits_operations(controller: Controller) -> bool:
    statuses = map(controller.status, controller.cache.snapshot().operations)
    return any(each and not each.gave_up for each in statuses)
