"""What the node pool module's script hands to lbsync."""

import shutil
import subprocess

import pytest

from tests.rig.tools import ROOT

SCRIPT = ROOT / "terraform/modules/node-pool/run.sh"
VALUES = {
    "GKE_PROJECT": "shop",
    "GKE_LOCATION": "us-central1",
    "GKE_CLUSTER": "prod",
    "GKE_NODE_POOL": "web-1",
    "GKE_INSTANCE_GROUPS": "",
    "DRAIN_SELECTOR": "lbsync.io/lineage=1",
    "DRAIN_ARGUMENTS": "",
}


@pytest.fixture
def run(tmp_path):
    recorder = tmp_path / "lbsync"
    recorder.write_text('#!/bin/sh\nprintf "%s\\n" "$@" ${LBSYNC_DRY_RUN:+--dry-run}\nexit 4\n')
    recorder.chmod(0o755)

    def run(step, **values):
        environment = {"PATH": str(tmp_path)} | VALUES | values
        command = [shutil.which("sh"), SCRIPT, step]
        return subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)

    return run


@pytest.mark.parametrize("text", ["two words", "*", "$(echo x)", "`echo x`", "a; echo x", 'it\'s "so"'])
def test_values_stay_text(run, text):
    guard = run("guard", GKE_NODE_POOL=text, GKE_INSTANCE_GROUPS=f"first\n{text}").stdout.splitlines()
    assert guard[-3:] == ["--instance-group=first", f"--instance-group={text}", text]
    drain = run("drain", GKE_NODE_POOL=text, DRAIN_ARGUMENTS=f"--timeout\n{text}").stdout.splitlines()
    assert drain[-3:] == [f"--except={text}", "--timeout", text]


@pytest.mark.parametrize("location", ["us-central1", "us-central1-a"])
def test_lbsync_is_pointed_at_the_node_pools_own_cluster(run, location):
    arguments = run("drain", GKE_LOCATION=location, LBSYNC_CONTEXT="staging").stdout.splitlines()
    assert {f"--context=gke_shop_{location}_prod", "--project=shop", "--region=us-central1"} <= set(arguments)


def test_a_replacement_is_consent_to_lose_emptydir_data(run):
    assert "--delete-emptydir-data" in run("drain").stdout.splitlines()


def test_a_dry_run_is_not_inherited(run):
    assert "--dry-run" not in run("drain", LBSYNC_DRY_RUN="true").stdout


@pytest.mark.parametrize("step", ["guard", "drain"])
@pytest.mark.parametrize(("bypass", "code"), [("true", 0), ("false", 4), ("0", 4), ("", 4)])
def test_a_refusal_is_passed_on_unless_bypassed(run, step, bypass, code):
    assert run(step, LBSYNC_TF_BYPASS=bypass).returncode == code


def test_a_missing_lbsync_stops_the_deletion_and_says_why(run, tmp_path):
    (tmp_path / "lbsync").unlink()
    result = run("guard")
    assert result.returncode == 1
    assert "lbsync is not on PATH" in result.stderr
