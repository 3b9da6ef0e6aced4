"""The modules and the example under OpenTofu, with the real providers' schemas."""

import json
import re
import shutil
import subprocess

import pytest

from lbsync.gce import permissions
from tests.rig.tools import ROOT, program


@pytest.fixture
def tofu(offline, tmp_path):
    for name in ("google", "helm"):
        binary = program(f"terraform-provider-{name}")
        mirror = tmp_path / "mirror/registry.opentofu.org/hashicorp"
        target = mirror / binary.relative_to(binary.parents[3])
        target.parent.mkdir(parents=True)
        # OpenTofu does not follow symbolic links in a mirror.
        try:
            target.hardlink_to(binary)
        except OSError:
            shutil.copy(binary, target)

    def run(directory, command, *arguments):
        line = ["tofu", command, "-no-color", *arguments]
        result = subprocess.run(line, cwd=directory, env=offline, capture_output=True, text=True)
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    yield run
    shutil.rmtree(tmp_path / "mirror")


@pytest.mark.slow
def test_every_file_is_formatted(tofu, terraform):
    assert tofu(terraform, "fmt", "-check", "-diff", "-recursive") == ""


@pytest.mark.slow
@pytest.mark.parametrize("directory", ["modules/iam", "modules/node-pool", "examples/complete"])
def test_it_is_valid_and_passes_its_own_tests(tofu, terraform, directory):
    tofu(terraform / directory, "init")
    assert json.loads(tofu(terraform / directory, "validate", "-json"))["diagnostics"] == []
    assert re.search(r"Success! [1-9]\d* passed, 0 failed", tofu(terraform / directory, "test"))


@pytest.mark.slow
def test_only_a_replacement_changes_what_would_take_nodes(tofu, terraform, offline):
    module = terraform / "modules/node-pool"
    shutil.copy(ROOT / "tests/terraform/in_place.tftest.hcl", module / "tests")
    offline["LBSYNC_TF_BYPASS"] = "true"
    tofu(module, "init")
    assert "3 passed, 0 failed" in tofu(module, "test", "-filter=tests/in_place.tftest.hcl")


def test_the_module_has_the_packages_list_of_permissions():
    source, copy = "lbsync/gce/permissions.json", "terraform/modules/iam/permissions.json"
    assert (ROOT / copy).read_text() == (ROOT / source).read_text(), f"Run: cp {source} {copy}"


def test_no_permission_is_in_two_roles():
    roles = (permissions.READER, permissions.WRITER, permissions.ORPHAN_DELETER)
    assert sum(map(len, roles)) == len(permissions.PURPOSE)


@pytest.mark.parametrize("module", ["iam", "node-pool"])
def test_every_variable_has_a_description(module):
    source = (ROOT / "terraform/modules" / module / "variables.tf").read_text()
    assert re.findall(r'(?m)^variable "(\w+)" {\n(?!  description = )', source) == []
