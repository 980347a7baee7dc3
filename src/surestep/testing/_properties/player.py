"""Plays the model, the tools and the person on one thread, and notes what happens."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from operator import itemgetter
from random import Random
from typing import Any

from hypothesis import strategies as st

from surestep.constants import START
from surestep.store.memory import InMemoryStore
from surestep.testing._conductor import Schedule
from surestep.testing._crashes import CrashPoint
from surestep.testing._probe import Halt, Place, Update, Values, running_node
from surestep.testing._properties import faults
from surestep.testing._properties.choices import Choices, Exhausted, Strategy
from surestep.testing._properties.coverage import Coverage
from surestep.testing._properties.replies import ERROR, Request, message_of
from surestep.testing._properties.setting import Setting, strategy_of
from surestep.testing._properties.story import (
    Answer,
    Disruption,
    Event,
    Input,
    ModelCall,
    NodeRun,
    Outage,
    State,
    Story,
    ToolCall,
)
from surestep.testing._trials import NOTHING, Director, Graph, Subject, Trial
from surestep.testing._values import fresh_copy
from surestep.types import Interrupt

MODEL = "model in "
_UNKNOWN = "an unknown node"

_ORDERS = st.integers(1, 20)
"""1 starts parallel tasks backwards. Any other number seeds a random order."""
_CRASHES = st.sampled_from(["before the save", "after the save"])
_LOSS = st.sampled_from(["before the save"] * 3 + ["after the save"])
_STOP, _LATER = st.just("stop"), st.just("later")
_TROUBLE = (0, 0, 0, 0, 8, 3)
"""The odds of a crash at each save, and of a Stop at each task. See `Choices.maybe`."""


class Player(Director):
    def __init__(
        self, setting: Setting, choices: Choices, coverage: Coverage, max_turns: int
    ) -> None:
        super().__init__()
        self.events: list[Event] = []
        self.fault: faults.Fault | None = None
        """The first of the built-in properties to be broken."""
        self.misuse: Exception | None = None
        """What is wrong with the check's own set-up."""
        self._has_given_up = self._is_saved = False
        self._setting, self._choices, self._coverage = setting, choices, coverage
        self._lock = threading.RLock()
        self._max_turns = max_turns
        self.turns = self._calls = 0
        self.trial: Trial | None = None
        self._ended, self._last_actor = False, "START"
        self._unfinished: list[Place] = []
        """The nodes of the present run that have started and have not finished."""
        if "reordering" not in setting.without and (order := choices.maybe("order", _ORDERS, [2])):
            self.schedule = Schedule(Random(order).choice if order > 1 else itemgetter(-1))

    @property
    def story(self) -> Story:
        return Story(
            self.events, self._ended, self.trial and self.trial.output, self._coverage.named_tools
        )

    @property
    def node(self) -> str:
        """The node that the calling code works for, or "" if that cannot be told."""
        if place := running_node():
            return _name(place)
        # A node's own worker threads lack its context, but usually only one node is running.
        places = {*self._unfinished}
        innermost = places - {place[:size] for place in places for size in range(len(place))}
        return _name(*innermost) if len(innermost) == 1 else ""

    @property
    def is_backing_off(self) -> bool:
        """Whether a model or a tool has just failed or been halted, so that a retry may be due."""
        has_failed = any(getattr(event, "error", None) for event in self.events[-3:])
        return has_failed or self._is_halted

    @property
    def _is_halted(self) -> bool:
        return self.trial is None or self.trial.probe.halted

    @property
    def is_out_of_turns(self) -> bool:
        return self.turns > self._max_turns

    def give_up(self, misuse: Exception | None = None) -> Halt:
        """End the story here, and return what to raise."""
        self._has_given_up, self.misuse = True, self.misuse or misuse
        return self.trial.probe.halt() if self.trial else Halt()

    @contextmanager
    def _choosing(self) -> Iterator[None]:
        """Make choices one at a time. The graph must not take an error here for the model's."""
        with self._lock:
            if self._is_halted:
                raise Halt
            try:
                yield
            except Exhausted:
                raise self.give_up() from None
            except Exception as error:
                raise self.give_up(error) from None

    def _take(self, place: str, kind: str, strategy: Callable[[], Strategy]) -> Any:
        return fresh_copy(_with_new_texts(self._choices.take(place, kind, strategy)))

    def _take_turn(self) -> None:
        self.turns += 1
        if self.is_out_of_turns:
            raise self.give_up()

    def _find(self, fault: faults.Fault | None) -> None:
        self.fault = self.fault or fault

    # The person

    def store_for(self, graph: Graph) -> Any:
        """A compiled graph's store would carry each story into the next, and may be a real one."""
        return graph.store if self._setting.is_built_afresh and graph.store else InMemoryStore()

    def begin(self, subject: Subject, trial: Trial) -> Any:
        self.trial, self._is_saved = trial, trial.saver is not None
        input = subject.input
        if isinstance(input, st.SearchStrategy):
            with self._choosing():
                input = self._take("input", "", lambda: subject.input)
        self.events.append(Input(input))
        return fresh_copy(input)

    def go_on(self, subject: Subject, trial: Trial) -> Any:
        probe = trial.probe
        self._unfinished.clear()
        if self._has_given_up:
            return NOTHING
        if trial.error and not self._is_expected(trial.error):
            if not isinstance(trial.error, self._setting.ignored_errors):
                self._find(faults.raised(trial.error, _name(probe.failed_node)))
            return NOTHING
        if trial.error or probe.halted:
            kind = "error" if trial.error else "crash" if probe.crashed else "stop"
            self.events.append(Disruption(kind))
        elif not probe.paused:
            self._note_end(subject, trial)
        if trial.saver is None or self.fault:
            return NOTHING
        if (follow_ups := self._setting.follow_ups) is not None:
            input = self._choices.maybe("follow-up", follow_ups, [2, 4])
            if input is not None:
                self._take_turn()
                self._ended = False
                self.events.append(Input(input))
                return fresh_copy(input)
        if trial.error:
            self._take_turn()
            return None
        return super().go_on(subject, trial)

    def answer(self, subject: Subject, trial: Trial, question: Interrupt[Any]) -> Any:
        others = [it for it in trial.probe.questions if it.id in trial.answers]
        if others and self._choices.maybe("other questions", _LATER, [2]):
            return NOTHING
        self._take_turn()
        with self._choosing():
            options = self._setting.answers_to(question)
            value = self._take("answer", repr(options), lambda: strategy_of(options, "answers"))
        self.events.append(Answer(question.value, value))
        return value

    def _is_expected(self, error: Exception) -> bool:
        """Tell whether the run failed only because the story made a model or a tool fail."""
        return faults.is_outage(error) or faults.is_from_parser(error)

    def _note_end(self, subject: Subject, trial: Trial) -> None:
        self._ended = True
        states = self.story.states
        state = states[-1] if states and isinstance(states[-1], dict) else {}
        for key in sorted({"messages", *subject.first.topology.by_id}.intersection(state)):
            for call in faults.open_calls(state[key] if type(state[key]) is list else ()):
                # A tool with no code of its own is a signal, such as a final answer.
                is_ignored = key in self._setting.ignore or call["name"] in self._setting.ignore
                if call["name"] in self._setting.working_tools and not is_ignored:
                    self._find(faults.left_open(key, call["name"]))

    # The model and the tools

    def reply_to(self, messages: list[Any], options: Mapping[str, Any]) -> Any:
        setting, node = self._setting, self.node or _UNKNOWN
        call = ModelCall(node, list(messages))
        with self._choosing():
            if fault := faults.bad_prompt(node, messages, setting.ignore):
                self._find(fault)
                self.events.append(call)
                raise self.give_up()
            self._take_turn()
            request = Request.read(options)
            self._coverage.offered_tools.update(() if request.is_parsed else request.tools)
            reply = self._take(MODEL + node, repr(request), lambda: setting.replies_to(request))
            self.events.append(call)
            if reply == ERROR:
                call.error = Outage("The model is unavailable.")
            else:
                call.reply = message_of(reply, self._calls + 1)
                self._coverage.asked_tools.update(it["name"] for it in call.reply.tool_calls)
                self._calls += len(call.reply.tool_calls) + len(call.reply.invalid_tool_calls)
        if call.error:
            raise call.error
        return fresh_copy(call.reply)

    @contextmanager
    def calling(self, tool: Any, args: dict[str, Any]) -> Iterator[tuple[ToolCall, bool]]:
        setting = self._setting
        call = ToolCall(self.node or _UNKNOWN, tool.name, fresh_copy(args))
        is_real = setting.runs(tool.name)
        with self._choosing():
            options = setting.results_of(tool, call.args)
            outcome = self._take(
                f"tool {tool.name}", repr(options), lambda: setting.outcomes(options)
            )
            if outcome == ERROR:
                self._take_turn()  # Otherwise a tool that always fails would be retried for ever.
            self.events.append(call)
            self._coverage.called_tools.add(tool.name)
            self._last_actor = f"tool {tool.name}"
        try:
            if outcome == ERROR:
                raise Outage(f"The tool {tool.name} is unavailable.")
            call.result = outcome["result"]
            if tool.response_format == "content_and_artifact" and type(call.result) is not tuple:
                call.result = call.result, None
            yield call, is_real
        except BaseException as error:
            call.error = error
            raise

    # What the engine does

    def crash_at(self, save: int) -> CrashPoint | None:
        # To lose the result of a tool is the crash that matters most, so it has odds of its own.
        how = (_LOSS, (0, 0, 2)) if self._last_actor.startswith("tool ") else (_CRASHES, _TROUBLE)
        when = self._disrupt("crashes", f"crash after {self._last_actor}", *how)
        return CrashPoint(save, stored=when == "after the save") if when else None

    def stops_before(self, node: Place) -> bool:
        return bool(self._disrupt("stops", f"stop before {_name(node)}", _STOP, _TROUBLE))

    def _disrupt(self, trouble: str, place: str, strategy: Strategy, odds: Sequence[int]) -> Any:
        with self._lock:
            if trouble in self._setting.without or self._is_halted or not self._is_saved:
                return None
            return self._choices.maybe(place, strategy, odds)

    def node_started(self, node: Place) -> None:
        self._last_actor = _name(node)
        self._unfinished.append(node)
        self._coverage.started(node)
        self.events.append(NodeRun(_name(node)))

    def node_finished(self, node: Place, targets: Sequence[str], *, failed: bool) -> None:
        if node in self._unfinished:
            self._unfinished.remove(node)
        self._coverage.finished(node, targets, failed=failed)

    def wrote_unknown_key(self, node: Place, key: str) -> None:
        if key not in self._setting.ignore:
            self._find(faults.unknown_key(_name(node), key))

    def merged(self, update: Update, old: Values, new: Values) -> None:
        for key in dict(update.writes) if update.node[-1] != START else ():
            if key not in self._setting.ignore and faults.repeats_list(update, key, old, new):
                self._find(faults.repeated_list(_name(update.node), key))

    def reached_state(self, state: Any) -> None:
        self.events.append(State(fresh_copy(state)))


def _name(node: Place) -> str:
    return "/".join(node)


def _with_new_texts(value: Any) -> Any:
    """Make each string a new object, as it would be if it came over a network.

    `faults.repeats_list` tells by identity whether an item is old, or only equal to an old one.
    """
    if type(value) is str:
        return "".join([*value])
    if type(value) is dict:
        return {key: _with_new_texts(item) for key, item in value.items()}
    return type(value)(map(_with_new_texts, value)) if type(value) in (list, tuple) else value
