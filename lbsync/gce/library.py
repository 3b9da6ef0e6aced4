"""The few parts of google-cloud-compute that lbsync uses, imported without its 120 other services."""

import gc
import importlib
import importlib.util
import sys
from typing import Any

_PACKAGE = "google.cloud.compute_v1"


def _defer_package() -> None:
    """Registers the package, and puts off its `__init__` until someone asks it for a name.

    That file only re-exports, and itself declares its imports lazy for the Pythons that can (PEP 810).
    """
    spec = None if _PACKAGE in sys.modules else importlib.util.find_spec(_PACKAGE)
    if spec is None or (loader := spec.loader) is None:
        return
    package = sys.modules[_PACKAGE] = importlib.util.module_from_spec(spec)
    vars(sys.modules["google.cloud"])["compute_v1"] = package
    importlib.import_module(f"{_PACKAGE}.gapic_version")  # Each service asks the package for this one.

    def load_the_rest(name: str) -> Any:
        del vars(package)["__getattr__"]
        loader.exec_module(package)
        return getattr(package, name)

    vars(package)["__getattr__"] = load_the_rest


# Garbage collection during the import of its 2,000 message classes frees nothing, and doubles the time.
gc.disable()
try:
    _defer_package()
    from google.cloud.compute_v1.services.firewalls import FirewallsClient
    from google.cloud.compute_v1.services.forwarding_rules import ForwardingRulesClient
    from google.cloud.compute_v1.services.target_pools import TargetPoolsClient
    from google.cloud.compute_v1.types import (
        AddInstanceTargetPoolRequest,
        Operation,
        RemoveInstanceTargetPoolRequest,
    )

    gc.freeze()
finally:
    gc.enable()

__all__ = [
    "AddInstanceTargetPoolRequest",
    "FirewallsClient",
    "ForwardingRulesClient",
    "Operation",
    "RemoveInstanceTargetPoolRequest",
    "TargetPoolsClient",
]
