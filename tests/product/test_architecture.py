"""Imports run one way. `make lint` holds the layers; here is what import-linter cannot see."""

import ast
import graphlib
import importlib.util
import re

import pytest
from support import ROOT


def module_name(path):
    return ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")


FILES = {module_name(path): path for path in (ROOT / "spikesim").rglob("*.py")}
SOURCES = {name: path.read_text(encoding="utf-8") for name, path in FILES.items()}


def imports(name):
    """The package's modules that this one imports, inside functions and for types too."""
    package = name if FILES[name].name == "__init__.py" else name.rpartition(".")[0]
    for node in ast.walk(ast.parse(SOURCES[name])):
        if isinstance(node, ast.ImportFrom) and node.level:
            source = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            for alias in node.names:
                yield f"{source}.{alias.name}" if f"{source}.{alias.name}" in FILES else source


def test_there_is_no_import_cycle():
    graph = {name: set(imports(name)) for name in FILES}
    assert set(graphlib.TopologicalSorter(graph).static_order()) == set(FILES)


def test_only_the_top_imports_its_own_modules_by_a_string():
    assert [name for name, text in SOURCES.items() if 'import_module(".' in text] == ["spikesim"]


@pytest.mark.parametrize("layer", ["_storage", "_sweep", "_run", "analysis"])
def test_a_layer_knows_a_model_only_by_its_layout(layer):
    inside = [name for name in SOURCES if name.split(".")[1:2] == [layer]]
    inside = [
        name for name in inside if not name.endswith("migration")
    ]  # old formats did name them
    arrays = re.compile(r"\bm[12](_final)?\b|\bq_final|m₁|OVERLAPS")
    code = {name: re.sub(r">>> .*", "", SOURCES[name]) for name in inside}  # examples may name them
    assert inside and not [name for name in inside if arrays.search(code[name])]
