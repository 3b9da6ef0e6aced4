"""The names that the manual shows exist. tests/test_docs.py has the options, and tests/daemon the metrics."""

import re

import click
import yaml

from deploy.generate import CHART
from lbsync.cli.main import lbsync
from tests.rig.tools import ROOT
from tests.test_docs import PAGES

MANUAL = "\n".join(page.read_text() for page in PAGES if page.name != "CHANGELOG.md")


def paths(values, prefix=""):
    for name, value in values.items():
        yield prefix + name
        if isinstance(value, dict):
            yield from paths(value, f"{prefix}{name}.")


def test_every_command_exists():
    shown = set(re.findall(r"(?m)(?:`|\| |-- )lbsync ([a-z]+)(?:`| -)", MANUAL))
    assert set() < shown <= set(lbsync.list_commands(click.Context(lbsync)))


def test_every_chart_value_exists():
    values = yaml.safe_load((CHART / "values.yaml").read_text())
    shown = set(re.findall(r"--set ([\w.]*\w)", MANUAL))
    shown |= {name for name in re.findall(r"`(\w+\.[\w.]+)[`:]", MANUAL) if name.split(".")[0] in values}
    shown |= set(re.findall(r"`([a-z]+[A-Z]\w+)[`:]", (ROOT / "docs/install.md").read_text())) - {"caBundle"}
    assert shown
    assert shown - set(paths(values)) == set()


def test_every_terraform_input_exists():
    declared = "".join(path.read_text() for path in (ROOT / "terraform").glob("*/*/variables.tf"))
    blocks = "".join(re.findall(r'(?ms)^module "\w+" \{$(.*?)^\}', MANUAL))
    shown = {*re.findall(r"(\w+) += ", blocks), *re.findall(r"-var (\w+)", MANUAL)} - {"source"}
    assert shown
    assert {
        name for name in shown if not re.search(rf'variable "{name}"|\b{name} += optional', declared)
    } == set()
