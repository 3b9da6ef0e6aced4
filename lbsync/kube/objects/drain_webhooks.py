"""The entries of a ValidatingWebhookConfiguration through which the API server may start a drain.

Each is a copy of an entry that the user installed, for deletes only, with a secret token at the end of its
path. The user's entry is never changed, so Helm and GitOps tools find nothing to revert. The copy fails open,
so a replica that has yet to learn the token blocks nothing: the user's entry still judges the same delete.
It has the same `caBundle`, which is also what cert-manager would write into it.
"""

import re
import secrets
from collections.abc import Iterable

from lbsync.kube.client import Json

_PREFIX = "drain-on-delete."
_TOKEN = re.compile(r"/validate/([0-9a-f]{32})\Z")


def is_drain_webhook(name: str) -> bool:
    return name.startswith(_PREFIX)


def new_token() -> str:
    return secrets.token_hex(16)


def registered_token(webhooks: Iterable[Json]) -> str | None:
    for webhook in webhooks:
        client = webhook["clientConfig"]
        address = client.get("url") or client["service"].get("path") or ""
        if is_drain_webhook(webhook["name"]) and (match := _TOKEN.search(address)):
            return match[1]
    return None


def with_drain_webhooks(webhooks: Iterable[Json], token: str | None) -> list[Json]:
    """The user's entries, and a copy of each unless `token` is None."""
    installed = [webhook for webhook in webhooks if not is_drain_webhook(webhook["name"])]
    return installed + [_copy(webhook, token) for webhook in installed if token]


def _copy(webhook: Json, token: str) -> Json:
    client = dict(webhook["clientConfig"])
    if url := client.get("url"):
        client["url"] = f"{url}/{token}"
    else:
        client["service"] = client["service"] | {"path": f"/validate/{token}"}
    rules = [
        rule | {"operations": ["DELETE"]}
        for rule in webhook.get("rules") or ()
        if {"DELETE", "*"} & set(rule["operations"])
    ]
    copy = webhook | {
        "name": _PREFIX + webhook["name"],
        "clientConfig": client,
        "rules": rules,
        "failurePolicy": "Ignore",
        "sideEffects": "NoneOnDryRun",
    }
    # The API server leaves an empty list out, and what it stores must compare equal.
    return {key: value for key, value in copy.items() if value != []}
