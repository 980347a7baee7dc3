"""langmem, trustcall and langgraph-bigtool work unedited, with a real model client."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.fake_services import FakeOpenAI, call, child_env

EXPECTED = {
    "extraction": [[2, {"name": "Ada", "age": 36}], [1, {"name": "Ada", "age": 37}]],
    "memory_tools": [[["memories", "ada"], {"content": "Ada rides a cargo bike."}]],
    "reflection": [
        [["riders", "grace"], {"kind": "Rider", "content": {"name": "Grace", "age": 45}}]
    ],
    "summary": [6, "They said hello."],
    "many_tools": [["price"], [["tool", "12"], ["ai", "Done."]]],
}


def setting_age(tool, record, age):
    patches = [{"op": "replace", "path": "/age", "value": age}]
    return call(tool, json_doc_id=record, planned_edits="Set the age.", patches=patches)


def answer(request):
    text = " ".join(map(str, request.texts))
    if "PatchFunctionErrors" in request.tools:
        return setting_age("PatchFunctionErrors", request.messages[-1]["tool_call_id"], 36)
    if "PatchDoc" in request.tools:
        return setting_age("PatchDoc", "Rider", 37)
    if "Rider" in request.tools:
        name, age = ("Grace", 45) if "Grace" in text else ("Ada", -36)
        return call("Rider", name=name, age=age)
    if request.last.startswith("Available tools"):
        return call("price", bikes=2)
    if "Create a summary" in text:
        return "They said hello."
    return {
        "Remember my bike.": call("manage_memory", content="Ada rides a cargo bike."),
        "What do I ride?": call("search_memory", query="bike"),
        "What do two cost?": call("retrieve_tools", query="price"),
    }.get(request.last, "Done.")


def run(launcher, names):
    script = Path(__file__).with_name("libraries.py")
    with FakeOpenAI(answer) as api:
        command = [sys.executable, *launcher, script, api.base_url, *names]
        return json.loads(subprocess.check_output(command, env=child_env()))


@pytest.fixture(scope="module")
def results():
    return run(["-m", "surestep", "run"], EXPECTED)


@pytest.mark.parametrize("name", EXPECTED)
def test_a_library_works_under_the_alias(results, name):
    assert results[name] == EXPECTED[name]


def test_langgraph_gives_the_same():
    # bigtool's release calls a method that LangGraph has since removed.
    names = [name for name in EXPECTED if name != "many_tools"]
    assert run([], names) == {name: EXPECTED[name] for name in names}
