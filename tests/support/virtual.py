"""Tests on virtual time."""

import asyncio
import contextlib
import functools
import random
from dataclasses import replace

from lbsync.core.model import Location, VmRef
from lbsync.core.ownership import Scope
from lbsync.core.parts import Part
from lbsync.core.plan import Priority
from lbsync.gce.budget import Waiter
from lbsync.gce.compute import Compute
from lbsync.gce.transport import MemberChange
from lbsync.state.cache import load_cache
from lbsync.sync import repair as one_pass
from lbsync.sync.controller import Controller
from lbsync.sync.reconciler import ReconcileOptions
from lbsync.util import tasks
from lbsync_fakes import virtual
from tests.support.transports import clients_for

_DAY = 86_400


def on_virtual_time(test):
    """Runs an async test on a loop where waiting is free, with repeatable jitter."""

    async def bounded(*args, **kwargs):
        async with asyncio.timeout(_DAY):
            await test(*args, **kwargs)

    @functools.wraps(test)
    def run(*args, **kwargs):
        random.seed(0)
        virtual.run(bounded(*args, **kwargs))

    return run


async def repair(world, *, scope=None, force=False, listener=None, **options):
    """What `lbsync repair` does. Returns the plans that are left."""
    cache = await load_cache(
        clients_for(world, **options), Part.TO_SYNC | Part.OPERATIONS, optional=Part.OPERATIONS
    )
    cache.snapshot().raise_if_none_found()
    controller = Controller(cache, scope or Scope(), replace(one_pass.ONE_PASS, force=force), listener)
    await one_pass.repair(controller)
    return [status.plan for status in controller.statuses().values()]


@contextlib.asynccontextmanager
async def syncing(world, *, scope=None, listener=None, debounce=1.0, **options):
    """The engine following a live view, without a daemon around it."""
    cache = await load_cache(
        clients_for(world, **options), Part.TO_SYNC | Part.OPERATIONS, optional=Part.OPERATIONS
    )
    controller = Controller(cache, scope or Scope(), ReconcileOptions(debounce=debounce), listener)
    async with cache.following(), tasks.background(controller.run()):
        yield controller


async def read_snapshot(clients, parts=Part.TO_SYNC | Part.HEARTBEATS):
    return (await load_cache(clients, parts)).snapshot()


def our_writes(world):
    return [write for write in world.compute.writes if write.caller == "lbsync"]


async def begin_change(world, service, verb, nodes):
    """Another writer starts an operation on the Service's target pool."""
    other = Compute(
        clients_for(world, caller="other").gce, Location(world.compute.project, world.compute.region)
    )
    members = frozenset(VmRef(*vm) for vm in world.vms(nodes))
    change = MemberChange(other.location, world.target_pool(service), verb, members)
    await other.submit(change, await other.api.budget.writes.take(Waiter(Priority.RESCUE)))
