"""Replays, forks and edits a real thread at random, as the events of PastTrace.tla."""

import operator
import random
from contextlib import suppress
from functools import partial
from typing import Annotated, NamedTuple, TypedDict

from spec.replay import Trace
from surestep.checkpoint.memory import InMemorySaver
from surestep.graph import START, StateGraph

_ROUNDS, _DONE = 8, 5
_THREAD = {"configurable": {"thread_id": "thread"}}
_BEFORE = {1: START, 2: "n1", 3: "n2", 4: "inner", _DONE: "n4"}
"""The node that an edit speaks for, by what is due."""


class State(TypedDict):
    log: Annotated[list, operator.add]


class Inner(State):
    notes: Annotated[list, operator.add]


class Flaky(Exception):
    """What a node raises, to leave the thread unfinished."""


class _Place(NamedTuple):
    due: int
    outer: dict
    inner: dict | None = None
    """The configs that name its checkpoint in each graph."""


def record(count, seed):
    return [_World(n % 3 > 0, f"{seed}/{n}").play() for n in range(count)]


def _config(ns, ids):
    named = {"checkpoint_ns": ns, "checkpoint_id": ids[ns]}
    return {"configurable": _THREAD["configurable"] | named}


class _World:
    def __init__(self, remembers, seed):
        self._remembers, self._seed, self._random = remembers, seed, random.Random(seed)
        self._events, self._newest, self._places = [], 0, {}

        def nodes(*numbers):
            return [(f"n{number}", partial(self._node, number)) for number in numbers]

        inner = StateGraph(Inner).add_sequence(nodes(2, 3)).add_edge(START, "n2")
        chain = [*nodes(1), ("inner", inner.compile(remembers or None)), *nodes(4)]
        outer = StateGraph(State).add_sequence(chain).add_edge(START, "n1")
        self._graph = outer.compile(InMemorySaver())

    def _add(self, *event):
        """Note an event that makes a place, and return the value that it writes."""
        self._events.append(event)
        self._newest += 1
        return self._newest

    def _node(self, number, state, config):
        ids = config["configurable"]["checkpoint_map"]
        configs = [_config(ns, ids) for ns in sorted(ids)]
        self._places[self._newest] = _Place(number, *configs)
        if self._random.random() < 0.12:
            raise Flaky
        value = self._add("Run", number, state["log"], state.get("notes", ()))
        return {key: [value] for key in state}

    def _invoke(self, input, config):
        with suppress(Flaky):
            self._graph.invoke(input, config)
            self._places[self._newest] = _Place(_DONE, self._graph.get_state(_THREAD).config)

    def _edit(self, number, place):
        newest = self._places[self._newest]
        is_around = (place.due, newest.due) == (2, 3) and place.outer == newest.outer
        value = self._add("Around") if is_around else self._add("Edit", number)
        if place.due == 3:
            update = {"log": [value], "notes": [value]}
            edited = self._graph.update_state(place.inner, update, _BEFORE[3])
            self._places[value] = place._replace(inner=edited)
            self._go_back(value)  # The outer graph takes up such an edit once it is named.
        else:
            edited = self._graph.update_state(place.outer, {"log": [value]}, _BEFORE[place.due])
            self._places[value] = _Place(place.due, edited)

    def _go_back(self, number):
        place = self._places[number]
        from_outside = place.due != 3 and self._random.random() < 0.5
        self._add("GoBack", number)
        self._invoke(None, place.outer if from_outside else place.inner or place.outer)

    def play(self):
        self._invoke({"log": [self._add("Input", 0)]}, _THREAD)
        for _ in range(_ROUNDS):
            number, place = self._random.choice([*self._places.items()])
            move = self._random.choice(["continue", "input", "edit", "back", "back", "fork"])
            if move == "edit":
                self._edit(number, place)
            elif move == "back" and place.due != _DONE:
                self._go_back(number)
            elif move == "fork" and place.due not in (2, 3):
                self._invoke({"log": [self._add("Input", number)]}, place.outer)
            elif move == "continue":
                self._invoke(None, _THREAD)
            else:
                self._invoke({"log": [self._add("Input", self._newest)]}, _THREAD)
        for number, place in self._places.items():
            log = self._graph.get_state(place.inner or place.outer).values["log"]
            self._events.append(("Look", number, log))
        return Trace(f"Past {self._seed}", self._remembers, self._events)
