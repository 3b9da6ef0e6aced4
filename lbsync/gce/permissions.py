"""The IAM permissions that lbsync needs, in three roles that do not overlap.

They live in `permissions.json` so that Terraform can read them too.
"""

import json
from importlib.resources import files

_ROLES: dict[str, dict[str, str]] = json.loads(files("lbsync.gce").joinpath("permissions.json").read_bytes())

READER = frozenset(_ROLES["reader"])
"""Enough for every command that changes nothing in Compute."""

WRITER = frozenset(_ROLES["writer"])
"""What changing a target pool's members takes on top of READER."""

ORPHAN_DELETER = frozenset(_ROLES["orphan_deleter"])
"""What `lbsync orphans --delete` takes on top of READER."""

PURPOSE = {permission: purpose for role in _ROLES.values() for permission, purpose in role.items()}
