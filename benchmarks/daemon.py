"""`lbsync run`: an idle resync period and then a change of nodes, at any size; churn; and the takeover."""

import asyncio
import contextlib
import functools
import itertools
import os
import signal
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterator
from dataclasses import replace

from structlog.testing import capture_logs

from benchmarks.backend_services import serving_world
from benchmarks.process import PATIENCE, Lbsync, now, on_loopback, server
from benchmarks.score import Score, busiest_minute, tally
from benchmarks.size import Size
from benchmarks.turnover import TURNOVERS, FakeStage, Play
from lbsync.kube.objects.marks import DELAY_DELETION
from lbsync.util import tasks
from lbsync_fakes import scenarios, virtual
from lbsync_fakes.world import World
from tests.daemon.replicas import replica

# A kubelet with nothing new to say posts its Node's status this often.
HEARTBEAT_SECONDS = 300
# Each is four events: a Service and its EndpointSlice go, and another pair comes.
SERVICES_REPLACED_A_SECOND = 50
QUIET_SECONDS = 2
# The daemon looks at each backend service at least this often.
ROUND_SECONDS = 600


@contextlib.asynccontextmanager
async def leading(size: Size, *args: str, env: dict[str, str]) -> AsyncIterator[Lbsync]:
    async with server("run", "--resync", f"{size.resync_seconds}s", *args, env=env) as lbsync:
        await lbsync.says("Writing")
        yield lbsync


async def lose_a_node(size: Size, *, replaced: bool = True, idle: bool = True) -> dict:
    world = size.world()
    renewals = _renewals(world)
    async with on_loopback(world) as env, leading(size, env=env) as lbsync:
        figures = {
            "start_seconds": round(now() - lbsync.started_at, 2),
            "start_cpu_seconds": lbsync.cpu_seconds,
        }
        figures |= await _marking(world, lbsync)
        async with tasks.background(_heartbeats(world), _replace_other_services(world)):
            if idle:
                figures |= await _idle(world, lbsync, size.resync_seconds)
            figures |= await _change(world, lbsync, replaced=replaced)
        gaps = (then - before for before, then in itertools.pairwise([*renewals, now()]))
        return figures | {
            "peak_mib": lbsync.peak_mib,
            "longest_lease_gap_seconds": round(max(gaps), 2),
            "leases_lost": lbsync.logged("Stopped writing"),
        }


async def keep_up(name: str, size: Size, cluster_share: float = 0, **changes: float) -> dict:
    """Plays the turnover of that name, with any of its fields changed.

    `cluster_share` of the Services have the `Cluster` policy.
    """
    cluster_services = round(size.target_pools * cluster_share)
    world = size.world(replicas=0, cluster_services=cluster_services)
    play = Play(replace(TURNOVERS[name], **changes), FakeStage(world), world.nodes())
    await play.deploy()
    async with on_loopback(world) as env, leading(size, env=env) as lbsync:
        cpu = lbsync.cpu_seconds
        figures = await play.run()
        calls = world.compute.calls
        return figures | {
            "cluster_services": cluster_services,
            "load_average": round(os.getloadavg()[1], 1),
            "cpu_seconds": round(lbsync.cpu_seconds - cpu, 2),
            "most_writes_a_minute": busiest_minute(call for call in calls if call.is_write),
            "most_reads_a_minute": busiest_minute(call for call in calls if not call.is_write),
        }


async def idle_on_negs(size: Size, rounds: int = 3) -> dict:
    """Its reads while nothing but heartbeats happens, on virtual time. The first round is left out."""

    async def watch() -> dict:
        world, seconds = serving_world(size, "Local"), rounds * ROUND_SECONDS
        async with replica(world) as daemon, tasks.background(_heartbeats(world)):
            await asyncio.sleep(ROUND_SECONDS)
            before = len(world.compute.calls)
            await asyncio.sleep(seconds)
            calls = world.compute.calls[before:]
            return {
                "idle_seconds": seconds,
                "reachable": int(daemon.metric("services", state="reachable") or 0),
                "reads_a_minute": round(60 * len(calls) / seconds, 1),
                "most_reads_a_minute": busiest_minute(calls),
                "idle_calls": tally(calls),
            }

    with capture_logs():
        return await asyncio.to_thread(virtual.run, watch())


async def take_over(size: Size) -> dict:
    return {"kill": await _succeed(size, signal.SIGKILL), "sigterm": await _succeed(size, signal.SIGTERM)}


async def _paced(per_second: float, steps: Iterator[object]) -> None:
    """Takes the steps on a fixed schedule, so that a late one does not lower the rate."""
    began = now()
    for number, _ in enumerate(steps, 1):
        await asyncio.sleep(began + number / per_second - now())


async def _settled(world: World, lbsync: Lbsync, condition: Callable[[], bool] = lambda: True) -> None:
    """Waits until the condition holds and Compute hears no more."""
    compute = world.compute

    def is_quiet() -> bool:
        return not compute.operations.unfinished and now() - compute.calls[-1].at > QUIET_SECONDS

    # Half a second a target pool is about twice what the default budget needs for an add and a removal.
    limit = PATIENCE + len(compute.target_pools) / 2
    await lbsync.until(lambda: is_quiet() and condition(), "the target pools to settle", limit)


async def _marking(world: World, lbsync: Lbsync) -> dict:
    """A new install marks every Node against scale-down. That happens once, so it is not idling."""
    cpu, began = lbsync.cpu_seconds, now()
    for node in world.nodes():
        await lbsync.until(functools.partial(_is_marked, world, node), f"{node} to be marked")
    return {
        "marking_seconds": round(now() - began, 2),
        "marking_cpu_seconds": round(lbsync.cpu_seconds - cpu, 2),
    }


def _is_marked(world: World, node: str) -> bool:
    return DELAY_DELETION in world.node(node)["metadata"].get("annotations", {})


async def _idle(world: World, lbsync: Lbsync, resync_seconds: float) -> dict:
    """It lasts one resync period, so that it holds one resync."""
    calls, cpu, began = len(world.compute.calls), lbsync.cpu_seconds, now()
    await asyncio.sleep(resync_seconds)
    await _settled(world, lbsync)
    return {
        "idle_seconds": round(now() - began, 2),
        "idle_cpu_seconds": round(lbsync.cpu_seconds - cpu, 2),
        "idle_calls": tally(world.compute.calls[calls:]),
    }


async def _change(world: World, lbsync: Lbsync, *, replaced: bool) -> dict:
    cpu, score = lbsync.cpu_seconds, Score(world.compute)
    world.delete_node(world.nodes()[0])
    if replaced:
        world.add_nodes(scenarios.NEW, 1)
    score.count()
    await _settled(world, lbsync, lambda: score.is_in_sync)
    figures = score.figures()
    return {
        "dead_out_seconds": figures["dead_out_seconds"],
        "in_sync_seconds": figures["in_sync_seconds"],
        "change_cpu_seconds": round(lbsync.cpu_seconds - cpu, 2),
        "change_calls": figures["calls"]["lbsync"],
    }


async def _succeed(size: Size, how: signal.Signals) -> dict:
    """A node dies with the leader, just after a renewal: the Lease then has longest to run."""
    world = size.world()
    renewals = _renewals(world)
    async with on_loopback(world) as env, leading(size, env=env) as leader, server("run", env=env) as standby:
        await standby.says("Ready")
        seen = len(renewals)
        await leader.until(lambda: len(renewals) > seen, "a renewal of the Lease")
        began = now()
        leader.process.send_signal(how)
        await leader.until(
            lambda: leader.process.returncode is not None or leader.logged("Stopped"), "its end"
        )
        world.delete_node(world.nodes()[0])
        await standby.says("Leading")
        lease_seconds = now() - began
        await standby.until(lambda: world.compute.writes, "the new leader's first write")
        return {
            "lease_seconds": round(lease_seconds, 2),
            "first_write_seconds": round(world.compute.writes[0].at - began, 2),
        }


def _renewals(world: World) -> list[float]:
    """Fills with the time of each write to the Lease."""
    times: list[float] = []
    world.cluster.on_change.append(lambda change: change.resource == "leases" and times.append(now()))
    return times


async def _heartbeats(world: World) -> None:
    names = world.nodes()[1:]  # The first is the one that dies.
    await _paced(len(names) / HEARTBEAT_SECONDS, map(world.heartbeat, itertools.cycle(names)))


async def _replace_other_services(world: World) -> None:
    others = deque(key for key, name in world.services.items() if name not in world.compute.target_pools)
    hosts = world.nodes()[1:]

    def replace_oldest(number: int) -> None:
        world.delete_service(others.popleft())
        others.append(key := f"functions-0/revision-{number:06}-private")
        world.add_service(key, type="ClusterIP")
        world.set_endpoints(key, ready=[hosts[number % len(hosts)]])

    if others:
        await _paced(SERVICES_REPLACED_A_SECOND, map(replace_oldest, itertools.count()))
