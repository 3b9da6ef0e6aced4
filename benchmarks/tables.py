"""The results as Markdown tables, each figure beside its target. Every target is stated here, once."""

import itertools
from collections import defaultdict
from collections.abc import Iterator

from benchmarks.backend_tables import BACKEND_SERVICES
from benchmarks.drain_tables import MOVES
from benchmarks.race_heat import SCENARIOS, WORKERS, Heat
from benchmarks.rows import TARGETS, Results, Row, Section, at_most, judged, noted, over_floor
from benchmarks.size import USUAL
from benchmarks.trial_tables import TRIAL
from benchmarks.turnover import LANDS_WITHIN, TURNOVERS
from lbsync.gce.budget import DEFAULT_PER_MINUTE

# Pages of a list, which do not grow with each target pool as calls of any other kind would.
FEW_PAGES = 10
FLAT_MIB = 10
# The operation in flight, then one's own, and a little.
TWO_OPERATIONS = 22


def heat_name(scenario: str, workers: int, contender: str) -> str:
    return Heat(scenario, contender, workers, USUAL.target_pools, USUAL.nodes, USUAL.operation_seconds).name


def _lease(label: str, it: dict) -> Row:
    measured = f"{it['leases_lost']} (renewals at most {it['longest_lease_gap_seconds']:.1f} s apart)"
    return judged(f"{label} that the Lease was lost", "0", measured, not it["leases_lost"])


def _workers(number: int) -> str:
    return f"{number} worker" + "s" * (number > 1)


def _contender(workers: int, contender: str) -> str:
    return (
        "**The same, with lbsync**" if contender == "lbsync" else f"Google's controller, {_workers(workers)}"
    )


def _calls(it: dict) -> str:
    return f"{sum(tally['total'] for tally in it['calls'].values()):,}"


def _heat(scenario: str, workers: int, contender: str) -> Section:
    def rows(results: Results) -> Iterator[Row]:
        it = results[heat_name(scenario, workers, contender)]
        yield (
            SCENARIOS[scenario],
            _contender(workers, contender),
            f"{it['dead_out_seconds']:,.1f} s",
            f"{it['in_sync_seconds']:,.1f} s",
            f"{it['unreachable_service_seconds']:,.0f}",
            _calls(it),
        )

    return rows


def _race_floor(scenario: str, workers: int) -> Section:
    def rows(results: Results) -> Iterator[Row]:
        it = results[heat_name(scenario, workers, "lbsync")]
        label, rest = f"{SCENARIOS[scenario]}, beside {_workers(workers)}", it["without_stock_writes"]
        row = over_floor(f"{label}: all in sync", it["in_sync_seconds"], it["floor_seconds"], 1.25)
        yield row
        if row[-1] != "yes" and rest["target_pools"]:
            figure = f"{label}: the {rest['target_pools']} that only lbsync wrote to"
            yield over_floor(figure, rest["last_change_seconds"], it["floor_seconds"], 1.25)

    return rows


def _race_lead(scenario: str) -> Section:
    def rows(results: Results) -> Iterator[Row]:
        alone, beside = (
            results[heat_name(scenario, 1, who)]["in_sync_seconds"] for who in ("stock", "lbsync")
        )
        figure = f"{SCENARIOS[scenario]}: in sync sooner than 1 worker alone"
        yield judged(figure, "≥ 100 x", f"{alone / beside:.0f} x", alone >= 100 * beside)

    return rows


def _turnover_heat(scenario: str, workers: int, contender: str) -> Section:
    def rows(results: Results) -> Iterator[Row]:
        it = results[heat_name(scenario, workers, contender)]
        at_least = "≥ " if it["still_wrong"] else ""
        yield (
            TURNOVERS[scenario].title,
            _contender(workers, contender),
            f"{at_least}{it['unreachable_service_seconds']:,.0f}",
            f"{at_least}{it['longest_host_add_seconds']:.1f} s",
            it["still_wrong"],
        )

    return rows


def _spot(name: str, label: str) -> Section:
    def rows(results: Results) -> Iterator[Row]:
        it = results[name]
        figure = f"{label}: longest wait of a node with an endpoint"
        yield at_most(figure, it["longest_host_add_seconds"], TWO_OPERATIONS, "s")
        yield noted(f"{label}: Service-seconds unreachable", f"{it['unreachable_service_seconds']:,.0f}")
        yield from _rest_of_turnover(label, it)

    return rows


def _rolling_swap(name: str, label: str) -> Section:
    def rows(results: Results) -> Iterator[Row]:
        it = results[name]
        yield at_most(
            f"{label}: longest outage of a Service", it["longest_outage_seconds"], TWO_OPERATIONS, "s"
        )
        yield at_most(f"{label}: Service-seconds unreachable", it["unreachable_service_seconds"], 2500, "", 0)
        yield from _rest_of_turnover(label, it)

    return rows


def _rest_of_turnover(label: str, it: dict) -> Iterator[Row]:
    if it["cluster_services"]:
        figure = f"{label}: longest stay of a dead member in a `Cluster` target pool"
        yield noted(figure, f"{it['longest_cluster_removal_seconds']:.1f} s")
    longest = max(it["longest_add_seconds"], it["longest_removal_seconds"])
    yield at_most(f"{label}: longest wait of any add or removal", longest, LANDS_WITHIN, "s")
    writes, reads = it["most_writes_a_minute"], it["most_reads_a_minute"]
    yield judged(
        f"{label}: most writes and reads in 60 s",
        f"≤ {DEFAULT_PER_MINUTE} each",
        f"{writes} and {reads}",
        max(writes, reads) <= DEFAULT_PER_MINUTE,
    )


def _help(results: Results) -> Iterator[Row]:
    it = results["help"]
    yield at_most(f"`lbsync --help`, median of {it['runs']}", it["median_seconds"], 0.4, "s", 2)


def _repair(results: Results) -> Iterator[Row]:
    it = results["repair"]
    floor = 2 * it["operation_seconds"]
    yield over_floor("`repair` of the swap: all target pools in sync", it["in_sync_seconds"], floor, 1.25)
    whole = it["start_up_seconds"] + it["exit_seconds"]
    yield over_floor("`repair`: the whole process, start-up included", whole, floor, 1.2)


def _drain(results: Results) -> Iterator[Row]:
    it = results["drain"]
    figure = f"`drain` of {it['nodes'] // 2} of {it['nodes']} nodes: out of all target pools"
    yield over_floor(figure, it["in_sync_seconds"], it["operation_seconds"], 1.5)
    yield over_floor("`drain`: verified and ended", it["exit_seconds"], it["operation_seconds"], 1.5)
    yield noted("`drain`: start-up", f"{it['start_up_seconds']:.1f} s")


def _crowded_dry_run(results: Results) -> Iterator[Row]:
    it = results["crowded-dry-run"]
    figure = f"`drain --dry-run` with {it['services']} Services and {it['pods']:,} pods in one namespace"
    growth = it["seconds"] / it["tenth_seconds"]
    yield judged(figure, "≤ 10 x a tenth of each", f"{growth:.1f} x ({it['seconds']:.1f} s)", growth <= 10)


def _daemon(results: Results) -> Iterator[Row]:
    it = results["daemon"]
    operation, idle = it["operation_seconds"], it["idle_calls"]
    yield over_floor("Dead node out of all target pools", it["dead_out_seconds"], operation, 1.25)
    yield over_floor("All target pools in sync", it["in_sync_seconds"], 2 * operation, 1.25)
    yield at_most("Compute calls a target pool", it["change_calls"]["total"] / it["target_pools"], 4.5, "", 2)
    yield at_most("Peak memory", it["peak_mib"], 230, "MiB", 0)
    yield _lease("Times", it)
    pages = sum(count for method, count in idle["by_method"].items() if method.endswith(".list"))
    yield judged(
        "Compute calls in an idle resync period",
        f"≤ {FEW_PAGES} list pages, no other call",
        f"{pages} list pages, {idle['total'] - pages} other calls",
        pages == idle["total"] <= FEW_PAGES,
    )


def _takeover(results: Results) -> Iterator[Row]:
    it = results["takeover"]
    yield at_most("Takeover after the leader is killed", it["kill"]["first_write_seconds"], 20, "s")
    yield at_most("Takeover after SIGTERM", it["sigterm"]["first_write_seconds"], 5, "s")


def _webhook(results: Results) -> Iterator[Row]:
    it = results["webhook"]
    for verdict in ("refused", "admitted"):
        yield at_most(f"{it['requests']} deletes at once, all {verdict}", it[verdict]["seconds"], 2, "s", 2)
    calls = f"{it['refused']['compute_calls']} and {it['admitted']['compute_calls']}"
    yield noted("Compute calls for those two bursts", calls)
    yield noted("Peak memory", f"{it['peak_mib']:.0f} MiB")


def _webhook_evictions(results: Results) -> Iterator[Row]:
    it = results["webhook-evictions"]
    what = f"{it['requests']:,} evictions in {it['seconds']:g} s"
    yield noted(f"{what}: median", f"{it['median_ms']:.1f} ms")
    yield at_most(f"{what}: 99th percentile", it["p99_ms"], 50, "ms")
    yield at_most(f"{what}: Compute calls", it["compute_calls"], 0, "", 0)


def _webhook_largest(results: Results) -> Iterator[Row]:
    it = results["webhook-largest"]
    seconds = f"{it['refused']['seconds']:.1f} s and {it['admitted']['seconds']:.1f} s"
    yield noted(f"The two bursts at {it['nodes']:,} nodes and {it['target_pools']} target pools", seconds)


def _largest(results: Results) -> Iterator[Row]:
    it = results["largest"]
    yield at_most("`largest`: peak memory", it["peak_mib"], 400, "MiB", 0)
    yield over_floor("`largest`: dead node out", it["dead_out_seconds"], it["floor_seconds"], 1.5)
    yield _lease("`largest`: times", it)


def _other_services(results: Results) -> Iterator[Row]:
    it, usual = results["other-services"], results["daemon"]
    yield at_most("`other-services`: more peak memory", it["peak_mib"] - usual["peak_mib"], 25, "MiB")
    more = it["idle_calls"]["total"] - usual["idle_calls"]["total"]
    yield judged("`other-services`: more Compute calls in a resync period", "0", str(more), more <= 0)
    yield _lease("`other-services`: times", it)


def _tenfold(results: Results) -> Iterator[Row]:
    it = results["tenfold"]
    # Ten times the nodes, in ten times the target pools.
    memberships, tenth = 100, it["at_a_tenth"]
    cpu = it["change_cpu_seconds"] / tenth["change_cpu_seconds"]
    yield at_most("`tenfold`: growth of CPU for a dead node", cpu, memberships, "x")
    peak, before = it["peak_mib"], tenth["peak_mib"]
    measured = f"{peak / before:.1f} x ({before:.0f} to {peak:.0f} MiB, imports included)"
    yield judged(
        "`tenfold`: growth of peak memory", f"≤ {memberships} x", measured, peak <= memberships * before
    )
    yield over_floor("`tenfold`: dead node out", it["dead_out_seconds"], it["floor_seconds"], 1.25)
    yield _lease("`tenfold`: times", it)


def _churn(results: Results) -> Iterator[Row]:
    it = results["churn"]
    samples = it["resident_mib"]
    warm = samples[len(samples) // 2 - 1]
    figure = f"`churn`: growth of memory over the second half of {it['changes']:,} changes"
    measured = f"{samples[-1] - warm:.1f} MiB (to {samples[-1]:.0f} MiB)"
    yield judged(figure, f"≤ {FLAT_MIB} MiB", measured, samples[-1] - warm <= FLAT_MIB)


def _cluster(it: dict) -> Row:
    return tuple(f"{it[key]:,}" for key in ("nodes", "target_pools", "other_services"))


def _daemon_size(name: str) -> Section:
    def rows(results: Results) -> Iterator[Row]:
        it = results[name]
        millicores = 1000 * it["idle_cpu_seconds"] / it["idle_seconds"]
        per_write = 1000 * it["change_cpu_seconds"] / it["change_calls"]["writes"]
        once = (f"{it[key]:.1f} s" for key in ("start_cpu_seconds", "marking_cpu_seconds"))
        yield *_cluster(it), f"{it['peak_mib']:.0f} MiB", f"{millicores:.0f}m", *once, f"{per_write:.0f} ms"

    return rows


def _webhook_size(name: str) -> Section:
    def rows(results: Results) -> Iterator[Row]:
        it = results[name]
        cpu = max(it[verdict]["cpu_seconds"] for verdict in ("refused", "admitted"))
        yield *_cluster(it), f"{it['idle_mib']:.0f} MiB", f"{it['peak_mib']:.0f} MiB", f"{cpu:.1f} s"

    return rows


def _machines(results: Results) -> Iterator[Row]:
    runs = defaultdict(list)
    for name, it in results.items():
        if "contender" in it and name != heat_name(it["scenario"], it["workers"], it["contender"]):
            continue  # A race of another size is in no table.
        machine = "{cpu}, {cores} cores, {memory_gib} GiB, {system}, Python {python}".format(**it["hardware"])
        runs[machine, it["date"]].append(f"`{name}`")
    for (machine, date), names in runs.items():
        yield machine, date, ", ".join(names)


_HEATS = [(scenario, workers) for scenario in SCENARIOS for workers in WORKERS]
_CLUSTER = ("Nodes", "Target pools", "Other Services")

TABLES: dict[str, tuple[Row, list[Section]]] = {
    "race": (
        ("Change", "Controller", "Dead nodes out", "In sync", "Service-seconds unreachable", "Compute calls"),
        [_heat(*heat, contender) for heat in _HEATS for contender in ("stock", "lbsync")],
    ),
    "race-targets": (TARGETS, [*map(_race_lead, SCENARIOS), *(_race_floor(*heat) for heat in _HEATS)]),
    "churn": (TARGETS, [_spot("spot", "Spot churn"), _rolling_swap("rolling-swap", "Rolling swap")]),
    "churn-mixed": (
        TARGETS,
        [_spot("spot-mixed", "Spot churn"), _rolling_swap("rolling-swap-mixed", "Rolling swap")],
    ),
    "churn-race": (
        (
            "Change",
            "Controller",
            "Service-seconds unreachable",
            "Longest wait of a node with an endpoint",
            "Target pools still wrong",
        ),
        [_turnover_heat(*heat) for heat in itertools.product(TURNOVERS, WORKERS, ("stock", "lbsync"))],
    ),
    "commands": (TARGETS, [_help, _repair, _drain, _crowded_dry_run]),
    "moves": MOVES,
    "daemon": (TARGETS, [_daemon, _takeover]),
    "webhook": (TARGETS, [_webhook, _webhook_evictions, _webhook_largest]),
    "backend-services": BACKEND_SERVICES,
    "trial": TRIAL,
    "scale": (TARGETS, [_largest, _other_services, _tenfold, _churn]),
    "daemon-sizing": (
        (
            *_CLUSTER,
            "Peak memory",
            "CPU while idle",
            "CPU to start",
            "CPU to mark all Nodes, once",
            "CPU a write",
        ),
        [*map(_daemon_size, ("daemon", "other-services", "tenfold", "largest"))],
    ),
    "webhook-sizing": (
        (*_CLUSTER, "Memory at the start", "Peak memory", "CPU a burst"),
        [*map(_webhook_size, ("webhook", "webhook-largest"))],
    ),
    "machines": (("Machine", "Date", "Runs"), [_machines]),
}
