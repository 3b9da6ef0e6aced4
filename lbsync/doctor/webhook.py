"""Whether the API server could call the webhook, judged from outside the cluster."""

from collections.abc import AsyncIterator, Awaitable
from typing import TypeVar

import msgspec

from lbsync.core.problem import Problem
from lbsync.doctor import certificate
from lbsync.doctor.model import Check, CheckStatus, Known, Setup
from lbsync.kube import errors, resources
from lbsync.kube.access_rules import WEBHOOK_CONFIGURATION
from lbsync.kube.client import Json, Kube
from lbsync.kube.objects.drain_webhooks import is_drain_webhook
from lbsync.util.decoding import Shape
from lbsync.util.wording import count, summarize_names

T = TypeVar("T")

_LABEL = "app.kubernetes.io/name"
# The only ports that a private GKE cluster's control plane may reach without a firewall rule.
_OPEN_PORTS = {443, 10250}


class _ServiceReference(msgspec.Struct, frozen=True):
    """The Service through which the API server calls a webhook."""

    namespace: str
    name: str
    port: int = 443

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"


class _Client(Shape, frozen=True):
    """A webhook's `clientConfig`."""

    service: _ServiceReference | None = None
    ca_bundle: str = ""


class _Webhook(msgspec.Struct, rename="camel"):
    """One entry of a configuration's `webhooks`."""

    client_config: _Client
    name: str = ""
    failure_policy: str = "Fail"
    side_effects: str = "None"


class _ConfigurationMeta(msgspec.Struct):
    """A configuration's `metadata`."""

    name: str
    labels: dict[str, str] | None = None
    annotations: dict[str, str] | None = None


class _Configuration(msgspec.Struct):
    """A ValidatingWebhookConfiguration."""

    metadata: _ConfigurationMeta
    webhooks: list[_Webhook] | None = None

    @property
    def ours(self) -> bool:
        meta = self.metadata
        return meta.name == WEBHOOK_CONFIGURATION or (meta.labels or {}).get(_LABEL) == "lbsync"

    @property
    def guards(self) -> list[_Webhook]:
        """The entries that were installed, without those that the webhook adds for drains."""
        return [hook for hook in self.webhooks or () if not is_drain_webhook(hook.name)]

    @property
    def drains_on_delete(self) -> bool:
        return any(hook.side_effects == "NoneOnDryRun" for hook in self.webhooks or ())

    @property
    def uses_cert_manager(self) -> bool:
        return "cert-manager.io/inject-ca-from" in (self.metadata.annotations or {})

    @property
    def secret_suffix(self) -> str:
        """The chart names the certificate's Secret after the Service, and after who keeps it."""
        return "-cert" if self.uses_cert_manager else "-tls"


class _Port(msgspec.Struct):
    """A port of a Service or an EndpointSlice."""

    name: str = ""
    port: int | None = None


class _Conditions(msgspec.Struct):
    """An endpoint's `conditions`."""

    ready: bool | None = None


class _WebhookEndpoint(msgspec.Struct):
    """One endpoint of the webhook's Service."""

    conditions: _Conditions = msgspec.field(default_factory=_Conditions)


class _Ported(msgspec.Struct):
    """An EndpointSlice, or a Service's spec."""

    ports: list[_Port] | None = None
    endpoints: list[_WebhookEndpoint] | None = None


async def installed(setup: Setup, known: Known) -> AsyncIterator[Check]:
    kube = known.api_server()
    listed = await kube.list(resources.WEBHOOK_CONFIGURATIONS)
    found = {
        c.metadata.name: c for c in _as(list[_Configuration], listed, "webhook configurations") if c.ours
    }
    hooks = [hook for configuration in found.values() for hook in configuration.guards]
    if not hooks:
        yield Check(
            "webhook", CheckStatus.NOTE, "None is installed, so no node pool's object is guarded here."
        )
        return
    if any(hook.failure_policy != "Fail" for hook in hooks):
        edit = setup.command("kubectl", "edit", resources.WEBHOOK_CONFIGURATIONS.plural, *found)
        summary = "While the webhook is down, any node pool can be deleted."
        yield Check("webhook", CheckStatus.WARNING, summary, "Set failurePolicy to Fail:", (edit,))
    else:
        yield Check("webhook", CheckStatus.OK, f"Configured as {summarize_names(found)}, and fails closed.")
    if draining := [c for c in found.values() if c.drains_on_delete]:
        yield _callers(setup, draining)
    clients = {hook.client_config: c for c in found.values() for hook in c.guards}
    for client, owner in clients.items():
        if service := client.service:
            endpoints = _endpoints(setup, kube, service, configuration=owner.metadata.name)
            yield await _or_not_checked("webhook.endpoints", endpoints)
            trust = _trust(setup, kube, service, client.ca_bundle, secret=service.name + owner.secret_suffix)
            yield await _or_not_checked("webhook.certificate", trust)
        else:
            yield Check("webhook.endpoints", CheckStatus.NOT_CHECKED, "The webhook is called by URL.")
    yield Check(
        "webhook.network",
        CheckStatus.NOT_CHECKED,
        "Only the API server can try its path to the webhook.",
        "To make it try, run `kubectl delete --dry-run=server` on a node pool's object.",
    )


def _callers(setup: Setup, draining: list[_Configuration]) -> Check:
    """Whether the API server can start a drain. Nobody else can."""
    lacking = [c for c in draining if c.guards == c.webhooks]
    if not lacking:
        return Check(
            "webhook.callers", CheckStatus.OK, "Only the API server can make the webhook start a drain."
        )
    names = summarize_names([c.metadata.name for c in lacking])
    services = {hook.client_config.service for c in lacking for hook in c.guards}
    return Check(
        "webhook.callers",
        CheckStatus.WARNING,
        f"A refused delete starts no drain: the webhook has not registered its secret path in {names}.",
        "It must be running, with the RBAC feature drain-on-delete, and no policy may forbid the new entry. "
        "Its log, and each refusal, quote the API server's answer.",
        tuple(sorted({line for each in services if each for line in _look(setup, each, "logs")})),
    )


async def _or_not_checked(name: str, check: Awaitable[Check]) -> Check:
    try:
        return await check
    except Problem as problem:
        return Check.of(name, CheckStatus.NOT_CHECKED, problem)


async def _endpoints(setup: Setup, kube: Kube, service: _ServiceReference, *, configuration: str) -> Check:
    named = await kube.list(
        resources.SERVICES, service.namespace, {"fieldSelector": f"metadata.name={service.name}"}
    )
    ports = _as(_Ported, named[0].get("spec"), f"Service {service}").ports if named else None
    port = next((port for port in ports or () if port.port == service.port), None)
    if port is None:
        summary = f"There is no Service {service} with port {service.port}, so every guarded deletion fails."
        remedy = "Install the chart again, or else delete the webhook's configuration:"
        delete = setup.command("kubectl", "delete", resources.WEBHOOK_CONFIGURATIONS.plural, configuration)
        return Check("webhook.endpoints", CheckStatus.FAILED, summary, remedy, (delete,))

    selector = {"labelSelector": f"kubernetes.io/service-name={service.name}"}
    listed = await kube.list(resources.ENDPOINT_SLICES, service.namespace, selector)
    ready = [
        target.port
        for part in _as(list[_Ported], listed, f"the endpoints of {service}")
        for target in part.ports or ()
        for endpoint in part.endpoints or ()
        if target.name == port.name and endpoint.conditions.ready is not False
    ]
    summary = f"Service {service} has {count(len(ready), 'ready endpoint')}"
    if not ready:
        summary += ", so every guarded deletion fails."
        return Check(
            "webhook.endpoints", CheckStatus.FAILED, summary, "See why:", _look(setup, service, "describe")
        )
    if closed := set(ready) - _OPEN_PORTS:
        summary += f", on port {summarize_names([str(number) for number in closed])}."
        remedy = "A private GKE cluster reaches only 443 and 10250: serve on 10250, or add a firewall rule."
        return Check("webhook.endpoints", CheckStatus.WARNING, summary, remedy)
    return Check("webhook.endpoints", CheckStatus.OK, f"{summary}.")


async def _trust(
    setup: Setup, kube: Kube, service: _ServiceReference, ca_bundle: str, *, secret: str
) -> Check:
    now = setup.wall_time()
    remedy = "The webhook renews its own certificate, or else cert-manager does. See why not:"
    trusted = certificate.parse(ca_bundle)
    if not certificate.in_force(trusted, now):
        summary = "The caBundle holds no certificate that is valid now."
        return Check(
            "webhook.certificate", CheckStatus.FAILED, summary, remedy, _look(setup, service, "logs")
        )
    try:
        data = (await kube.get(resources.SECRETS, secret, service.namespace)).get("data") or {}
    except (errors.KubeNotFound, errors.Forbidden) as error:
        why = (
            "does not exist" if isinstance(error, errors.KubeNotFound) else "may not be read by this account"
        )
        raise Problem(f"The caBundle is valid, but Secret {service.namespace}/{secret} {why}.") from error
    chain = certificate.parse(data.get("tls.crt", ""))
    status, verdict = certificate.judge(chain, trusted, f"{service.name}.{service.namespace}.svc", now)
    summary = f"The certificate in Secret {service.namespace}/{secret} {verdict}."
    if status is CheckStatus.OK:
        return Check("webhook.certificate", status, summary)
    return Check("webhook.certificate", status, summary, remedy, _look(setup, service, "logs"))


def _look(setup: Setup, service: _ServiceReference, verb: str) -> tuple[str]:
    pods = [f"--namespace={service.namespace}", f"--selector={_LABEL}=lbsync"]
    return (setup.command("kubectl", verb, *["pods"] * (verb != "logs"), *pods),)


def _as(shape: type[T], found: Json | list[Json] | None, what: str) -> T:
    try:
        return msgspec.convert(found, shape)
    except msgspec.ValidationError as error:
        raise errors.unreadable(f"get {what}", error) from error
