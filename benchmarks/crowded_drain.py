"""A drain's dry run, with many Services and Pods in one namespace."""

from benchmarks.process import now, on_loopback, started
from lbsync_fakes.world import World

_PLANNED = 3


async def dry_run(services: int = 240, pods: int = 20_000) -> dict:
    """Half of the Pods are on the leaving nodes. The times run from the command's start to its exit."""
    tenth, whole = _world(services // 10, pods // 10), _world(services, pods)
    return {
        "services": services,
        "pods": pods,
        "tenth_seconds": await _timed(tenth),
        "seconds": await _timed(whole),
    }


def _world(services: int, pods: int) -> World:
    world = World()
    nodes = [*world.add_nodes("blue", 100), *world.add_nodes("green", 100)]
    for number in range(services):
        key = f"shop/web-{number}"
        world.add_service(key)
        places = [nodes[pod * 7 % len(nodes)] for pod in range(number, pods, services)]
        world.add_workload(key, places, pre_stop=30, min_available=1)
    return world


async def _timed(world: World) -> float:
    async with on_loopback(world) as env, started("drain", "blue", "--dry-run", env=env) as lbsync:
        if await lbsync.process.wait() != _PLANNED:
            raise lbsync.failure("found no work")
        return round(now() - lbsync.started_at, 2)
