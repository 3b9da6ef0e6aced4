import json
import random
import re
import subprocess
import sys

import pytest

from lbsync.kube.objects import records
from lbsync.util.decoding import UNREADABLE
from tests.fuzz.__main__ import ROOT
from tests.fuzz.mutation import mutate
from tests.fuzz.targets import TARGETS


@pytest.mark.parametrize("name", TARGETS)
def test_each_property_holds_near_its_seeds_even_without_atheris(name):
    (check, seeds), rng = TARGETS[name], random.Random(0)
    for seed in seeds:
        for data in (seed, seed[1:], seed[:-1], *(mutate(seed, seeds, rng) for _ in range(30))):
            check(data or b"")


@pytest.mark.slow
def test_a_short_run_of_every_target_finds_nothing():
    pytest.importorskip("atheris")
    command = [sys.executable, "-m", "tests.fuzz", "--seconds=2", "--seed=1"]

    run = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)

    assert run.returncode == 0, run.stdout + run.stderr
    assert re.findall(r"(\w+): [\d,]+ executions", run.stdout) == list(TARGETS)


def test_a_time_without_a_zone_makes_a_node_malformed_and_does_not_end_the_watch():
    condition = {"type": "Ready", "status": "False", "lastTransitionTime": "0001-01-01T00:00:00"}
    raw = json.dumps({"metadata": {"name": "n"}, "status": {"conditions": [condition]}}).encode()

    with pytest.raises(UNREADABLE):
        records.node(raw, "n")
