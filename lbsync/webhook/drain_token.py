"""Authenticates the API server by a secret URL path, so that no other caller can start a drain."""

import contextlib
import hmac
from typing import NoReturn

import structlog

from lbsync.kube import errors
from lbsync.kube.client import Json, Kube, retry
from lbsync.kube.objects import drain_webhooks
from lbsync.kube.resources import WEBHOOK_CONFIGURATIONS
from lbsync.webhook.polling import poll

log = structlog.get_logger()

POLL = 5.0
_RACES = 8


class DrainToken:
    """The secret in the path that the API server calls, kept registered in the webhook's configuration.

    The configuration is its only store. Every write is a compare-and-swap, so all replicas come to agree.
    """

    def __init__(self, kube: Kube, configuration: str, *, wanted: bool) -> None:
        """Without `wanted`, it only removes what an earlier replica registered."""
        self._kube = kube
        self._name = configuration
        self._wanted = wanted
        self._token: str | None = None
        self.obstacle = ""
        """Why no drain can start, while drains are wanted and no token is registered."""

    @property
    def registered(self) -> bool:
        return self._token is not None

    def matches(self, token: str) -> bool:
        return self._token is not None and token.isascii() and hmac.compare_digest(token, self._token)

    async def refresh(self) -> None:
        """Reads or registers the token. A failure raises if a token is in use, and else sets `obstacle`."""
        try:
            # After that many lost races, the next poll tries again.
            with contextlib.suppress(errors.Conflict):
                await retry(self._step, on=errors.Conflict, attempts=_RACES)
        except errors.KubeError as error:
            if self.registered:
                raise
            self._note_obstacle(error.cause)

    async def follow(self) -> NoReturn:
        await poll(self.refresh, POLL, on_failure="Cannot keep the drain's webhook registered")

    async def _step(self) -> None:
        configuration = await self._kube.find(WEBHOOK_CONFIGURATIONS, self._name) or {}
        found = configuration.get("webhooks") or []
        self._use(drain_webhooks.registered_token(found) if self._wanted else None)
        token = (self._token or drain_webhooks.new_token()) if self._wanted else None
        webhooks = drain_webhooks.with_drain_webhooks(found, token)
        if _by_name(webhooks) != _by_name(found):
            await self._kube.replace(WEBHOOK_CONFIGURATIONS, configuration | {"webhooks": webhooks})
            log.info("Registered the drain's webhook" if token else "Removed the drain's webhook")
        self._use(drain_webhooks.registered_token(webhooks))
        if not self.registered:
            self._note_obstacle(
                f'No ValidatingWebhookConfiguration "{self._name}" calls /validate. '
                "Check --webhook-configuration."
            )

    def _use(self, token: str | None) -> None:
        self._token = token
        if token:
            self.obstacle = ""

    def _note_obstacle(self, cause: str) -> None:
        if self._wanted and cause != self.obstacle:
            self.obstacle = cause
            log.warning("No drain can start, as the secret path is not registered", error=cause)


def _by_name(webhooks: list[Json]) -> dict[str, Json]:
    return {webhook["name"]: webhook for webhook in webhooks}
