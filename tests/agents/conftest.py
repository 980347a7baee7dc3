from importlib import import_module
from types import SimpleNamespace

import pytest

from tests.support.model_server import api, llm  # noqa: F401

MODULES = ["checkpoint.memory", "graph", "graph.message", "graph.ui", "prebuilt", "types"]


def load(package):
    """Gather an engine's public names, so that one program can be run on either."""
    modules = [import_module(f"{package}.{name}") for name in MODULES]
    return SimpleNamespace(**{name: getattr(m, name) for m in modules for name in dir(m)})


@pytest.fixture
def alike():
    """Run ``program(engine)`` on surestep and on LangGraph, and return what both gave."""

    def alike(program):
        ours = program(load("surestep"))
        assert ours == program(load("langgraph"))
        return ours

    return alike
