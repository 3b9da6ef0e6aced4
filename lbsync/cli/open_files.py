"""Fitting a command into the process's limit on open files."""

import contextlib
import resource

import structlog

from lbsync.core.problem import Problem

log = structlog.get_logger()

# Watches, pooled connections to the API server, the metrics server's clients and Python's own.
_RESERVED = 128
# An unfinished operation has a connection that waits for it, and its write may leave one in a pool.
_PER_OPERATION = 2
_FEWEST_OPERATIONS = 16
_USUAL_LIMIT = 1024


def require(files: int) -> None:
    """Makes sure that `files` more can be open than every command needs, or raises a Problem."""
    needed = _RESERVED + files
    if (limit := _raise_limit(needed)) < needed:
        raise Problem(
            f"This process may open only {limit:,} files, and needs {needed:,}.",
            f"Raise the hard limit, as with `ulimit -n {max(needed, _USUAL_LIMIT)}`.",
        )


def operations_that_fit(wanted: int) -> int:
    """How many Compute operations can be unfinished at once, up to `wanted`."""
    require(min(wanted, _FEWEST_OPERATIONS) * _PER_OPERATION)
    needed = _RESERVED + wanted * _PER_OPERATION
    if (limit := _raise_limit(needed)) >= needed:
        return wanted
    fitting = (limit - _RESERVED) // _PER_OPERATION
    log.warning(
        f"This process may open only {limit:,} files, so --max-in-flight is lowered to {fitting:,}",
        remedy=f"For {wanted:,}, raise the hard limit, as with `ulimit -n {max(needed, _USUAL_LIMIT)}`.",
    )
    return fitting


def _raise_limit(needed: int) -> int:
    """Raises the soft limit as far as the hard one allows, and returns it."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft == resource.RLIM_INFINITY:
        return needed
    wanted = max(soft, needed, _USUAL_LIMIT)
    # macOS has a ceiling of its own, below a hard limit that it calls infinite.
    with contextlib.suppress(ValueError, OSError):
        soft = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
        resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))
    return resource.getrlimit(resource.RLIMIT_NOFILE)[0]
