"""What a story's user means, and a calm twin that gets only that and meets no trouble."""

from collections import Counter
from typing import NamedTuple

from surestep.checkpoint.memory import InMemorySaver
from tests.stories.worlds import call_of, seen_in
from tests.support.building import Log, build


class Input(NamedTuple):
    text: str


class Answer(NamedTuple):
    question: str
    value: str
    after: int | None = None
    """For an answer from the past: the number of intents at that time."""


class Edit(NamedTuple):
    text: str
    as_node: str


class Continue(NamedTuple):
    pass


def request_for(intent, past):
    """``past`` has the thread as it was after each number of intents."""
    if isinstance(intent, Input):
        chat = [{"role": "user", "id": intent.text, "content": intent.text * 100}]
        return {"input": {"log": [intent.text], "mix": 1, "chat": chat}}
    if isinstance(intent, Continue):
        return {}
    seen = past[-1 if intent.after is None else intent.after]
    request = {"command": {"resume": {seen.questions[intent.question]: intent.value}}}
    if intent.after is not None:
        request["checkpoint"] = {"checkpoint_id": seen.checkpoint_id}
    return request


def calm_twin(program, intents):
    """Return the thread after ``intents``, and the nodes that have returned on the way."""
    graph = build(program, checkpointer=InMemorySaver(), log=(log := Log()))
    config = {"configurable": {"thread_id": "twin"}}
    past = [seen_in(graph.get_state(config))]
    for intent in intents:
        if isinstance(intent, Edit):
            graph.update_state(config, {"log": [intent.text]}, intent.as_node)
        else:
            input, place = call_of(request_for(intent, past), "twin")
            graph.invoke(input, {"configurable": place})
        past.append(seen_in(graph.get_state(config)))
    return past[-1], Counter(log.returned)
