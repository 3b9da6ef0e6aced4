"""Waiting for a pause to take effect."""

import asyncio
import contextlib

from lbsync.daemon.election import WRITE_FOR
from lbsync.kube import errors
from lbsync.kube.client import Kube
from lbsync.kube.objects import lease
from lbsync.kube.objects.lease import LeaseState

_LOOK_EVERY = 0.25


async def until_halted(kube: Kube, marked: LeaseState) -> None:
    """Waits until no replica can begin a change. `marked` is the Lease, just read, with its pause mark.

    A leader cannot renew without seeing the mark, and one that does not renew soon stops by itself.
    """
    renewed = marked.renewed
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(WRITE_FOR):
            while marked.holder and marked.renewed == renewed:
                await asyncio.sleep(_LOOK_EVERY)
                with contextlib.suppress(errors.KubeError):
                    marked = next(iter(await lease.find_leases(kube, marked.namespace)), marked)
