"""Phoenix, OpenLLMetry and Langfuse draw the same span trees on both engines."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.fake_services import FakeLangSmith, child_env

SCRIPT = Path(__file__).with_name("trace_trees.py")


@pytest.fixture(scope="module", params=["phoenix", "openllmetry", "langfuse"])
def traces(request):
    # Langfuse wants the address of a server, although its spans stay in memory.
    with FakeLangSmith() as server:
        running = [
            subprocess.Popen(
                [sys.executable, *launcher, SCRIPT, request.param, server.url],
                env=child_env(),
                stdout=subprocess.PIPE,
            )
            for launcher in ([], ["-m", "surestep", "run"])
        ]
        return [json.loads(process.communicate()[0]) for process in running]


def test_span_trees_agree(traces):
    theirs, ours = (side["trees"] for side in traces)
    assert ours.keys() == theirs.keys()
    for name, paths in theirs.items():
        assert len(paths) >= 2, name
        if name.startswith("subgraph"):
            # OpenLLMetry makes a childless span for each call of `stream`, and a graph that is
            # itself a node is run without one.
            paths = [path for path in paths if not path.endswith("invoke_agent inner")]
        assert ours[name] == paths, name


def test_a_trace_policy_keeps_values_out_of_the_nodes_span(traces):
    spans_with_the_value = traces[1]["leaks"]
    assert spans_with_the_value, "the run's own span shows its input"
    assert not any("charge" in name for name in spans_with_the_value)
