"""How many node changes a minute the API budget carries for this cluster."""

import math
from collections.abc import Iterator

from lbsync.core.finding import Finding, Severity
from lbsync.core.ownership import Scope, why_not_synced
from lbsync.doctor.facts import Facts
from lbsync.doctor.outcome import need
from lbsync.gce.budget import Limits
from lbsync.gce.ceilings import budget_for, ordinary_writes
from lbsync.util.wording import count

# Node changes a minute. One node replaced is a join and a departure.
_LOWEST_RATE = 2
# With operations of about 9 s, a target pool takes no more writes in a minute. Further changes share them.
_HIGHEST_RATE = 6


def node_changes(facts: Facts) -> Iterator[Finding]:
    balanced = facts.with_services().balanced
    pools = need(facts.target_pools, "the list of target pools")
    leader = need(facts.daemon).leader
    scope = Scope(cluster_policy=leader is None or leader.every_policy)
    synced = sum(
        not why_not_synced(service, pools[name], scope) for name, service in balanced.items() if name in pools
    )
    published = Limits.among(leader.features) if leader else None
    yield _judge(
        published or facts.setup.gce.budget.limits, "The daemon's" if published else "This command's", synced
    )


def _judge(limits: Limits, whose: str, target_pools: int) -> Finding:
    budget = f"{whose} budget of {limits.writes:,} writes and {limits.reads:,} reads a minute"
    pools, writes = count(target_pools, "target pool"), ordinary_writes(*limits)
    if writes >= _HIGHEST_RATE * target_pools:
        return Finding("budget", Severity.OK, f"{budget} keeps up with any rate of node changes in {pools}.")
    changes = math.floor(10 * writes / target_pools) / 10
    least, most = (budget_for(rate * target_pools) for rate in (_LOWEST_RATE, _HIGHEST_RATE))
    message = (
        f"{budget} carries {changes:g} node changes a minute in {pools}; beyond that, ordinary work waits."
    )
    options = "--writes-per-minute and --reads-per-minute (in the chart, writesPerMinute and readsPerMinute)"
    if changes >= _LOWEST_RATE:
        return Finding("budget", Severity.OK, f"{message} {most:,} of each would keep up with any rate.")
    return Finding(
        "budget",
        Severity.WARNING,
        message,
        f"If the project's quota has room, raise {options} to {least:,} for one node replaced a minute, "
        f"or to {most:,} for any rate.",
    )
