"""`lbsync webhook` under a burst of deletes, first refused and then, once drained, admitted."""

import asyncio
import ssl
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import aiohttp

from benchmarks.process import Lbsync, now, on_loopback, server
from benchmarks.size import Size
from lbsync.core.model import EXCLUDE_LABEL
from lbsync.webhook.certificates.rotation import issue
from lbsync.webhook.reads import REUSE
from lbsync_fakes import scenarios
from lbsync_fakes.world import World
from tests.rig.ports import free_port
from tests.webhook.kinds import CONNECTOR

HOST = "127.0.0.1"


async def bursts(size: Size, requests: int = 100) -> dict:
    world = replace(size, nodes=size.nodes // 2).world(scenarios.before_swap)
    pair, address = issue([HOST], time.time(), 86400), f"{HOST}:{free_port()}"
    trust = ssl.create_default_context(cadata=pair.certificate.decode())
    body = CONNECTOR.review(CONNECTOR.make(world, scenarios.NEW))

    async def ask(session: aiohttp.ClientSession) -> dict:
        # The longest that an API server can be told to wait, so that a slow read shows as its time.
        async with session.post(f"https://{address}/validate?timeout=30s", data=body, ssl=trust) as response:
            return (await response.json())["response"]

    with tempfile.TemporaryDirectory(prefix="lbsync-certificate-") as directory:
        certificate, key = Path(directory, "tls.crt"), Path(directory, "tls.key")
        certificate.write_bytes(pair.certificate)
        key.write_bytes(pair.key)
        options = (f"--webhook-address={address}", f"--tls-cert-file={certificate}", f"--tls-key-file={key}")
        async with (
            on_loopback(world) as env,
            server("webhook", "--cluster=prod", *options, env=env) as lbsync,
        ):
            await lbsync.says("Serving the webhook")
            figures = {"requests": requests, "idle_mib": lbsync.resident_mib}
            figures["refused"] = await _burst(world, lbsync, ask, requests, allowed=False)
            _exclude(world, scenarios.NEW)
            await asyncio.sleep(REUSE + 1)
            figures["admitted"] = await _burst(world, lbsync, ask, requests, allowed=True)
            return figures | {"peak_mib": lbsync.peak_mib}


async def _burst(world: World, lbsync: Lbsync, ask, requests: int, *, allowed: bool) -> dict:
    calls, cpu, began = len(world.compute.calls), lbsync.cpu_seconds, now()
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
        answers = await asyncio.gather(*(ask(session) for _ in range(requests)))
        seconds = now() - began
    if not all(answer["allowed"] if allowed else _names_the_drain(answer) for answer in answers):
        raise lbsync.failure(
            f"Not every delete was {'admitted' if allowed else 'refused for its references'}"
        )
    return {
        "seconds": round(seconds, 2),
        "cpu_seconds": round(lbsync.cpu_seconds - cpu, 2),
        "compute_calls": len(world.compute.calls) - calls,
    }


def _names_the_drain(answer: dict) -> bool:
    """A refusal for want of time does not, and must not pass for an answer."""
    return not answer["allowed"] and "lbsync drain" in answer["status"]["message"]


def _exclude(world: World, node_pool: str) -> None:
    leaving = world.nodes(node_pool)
    for name in leaving:
        world.label(name, EXCLUDE_LABEL, "lbsync")
    staying = world.vms(world.nodes()) - world.vms(leaving)
    for target_pool in world.compute.target_pools:
        world.compute.set_members(target_pool, staying)
