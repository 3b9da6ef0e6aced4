"""Managed instance groups: GKE keeps a node pool's VMs in one for each zone."""

import re
from typing import NamedTuple

import msgspec

from lbsync.core.model import Location, Members
from lbsync.core.names import parse_member, region_of
from lbsync.gce import errors
from lbsync.gce.api import Api, decode, path
from lbsync.gce.budget import Waiter
from lbsync.util.wording import clip

_METHOD = "instanceGroupManagers.listManagedInstances"
_PART = r"([a-z0-9][-a-z0-9.:]{0,99})"
_ZONE = r"([a-z0-9][-a-z0-9]{0,60}-[a-z0-9]{1,9})"
# A group and its manager share a name, and tools report either URL.
_URL = re.compile(rf"(?:^|/)projects/{_PART}/zones/{_ZONE}/instanceGroup(?:Manager)?s/{_PART}/?\Z")


class InstanceGroup(NamedTuple):
    """Where a managed instance group is, and its name."""

    project: str
    zone: str
    name: str

    @property
    def location(self) -> Location:
        return Location(self.project, region_of(self.zone))

    def __str__(self) -> str:
        return f"{self.zone}/{self.name}"


def parse_group(url: str) -> InstanceGroup:
    """Parses an instance group's URL. A ValueError's text is worded to follow the URL in a message."""
    if match := _URL.search(url.strip()):
        return InstanceGroup(*match.groups())
    raise ValueError("is not an instance group's URL, which ends projects/P/zones/Z/instanceGroupManagers/N")


class _ManagedInstanceJson(msgspec.Struct):
    instance: str = ""


async def managed_vms(api: Api, group: InstanceGroup, waiter: Waiter) -> Members | None:
    """Every VM of the group, or None when Compute says that the group does not exist."""
    url = path(
        group.project, "zones", group.zone, "instanceGroupManagers", group.name, "listManagedInstances"
    )
    pages = api.pages(_METHOD, url, waiter, fields="instance", under="managedInstances", post={})
    try:
        entries = [decode(raw, _ManagedInstanceJson, _METHOD) async for page in pages for raw in page]
    except errors.ComputeNotFound as error:
        error.raise_unless_about("instanceGroupManagers", group.name)
        return None
    return _members([entry.instance for entry in entries])


def _members(urls: list[str]) -> Members:
    vms = [parse_member(url) for url in urls]
    if None in vms:
        raise errors.ComputeUnavailable(
            f'"{clip(urls[vms.index(None)], 120)}" is not the URL of a VM.', "Try again."
        )
    return frozenset(filter(None, vms))
