"""Reading the names that Kubernetes and Compute give to VMs."""

import re

from lbsync.core.model import VmRef

_PART = r"[A-Za-z0-9][A-Za-z0-9._:-]*"
_PROVIDER_ID = re.compile(rf"gce://({_PART})/({_PART})/({_PART})")
_MEMBER_URL = re.compile(rf"(?:^|/)zones/({_PART})/instances/({_PART})/?\Z")


def parse_provider_id(provider_id: str) -> tuple[str, VmRef] | None:
    """The project and VM of `gce://PROJECT/ZONE/NAME`."""
    match = _PROVIDER_ID.fullmatch(provider_id)
    return (match[1], VmRef(match[2], host_name(match[3]))) if match else None


def parse_member(url: str) -> VmRef | None:
    """The VM of an instance URL, whole or partial."""
    match = _MEMBER_URL.search(url)
    return VmRef(match[1], match[2]) if match else None


def host_name(name: str) -> str:
    """The VM name within a Node's name, which may be a DNS name. A VM's name never holds a dot."""
    return name.partition(".")[0]


def region_of(zone: str) -> str:
    return zone.rpartition("-")[0]
