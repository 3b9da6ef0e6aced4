"""The simulated clusters that both the release and today's code are run against, and ways to run them."""

import asyncio
import base64
import contextlib
import tempfile
from pathlib import Path

from lbsync_fakes.served import served
from lbsync_fakes.workloads import Workloads
from lbsync_fakes.world import World
from tests.support.inprocess import in_thread, invoke
from tests.webhook import serving
from tests.webhook.kinds import CONNECTOR

RECORDINGS = Path(__file__).with_name("releases")
EXCLUDE_LABEL = "node.kubernetes.io/exclude-from-external-load-balancers"
WEB, DB = "shop/web", "shop/db"
BLUE, GREEN = ("b0", "b1"), ("g0", "g1")


def swapping(pods_on=BLUE, **options):
    """Two node pools, both in the target pool of one Service."""
    world = World(**{"latency": 0.01} | options)
    for node_pool, names in (("blue", BLUE), ("green", GREEN)):
        for name in names:
            world.add_node(name, node_pool)
    world.add_service(WEB)
    if pods_on:
        world.add_workload(WEB, pods_on, pre_stop=0)
    return world


def on_instance_groups():
    """A second Service is on a backend service, whose controller notices a cordon and not a label."""
    world = swapping(GREEN)
    world.add_workload(DB, GREEN)
    world.add_service(DB, kind="external-ig", policy="Cluster", draining_timeout=1)
    world.apps[DB].publish()
    world.backends.settle()
    return world


def add_webhook_configuration(world, bundle=""):
    client = {"service": {"namespace": "default", "name": "lbsync-webhook"}, "caBundle": bundle}
    hooks = [{"name": "guard.lbsync.io", "clientConfig": client}]
    world.cluster.put(
        {"kind": "ValidatingWebhookConfiguration", "metadata": {"name": "lbsync"}, "webhooks": hooks}
    )


@contextlib.asynccontextmanager
async def living(world):
    """Serves the world and replaces its evicted Pods. Yields the variables that point a command at it."""
    with tempfile.TemporaryDirectory() as directory:
        async with Workloads(world, speed=200), served(world, directory) as env:
            yield env


def run(world, line):
    """Runs a command with `-o json`, in this process."""
    with in_thread(living(world)) as env:
        return invoke(*line.split(), "-o", "json", env=env)


def run_until(field, world, line):
    """Stops a command that cannot finish, with ever longer timeouts until it has filled this field."""
    for seconds in (0.5, 1, 2, 4, 8, 16, 32, 64):
        result = run(world, f"{line} --timeout {seconds}s")
        if result.json.get(field):
            return result
    raise AssertionError(f"`lbsync {line}` never reported `{field}`: {result.out}")


async def ready(server):
    async with asyncio.timeout(120):
        while (await server.get("/readyz"))[0] != 200:
            await asyncio.sleep(0.1)


def secret_of(world):
    return world.cluster.get("secrets", "lbsync-webhook-tls", "default")


async def ask_to_delete_blue(webhook, world, trusted, path="/validate"):
    """The webhook's reply, over a connection that trusts only these certificates, given in base64."""
    await ready(webhook)
    client = serving.Client((await webhook.says("Serving the webhook"))["port"], base64.b64decode(trusted))
    return await client.post(CONNECTOR.review(CONNECTOR.make(world)), target=f"{path}?timeout=30s")
