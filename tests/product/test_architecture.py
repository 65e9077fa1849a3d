"""Imports run one way."""

import ast
import graphlib
import importlib.util

import pytest
from support import ROOT


def module_name(path):
    return ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")


FILES = {module_name(path): path for path in (ROOT / "spikesim").rglob("*.py")}


def run_time_nodes(node):
    for child in ast.iter_child_nodes(node):
        if not (isinstance(child, ast.If) and ast.unparse(child.test) == "TYPE_CHECKING"):
            yield child
            yield from run_time_nodes(child)


def imports(name):
    """The package's modules that this one imports, inside functions too."""
    path = FILES[name]
    package = name if path.name == "__init__.py" else name.rpartition(".")[0]
    for node in run_time_nodes(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom) and node.level:
            source = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            for alias in node.names:
                yield f"{source}.{alias.name}" if f"{source}.{alias.name}" in FILES else source


GRAPH = {name: set(imports(name)) for name in FILES}


def test_there_is_no_import_cycle():
    assert set(graphlib.TopologicalSorter(GRAPH).static_order()) == set(FILES)


@pytest.mark.parametrize(
    ("layer", "out_of_reach"),
    [
        ("theory", "_engines _storage _run _simulator _sweep _initializers _observers _cli"),
        ("_engines", "_storage _run _simulator _sweep _cli hookspecs"),
        ("_storage", "_engines _run _simulator _sweep _cli"),
        ("_run", "_simulator _sweep _cli"),
        ("_sweep", "_cli"),
    ],
)
def test_a_layer_does_not_reach_up(layer, out_of_reach):
    inside = [name for name in GRAPH if name.split(".")[1:2] == [layer]]
    reached = {target.split(".")[1] for name in inside for target in GRAPH[name]}
    assert inside and not reached & set(out_of_reach.split())
