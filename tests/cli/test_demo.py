import shlex
import signal

import pytest

from tests.support.command import ended, lbsync, started

pytestmark = pytest.mark.slow


async def test_the_demo_shows_a_held_upgrade_a_repair_and_a_safe_swap_whatever_the_users_settings():
    result = await lbsync("demo", env={"LBSYNC_DRY_RUN": "true", "LBSYNC_CONTEXT": "production"})

    assert result.code == 0
    story = [
        "simulated",
        "Without lbsync: 6 of 6 Services lost new connections",
        "held each eviction: 0 of 6 Services lost new connections",
        "\n0 of 236 Services",
        "$ lbsync repair",
        "\n236 of 236 Services",
        "Estimate, not measured",
        'Node pool "blue" is still in 12 target pools',
        "1 Ingress backend (platform/",
        "internal NEG load balancer",
        ". platform/external-neg and platform/internal-neg would be left with no node",
        "$ lbsync drain blue",
        'Node pool "blue" is deleted.\n12 of 12 Services',
        "So are 4 of the 4 on backend services",
        "sends its traffic to 2 pods",
    ]
    assert sorted(story, key=result.out.index) == story


async def test_the_served_demo_prints_the_variables_that_point_other_commands_at_it():
    async with started("demo", "--serve", env={}) as process:
        exports = [shlex.split((await process.stdout.readline()).decode())[1] for _ in range(2)]
        env = dict(export.split("=", 1) for export in exports)
        status = await lbsync("status", "-o", "json", env=env)
        explained = await lbsync("explain", "service", "platform/website", env=env)
        guarded = await lbsync("guard", "green", env=env)
        process.send_signal(signal.SIGINT)
        served = await ended(process)

    assert (status.code, served.code) == (3, 0)
    assert "No living member in 236 target pools" in status.json["problems"][0]["message"]
    working = [each for each in status.json["services"] if each["state"] == "reachable"]
    assert len({(each["loadBalancerKind"], each["internal"]) for each in working}) == 5
    assert len(status.json["orphans"]) == 1
    assert [each["service"] for each in status.json["proxyBackends"]] == ["platform/website"]
    assert "Ingress backend: k8s1-" in explained.out
    assert "1 Ingress backend (platform/website)" in guarded.out + guarded.err
    assert "platform/cluster-policy" in {each["service"] for each in status.json["targetPools"]}
