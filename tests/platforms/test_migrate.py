"""A migration that needs no LangGraph, so it can run on versions of packages that LangGraph bars.

``fixtures/langgraph.db`` holds a run of `build`'s graph, as LangGraph 1.3.6 left it at the pause.
"""

import operator
import shutil
from datetime import date
from pathlib import Path
from typing import Annotated, TypedDict

from surestep import graph, types
from surestep.checkpoint.sqlite import SqliteSaver
from surestep.migrate import migrate

THREAD = {"configurable": {"thread_id": "t"}}
PLAN = {1: date(2026, 1, 2), "tags": {"a"}}


class State(TypedDict):
    log: Annotated[list, operator.add]


def build(graph, types):
    def ask(item):
        return {"log": [types.interrupt("Ship?")]}

    builder = graph.StateGraph(State).add_node(ask).add_edge(graph.START, "plan")
    builder.add_node("plan", lambda state: {"log": [PLAN]})
    return builder.add_conditional_edges("plan", lambda state: types.Send("ask", "box"))


def test_a_paused_thread_is_copied_and_continued(tmp_path):
    source = shutil.copy(Path(__file__).parent / "fixtures" / "langgraph.db", tmp_path)
    target = str(tmp_path / "new.db")
    assert [result.status for result, _ in migrate(source, target)] == ["copied"]
    with SqliteSaver(target) as saver:
        continued = build(graph, types).compile(saver)
        assert [question.value for question in continued.get_state(THREAD).interrupts] == ["Ship?"]
        assert continued.invoke(types.Command(resume="yes"), THREAD) == {"log": [PLAN, "yes"]}
