"""The source keeps to the conventions that no linter checks."""

import ast
from collections import defaultdict
from pathlib import Path

import lbsync

PACKAGE = Path(lbsync.__file__).parent
MODULES = {
    path.relative_to(PACKAGE).as_posix(): ast.parse(path.read_text()) for path in PACKAGE.rglob("*.py")
}
CLASSES = [
    (name, node)
    for name, tree in MODULES.items()
    for node in ast.walk(tree)
    if isinstance(node, ast.ClassDef)
]


def test_no_two_classes_share_a_name():
    homes = defaultdict(list)
    for module, node in CLASSES:
        homes[node.name.lstrip("_")].append(module)
    assert {name: modules for name, modules in homes.items() if len(modules) > 1} == {}


def test_every_module_says_what_it_is():
    assert [name for name, tree in MODULES.items() if not ast.get_docstring(tree)] == []
