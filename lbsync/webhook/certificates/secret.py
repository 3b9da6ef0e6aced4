"""The webhook's own certificate: kept in a Secret that all replicas share, and pinned in `caBundle`.

No replica leads. Every write is a compare-and-swap, and whoever loses one reads again.
"""

import base64
from dataclasses import dataclass, replace
from typing import NoReturn
from urllib.parse import urlsplit

import structlog

from lbsync.core.problem import Problem
from lbsync.kube import errors
from lbsync.kube.client import Json, retry
from lbsync.kube.resources import SECRETS, WEBHOOK_CONFIGURATIONS
from lbsync.state.clients import Clients
from lbsync.util import clock
from lbsync.webhook.certificates.rotation import Keyring, Pair, Schedule, advance, stage
from lbsync.webhook.certificates.tls import Tls
from lbsync.webhook.polling import poll

log = structlog.get_logger()

_RACES = 8


@dataclass(frozen=True, slots=True)
class Names:
    """The Kubernetes objects that make up one installation of the webhook."""

    namespace: str
    service: str
    secret: str
    configuration: str


class OwnCertificate:
    """Makes and rotates the certificate, and keeps the Secret and `caBundle` in step with it."""

    def __init__(self, tls: Tls, clients: Clients, names: Names, schedule: Schedule | None = None) -> None:
        self._tls = tls
        self._kube = clients.kube
        self._wall_time = clients.wall_time
        self._names = names
        self._schedule = schedule or Schedule()
        self._published: tuple[Keyring, float] | None = None
        """What `caBundle` was last seen to match, and since when."""

    async def refresh(self) -> None:
        try:
            await retry(self._step, on=errors.Conflict, attempts=_RACES)
        except errors.Conflict as error:
            raise errors.Conflict(
                "The webhook's Secret or configuration keeps changing.", "Look for another writer."
            ) from error

    async def follow(self) -> NoReturn:
        await poll(self.refresh, self._schedule.poll, on_failure="Cannot keep the certificate in step")

    async def _step(self) -> None:
        names, now = self._names, self._wall_time()
        # The configuration is read first, so that a bundle from an outdated Secret loses its swap.
        configuration = await self._kube.find(WEBHOOK_CONFIGURATIONS, names.configuration)
        secret = await self._kube.find(SECRETS, names.secret, names.namespace)
        clients = [webhook["clientConfig"] for webhook in (configuration or {}).get("webhooks") or ()]
        bundles = [_decode(client.get("caBundle")) for client in clients]

        stored = start = self._keyring(secret)
        if stored.serving is None:
            # Whatever any replica is serving goes on being trusted until its successor has settled.
            held = self._tls.pair
            start = stage(held, now, self._schedule) if held else Keyring()
            start = replace(start, bundle=b"".join(bundles[:1]))
        if self._published and (self._published[0] != stored or set(bundles) - {stored.bundle}):
            self._published = None
        trusted_for = clock.now() - self._published[1] if self._published else 0.0
        ring = advance(start, self._hosts(clients), now, trusted_for, self._schedule)

        if ring != stored:
            await self._store(ring, secret)
        if ring.serving:
            self._tls.use(ring.serving)
        if configuration and set(bundles) - {ring.bundle}:
            for client in clients:
                client["caBundle"] = _encode(ring.bundle)
            await self._kube.replace(WEBHOOK_CONFIGURATIONS, configuration)
            log.info("Updated caBundle", configuration=names.configuration)
        if self._published is None or self._published[0] != ring:
            self._published = ring, clock.now()
            if configuration is None:
                log.warning(
                    "Nothing calls the webhook: its configuration is missing", name=names.configuration
                )

    def _hosts(self, clients: list[Json]) -> frozenset[str]:
        service = f"{self._names.service}.{self._names.namespace}.svc"
        called = (urlsplit(client.get("url") or "").hostname or "" for client in clients)
        # The last two are for `kubectl port-forward`.
        hosts = {service, f"{service}.cluster.local", *called, "localhost", "127.0.0.1"}
        return frozenset(host for host in hosts if host and host.isascii())

    def _keyring(self, secret: Json | None) -> Keyring:
        data = (secret or {}).get("data") or {}
        serving = _pair(data, "tls")
        if serving and not serving.self_signed:
            raise Problem(
                f'Secret "{self._names.secret}" holds a certificate that lbsync did not make.',
                "Serve it with --tls-cert-file and --tls-key-file, or choose another --secret-name.",
            )
        return Keyring(serving, _pair(data, "next"), _decode(data.get("ca.crt")))

    async def _store(self, ring: Keyring, secret: Json | None) -> None:
        data = {"ca.crt": _encode(ring.bundle)}
        for stem, pair in (("tls", ring.serving), ("next", ring.staged)):
            if pair:
                data |= {f"{stem}.crt": _encode(pair.certificate), f"{stem}.key": _encode(pair.key)}
        if secret:
            ours = ("tls.", "next.")
            others = {
                key: value for key, value in (secret.get("data") or {}).items() if not key.startswith(ours)
            }
            await self._kube.replace(SECRETS, secret | {"data": others | data})
        else:
            metadata = {"name": self._names.secret, "labels": {"app.kubernetes.io/name": "lbsync"}}
            body = {"apiVersion": "v1", "kind": "Secret", "type": "kubernetes.io/tls", "metadata": metadata}
            await self._kube.create(SECRETS, body | {"data": data}, self._names.namespace)
        log.info("Updated the certificate's Secret", secret=self._names.secret, rotating=bool(ring.staged))


def _pair(data: Json, stem: str) -> Pair | None:
    try:
        return Pair.parse(_decode(data.get(f"{stem}.crt")), _decode(data.get(f"{stem}.key")))
    except ValueError:
        return None


def _decode(text: str | None) -> bytes:
    return base64.b64decode(text or "")


def _encode(data: bytes) -> str:
    return base64.b64encode(data).decode()
