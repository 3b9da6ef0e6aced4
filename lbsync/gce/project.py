"""Reading a project's quotas, and the caller's IAM permissions in it."""

from collections.abc import Collection
from urllib.parse import quote

import msgspec

from lbsync.core.plan import Priority
from lbsync.gce.api import Api, path
from lbsync.gce.budget import Waiter


class Quota(msgspec.Struct, frozen=True):
    """A limit on the number of some resource, and how many exist."""

    metric: str = ""
    limit: float = 0
    usage: float = 0


class _QuotasJson(msgspec.Struct):
    """A project or a region, of which only the quotas are read."""

    quotas: list[Quota] = []


class _PermissionsJson(msgspec.Struct):
    """The reply of `testIamPermissions`."""

    permissions: frozenset[str] = frozenset()


async def quotas(api: Api, project: str, region: str | None = None) -> dict[str, Quota]:
    """The project's quotas by metric: the global ones, or those of `region`."""
    method, url = (
        ("regions.get", path(project, "regions", region)) if region else ("projects.get", path(project))
    )
    found = await api.read(method, url, _QuotasJson, Waiter(Priority.BACKGROUND), params={"fields": "quotas"})
    return {quota.metric: quota for quota in found.quotas}


async def held_permissions(api: Api, project: str, asked: Collection[str]) -> frozenset[str]:
    """Which of `asked` the caller has. Resource Manager answers this without requiring any permission."""
    url, body = f"/v1/projects/{quote(project, safe='')}:testIamPermissions", {"permissions": sorted(asked)}
    held = await api.read(
        "projects.testIamPermissions", url, _PermissionsJson, Waiter(Priority.BACKGROUND), post=body
    )
    return held.permissions
