"""LangChain's agents, deepagents, supervisor and swarm show the same things on both engines.

The run on surestep is in an environment that has no LangGraph at all.
"""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.fake_services import FakeOpenAI, call, child_env

HERE = Path(__file__).parent
HANDING_OVER = ("supervisor", "swarm")


@pytest.fixture(scope="module")
def transcripts(bare_python, tmp_path_factory):
    folder = tmp_path_factory.mktemp("transcripts")
    commands = {"theirs": [sys.executable], "ours": [bare_python, "-m", "surestep", "run"]}
    environment = child_env(PYTHONHASHSEED="0")  # The supervisor keeps its tools in a set.
    running = [
        subprocess.Popen([*command, HERE / "transcribe.py", side], cwd=folder, env=environment)
        for side, command in commands.items()
    ]
    assert [process.wait() for process in running] == [0, 0]
    theirs, ours = (json.loads((folder / side).read_text()) for side in commands)
    assert (theirs.pop("engine"), ours.pop("engine")) == ("langgraph", "surestep")
    return theirs, ours


@pytest.mark.parametrize("part", ["describe", "invoke", "stream", "astream", "astream_events"])
def test_agents_agree(transcripts, part):
    theirs, ours = transcripts
    names = [name for name in theirs if not name.startswith(HANDING_OVER)]
    assert len(names) > 30
    for name in names:
        assert ours[name][part] == theirs[name][part], name


@pytest.mark.parametrize("name", HANDING_OVER)
def test_teams_agree(transcripts, name):
    """A hand-over is no error in surestep's traces, so only their events are not compared."""
    theirs, ours = (side[name] for side in transcripts)

    def updates(transcript):
        return [chunk for chunk in transcript["stream"]["shown"] if chunk[1] == "updates"]

    assert ours["invoke"] == theirs["invoke"]
    assert updates(ours) == updates(theirs)
    assert ours["astream"]["history"] == theirs["astream"]["history"]


def test_the_scenarios_do_what_they_are_for(transcripts):
    ours = transcripts[1]
    failed = {name for name in ours if isinstance(ours[name]["astream"]["shown"][-1], str)}
    assert failed == {"failing_tool", "recursion_limit", "limit_error"}
    for name in ("human_in_the_loop", "deep_agent", "deep_subagent", "supervisor", "swarm"):
        assert "__interrupt__" in ours[name]["invoke"]["shown"][0]


def test_a_supervisor_that_hands_over_to_two_agents_at_once_hears_from_both(transcripts):
    first_turn = transcripts[1]["supervisor_in_parallel"]["invoke"]["shown"][0]
    texts = [fields["content"] for _, fields in first_turn["messages"]]
    assert [text for text in texts if text.startswith("I am")] == ["I am one.", "I am two."]


RENTAL = '''
import pkgutil
import sys
from langchain_openai import ChatOpenAI
from surestep.graph.state import CompiledStateGraph

def rental_price(bikes: int, hours: int) -> str:
    """Price a group rental."""
    return f"{bikes * hours * 6} EUR"

model = ChatOpenAI(model="any", api_key="unused", base_url=sys.argv[1])
agent = pkgutil.resolve_name(sys.argv[2])(model, [rental_price])
assert isinstance(agent, CompiledStateGraph)
for message, metadata in agent.stream({"messages": "Seven bikes"}, stream_mode="messages"):
    if message.text:
        print(metadata["langgraph_node"], message.text.strip())
'''


@pytest.mark.parametrize("maker", ["langchain.agents:create_agent", "deepagents:create_deep_agent"])
def test_an_agent_streams_tokens_from_a_real_client(bare_python, tmp_path, maker):
    (tmp_path / "app.py").write_text(RENTAL)
    with FakeOpenAI([call("rental_price", bikes=7, hours=3), "Pay 126 EUR."]) as api:
        command = [bare_python, "-m", "surestep", "run", "app.py", api.base_url, maker]
        output = subprocess.check_output(command, cwd=tmp_path, env=child_env(), text=True)
    assert output.splitlines() == ["tools 126 EUR", "model Pay", "model 126", "model EUR."]
    roles = [[role for role in request.roles if role != "system"] for request in api.requests]
    assert roles == [["user"], ["user", "assistant", "tool"]]
    assert "rental_price" in api.requests[0].tools


def test_agents_that_langgraph_paused_resume_under_the_alias(bare_python, tmp_path):
    names = ["human_in_the_loop", "agent_as_tool", "agent_as_node", "deep_agent", "deep_subagent"]
    names += HANDING_OVER

    def run(*command):
        return subprocess.check_output(command, cwd=tmp_path, env=child_env(), text=True)

    surestep = bare_python, "-m", "surestep"
    run(sys.executable, HERE / "switch.py", "pause", "old.db", *names)
    assert "7 copied" in run(*surestep, "migrate", "old.db", "new.db")
    ours = run(*surestep, "run", HERE / "switch.py", "resume", "new.db", *names).splitlines()
    theirs = run(sys.executable, HERE / "switch.py", "resume", "old.db", *names).splitlines()
    assert len(ours) == len(names) and not any("__interrupt__" in line for line in ours)
    assert [*map(json.loads, ours)] == [*map(json.loads, theirs)]
