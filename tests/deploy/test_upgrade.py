"""`helm upgrade` on a real API server."""

import asyncio

import pytest

from deploy.generate import CHART
from lbsync.core.model import GATE_TAINT
from lbsync.kube.objects.drain_webhooks import registered_token
from tests.deploy import chart
from tests.deploy.chart import NAMESPACE
from tests.deploy.test_installed import DELETE_BLUE, LISTED, comes_to_say, declare_blue, release, server
from tests.support.command import eventually

__all__ = ["release", "server"]
pytestmark = pytest.mark.slow

PATCH_NODES = {"verb": "patch", "resource": "nodes"}


def upgrade(release, *flags):
    release.run("helm", "upgrade", "lbsync", CHART, *flags)


def daemon(release):
    return chart.container(release.kube.get("deployments", "lbsync", NAMESPACE))


def may(release, attributes):
    spec = {"user": f"system:serviceaccount:{NAMESPACE}:lbsync", "resourceAttributes": attributes}
    review = {"apiVersion": "authorization.k8s.io/v1", "kind": "SubjectAccessReview", "spec": spec}
    return release.kube.create(review | {"metadata": {}})["status"]["allowed"]


def stored(release):
    """What the pods keep for themselves."""
    secret = release.kube.get("secrets", "lbsync-webhook-tls", NAMESPACE)
    lease = release.kube.get("leases", "lbsync", NAMESPACE)
    return secret["metadata"]["uid"], secret["data"], lease["metadata"]["uid"], release.ca_bundle()


async def test_an_upgrade_keeps_the_values_secret_and_lease(release):
    kube, blue, members = release.kube, release.add_nodes("blue", 2), release.add_service("shop/web")
    release.helm("install", writesPerMinute=300, webhook={"drainOnDelete": True})
    await asyncio.gather(
        release.start("lbsync"), release.start("lbsync-webhook", "--webhook-address=127.0.0.1:0")
    )
    await eventually(lambda: kube.get("leases", "lbsync", NAMESPACE))
    await release.stop()
    before = stored(release)

    upgrade(release, "--reset-then-reuse-values", "--set=image.tag=next")

    assert all(before)
    assert daemon(release)["image"] == "lbsync:next"
    assert "--writes-per-minute=300" in daemon(release)["args"]
    green = release.add_nodes("green", 1)
    await asyncio.gather(release.start("lbsync"), release.start_webhook())
    declare_blue(kube)
    await comes_to_say(LISTED, kube.delete, *DELETE_BLUE, dryRun="All")
    await eventually(lambda: members() == {*blue, *green}, 120)
    assert registered_token(kube.get("validatingwebhookconfigurations", "lbsync")["webhooks"])
    assert stored(release) == before


async def test_the_upgrade_that_turns_the_gate_off_lets_the_daemon_clear_its_taints(release):
    kube, (node,) = release.kube, release.add_nodes("blue", 1)
    release.helm("install", gateNewNodes=True)
    kube.set_taint(node, {"key": GATE_TAINT, "effect": "NoSchedule"})

    upgrade(release, "--reuse-values", "--set=gateNewNodes=false")

    assert "--gate-new-nodes" not in daemon(release)["args"]
    await release.start("lbsync")
    await eventually(lambda: GATE_TAINT not in str(kube.get("nodes", node)["spec"]))
    await release.stop()

    upgrade(release, "--reuse-values")

    await eventually(lambda: not may(release, PATCH_NODES))
