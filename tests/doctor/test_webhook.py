import pytest

from lbsync.doctor.model import CheckStatus
from lbsync.kube.objects.drain_webhooks import new_token, with_drain_webhooks
from tests.doctor.patient import HOST, add_webhook, encoded, examine, having, healthy, issue
from tests.support.virtual import on_virtual_time


@pytest.mark.parametrize(
    ("fault", "name", "status"),
    [
        ({"state": "unready"}, "webhook.endpoints", CheckStatus.FAILED),
        ({"port": 8443}, "webhook.endpoints", CheckStatus.WARNING),
        ({"failurePolicy": "Ignore"}, "webhook", CheckStatus.WARNING),
        ({"bundle": ""}, "webhook.certificate", CheckStatus.FAILED),
        ({"served": "not base64"}, "webhook.certificate", CheckStatus.FAILED),
    ],
)
@on_virtual_time
async def test_a_fault_of_the_webhook_is_reported_alone(fault, name, status):
    world = healthy()
    add_webhook(world, **fault)

    checks = await examine(world)

    assert having(checks, CheckStatus.FAILED, CheckStatus.WARNING) == {name}
    assert checks[name].status is status


@on_virtual_time
async def test_a_configuration_that_has_outlived_its_service_fails():
    world = healthy()
    world.cluster.delete("services", "lbsync-webhook", "tools")

    checks = await examine(world)

    assert having(checks, CheckStatus.FAILED) == {"webhook.endpoints"}
    assert checks["webhook.endpoints"].commands == ("kubectl delete validatingwebhookconfigurations lbsync",)


@on_virtual_time
async def test_the_certificate_is_judged_against_the_bundle_its_name_and_the_date():
    world, root, own = healthy(), issue("authority"), issue(HOST)
    middle, fading = issue("middle", root), issue("fading", days=(-300, 2))
    for trusted, chain, status, words in [
        ([issue("old"), root], [issue(HOST, middle), middle], CheckStatus.OK, "trusted for"),
        ([own], [own], CheckStatus.OK, "trusted for"),
        ([root], [issue(HOST, issue("authority"))], CheckStatus.FAILED, "not signed"),
        ([root], [own, own], CheckStatus.FAILED, "not signed"),
        ([root], [issue("other.tools.svc", root)], CheckStatus.FAILED, f"not for {HOST}"),
        ([root], [issue(HOST, root, days=(-9, -2))], CheckStatus.FAILED, "expired 2d"),
        ([root], [issue(HOST, root, days=(1, 9))], CheckStatus.FAILED, "not valid yet"),
        ([fading], [issue(HOST, fading)], CheckStatus.WARNING, "only 1d 23h"),
    ]:
        add_webhook(world, bundle=encoded(*trusted), served=encoded(*chain))

        check = (await examine(world))["webhook.certificate"]

        assert check.status is status
        assert words in check.summary


@on_virtual_time
async def test_under_cert_manager_its_secret_is_the_one_that_is_judged():
    world = healthy()
    injected = {"metadata": {"annotations": {"cert-manager.io/inject-ca-from": "tools/lbsync-webhook"}}}
    world.cluster.patch("validatingwebhookconfigurations", "lbsync", injected)

    assert "tools/lbsync-webhook-cert does not exist" in (await examine(world))["webhook.certificate"].summary


@on_virtual_time
async def test_a_secret_that_may_not_be_read_is_not_checked():
    world = healthy()
    world.cluster.faults.forbidden = {("get", "secrets")}

    assert (await examine(world))["webhook.certificate"].status is CheckStatus.NOT_CHECKED


@pytest.mark.parametrize(
    ("registered", "cert_manager", "status", "words"),
    [
        (True, False, CheckStatus.OK, "Only the API server"),
        (False, False, CheckStatus.WARNING, "starts no drain"),
        (False, True, CheckStatus.WARNING, "starts no drain"),
        (True, True, CheckStatus.OK, "Only the API server"),
    ],
)
@on_virtual_time
async def test_with_drain_on_delete_it_says_who_can_start_a_drain(registered, cert_manager, status, words):
    world = healthy()
    add_webhook(world, sideEffects="NoneOnDryRun")
    installed = world.cluster.get("validatingwebhookconfigurations", "lbsync")["webhooks"]
    patch = {"webhooks": with_drain_webhooks(installed, new_token() if registered else None)}
    if cert_manager:
        patch["metadata"] = {"annotations": {"cert-manager.io/inject-ca-from": "tools/lbsync-webhook"}}
    world.cluster.patch("validatingwebhookconfigurations", "lbsync", patch)

    checks = await examine(world)

    assert (checks["webhook.callers"].status, checks["webhook"].status) == (status, CheckStatus.OK)
    assert words in checks["webhook.callers"].summary
