"""The IAM permissions that lbsync needs, in three roles that do not overlap.

They live in `permissions.json` so that Terraform can read them too.
"""

import json
from importlib.resources import files

_ROLES: dict[str, dict[str, str]] = json.loads(files("lbsync.gce").joinpath("permissions.json").read_bytes())

READER = frozenset(_ROLES["reader"])
"""The permissions for every command that changes nothing in Compute."""

WRITER = frozenset(_ROLES["writer"])
"""The permissions, beyond READER, to change a target pool's members."""

ORPHAN_DELETER = frozenset(_ROLES["orphan_deleter"])
"""The permissions, beyond READER, for `lbsync orphans --delete`."""

PURPOSE = {permission: purpose for role in _ROLES.values() for permission, purpose in role.items()}
