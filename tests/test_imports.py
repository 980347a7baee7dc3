"""Imports point one way. `lint-imports` checks the layers, and this checks what it cannot."""

import tomllib
from graphlib import TopologicalSorter
from pathlib import Path

import grimp
import pytest


@pytest.fixture(scope="module")
def graph():
    return grimp.build_graph("surestep", cache_dir=None)


def test_no_modules_import_each_other_in_a_circle(graph):
    def imports_of(module):
        found = graph.find_modules_directly_imported_by(module)
        return [other for other in found if not module.startswith(f"{other}.")]

    order = TopologicalSorter({module: imports_of(module) for module in graph.modules})
    assert set(order.static_order()) == graph.modules


def test_every_module_is_in_a_layer(graph):
    project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text("utf-8"))
    layers = project["tool"]["importlinter"]["contracts"][0]["layers"]
    listed = tuple(f"surestep.{name}." for layer in layers for name in layer.split(" | "))
    leaves = [module for module in graph.modules if not graph.find_children(module)]
    assert [m for m in leaves if not f"{m}.".startswith(listed)] == ["surestep.__main__"]
