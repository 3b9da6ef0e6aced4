"""The manual's figures are those of the stored runs."""

import json
from dataclasses import asdict

import pytest

from benchmarks import record
from benchmarks.traffic.report import PAGES, RESULTS, with_tables
from tests.traffic.plan import Plan
from tests.traffic.scenarios import PLANS

TABLE = "<!-- table: bare -->\n<!-- end -->"


def result(plan, traffic_policy="all", **figures):
    usual = {"failed": 0, "held_broken": 0, "failing_at_end": False}
    services = dict.fromkeys(plan.probed, usual | figures)
    return {"plan": asdict(plan), "traffic_policy": traffic_policy, "services": services}


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.name)
def test_the_page_shows_the_stored_results(path):
    page = path.read_text(encoding="utf-8")
    assert "<!-- table:" in page
    assert with_tables(page, record.load(RESULTS)) == page, "Run `make bench-report`."


def test_every_run_is_stored_at_the_size_that_the_page_states():
    stored = {name: each["plan"] for name, each in record.load(RESULTS).items()}
    assert stored == {plan.name: json.loads(json.dumps(asdict(plan))) for plan in PLANS}


def test_a_cell_sums_the_services_of_its_kind_and_marks_an_outage_that_outlasted_the_run():
    results = {
        "surge-stock": result(Plan("surge", "stock"), failed=400, failing_at_end=True),
        "surge-lbsync": result(Plan("surge", "lbsync"), failed=1),
        "surge-gate": result(Plan("surge", "gate")),
    }
    table = with_tables(TABLE, results)
    assert "| Surge upgrade | 1,200+ | 3 | 0 |" in table
    assert "Not measured: `delete-stock`" in table


@pytest.mark.parametrize(("policy", "mark"), [("local", " †"), ("all", "")])
def test_the_summary_shows_every_kind_and_marks_a_run_that_synced_only_local_services(policy, mark):
    results = {
        "surge-stock": result(Plan("surge", "stock"), None, failed=400),
        "surge-lbsync": result(Plan("surge", "lbsync"), policy, failed=1),
    }
    table = with_tables("<!-- table: summary -->\n<!-- end -->", results)
    assert f"| Surge upgrade{mark} |" + " 1,200 → **3** |" * 3 in table
    assert ("--traffic-policy local" in table) == bool(mark)
