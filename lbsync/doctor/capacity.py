"""How many node changes a minute the API budget carries for this cluster."""

import math
from collections.abc import AsyncIterator

from lbsync.core.ownership import Scope, why_not_synced
from lbsync.core.problem import Problem
from lbsync.doctor import daemon
from lbsync.doctor.model import Check, CheckStatus, Known, Setup
from lbsync.gce.budget import Limits
from lbsync.gce.ceilings import budget_for, ordinary_writes
from lbsync.util.wording import count

# One node replaced: a join and a departure.
_FEWEST = 2
# With operations of about 9 s, a target pool takes no more writes in a minute. Further changes share them.
_MOST = 6


async def node_changes(setup: Setup, known: Known) -> AsyncIterator[Check]:
    balanced = known.with_services().balanced
    if known.target_pools is None:
        raise Problem("It needs the list of target pools.")
    leader = await daemon.leader(setup, known.api_server())
    scope = Scope(cluster_policy=leader is None or leader.every_policy)
    synced = sum(
        not why_not_synced(service, known.target_pools[name], scope)
        for name, service in balanced.items()
        if name in known.target_pools
    )
    published = Limits.among(leader.features) if leader else None
    yield _judge(
        published or setup.gce.budget.limits, "The daemon's" if published else "This command's", synced
    )


def _judge(limits: Limits, whose: str, target_pools: int) -> Check:
    budget = f"{whose} budget of {limits.writes:,} writes and {limits.reads:,} reads a minute"
    pools, writes = count(target_pools, "target pool"), ordinary_writes(*limits)
    if writes >= _MOST * target_pools:
        return Check("budget", CheckStatus.OK, f"{budget} keeps up with any rate of node changes in {pools}.")
    changes = math.floor(10 * writes / target_pools) / 10
    least, most = (budget_for(rate * target_pools) for rate in (_FEWEST, _MOST))
    summary = (
        f"{budget} carries {changes:g} node changes a minute in {pools}; beyond that, ordinary work waits."
    )
    options = "--writes-per-minute and --reads-per-minute (in the chart, writesPerMinute and readsPerMinute)"
    if changes >= _FEWEST:
        return Check("budget", CheckStatus.OK, f"{summary} {most:,} of each would keep up with any rate.")
    return Check(
        "budget",
        CheckStatus.WARNING,
        summary,
        f"If the project's quota has room, raise {options} to {least:,} for one node replaced a minute, "
        f"or to {most:,} for any rate.",
    )
