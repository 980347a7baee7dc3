"""Tries stories until one breaks a property, shortens that story, and tells it."""

from __future__ import annotations

import asyncio
import os
import time
import traceback
import uuid
import warnings
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from itertools import combinations, groupby, pairwise
from operator import itemgetter
from typing import Any, NamedTuple
from unittest.mock import patch

from surestep._core.action import name_of
from surestep._langchain.bases import INSTALLED
from surestep.checkpoint.sqlite import SqliteSaver
from surestep.constants import CONF
from surestep.errors import SerializationError
from surestep.testing._network import offline
from surestep.testing._probe import Halt, running_node
from surestep.testing._properties.choices import Choice, Choices, Script, Search, script_of
from surestep.testing._properties.coverage import Coverage
from surestep.testing._properties.faults import Fault
from surestep.testing._properties.player import MODEL, Player
from surestep.testing._properties.replies import ERROR, outline_of, shorter_replies
from surestep.testing._properties.setting import Setting
from surestep.testing._properties.story import (
    Disruption,
    ModelCall,
    NotEnded,
    Outage,
    Story,
    ToolCall,
)
from surestep.testing._trials import Trial
from surestep.testing._values import listing

Property = Callable[[Story], Any]

_SHRINKING_EVENTS = 2000
_SHORTENING_EVENTS = 10_000
"""How much each of the two stages of shrinking may do, counted in the events of its stories."""
_MAX_CHOICES = 100
_MAX_LINES = 40


class Failure(NamedTuple):
    fault: Fault
    story: Story
    choices: Sequence[Choice]
    trial: Trial
    turns: int

    @property
    def size(self) -> int:
        replies = [call.reply for call in self.story.model_calls if call.reply]
        parts = sum(len(reply.tool_calls) + bool(reply.content) for reply in replies)
        troubles = sum(bool(choice.value) for choice in self.choices if choice.kind is None)
        errors = sum(choice.value == ERROR for choice in self.choices if type(choice.value) is dict)
        return len(self.story.events) + parts + troubles + errors


class Stories:
    """Plays the stories of one check, and keeps count."""

    def __init__(self, setting: Setting, properties: Sequence[Property]) -> None:
        self.coverage = Coverage(setting.subject.first)
        self.told: set[str] = set()
        self.cut_short: set[str] = set()
        """The text of each story, and of each that ran out of turns."""
        self._setting, self._properties = setting, properties
        self._unapplied = list(properties)
        self._has_met_person, self._max_turns = False, setting.max_turns
        self._player = Player(setting, Choices(), self.coverage, self._max_turns)

    @contextmanager
    def staged(self, allow_hosts: Collection[str]) -> Iterator[None]:
        """Put stand-ins in the place of models and tools, and shut the network off."""
        sleep, async_sleep = time.sleep, asyncio.sleep

        def brief(seconds: float) -> float:
            return 0 if self._player.is_backing_off else seconds

        with ExitStack() as stack:
            if INSTALLED:
                from surestep.testing._properties.stand_ins import standing_in

                stack.enter_context(standing_in(lambda: self._player))
            stack.enter_context(offline(allow_hosts, self._refuse))
            # Retries of a failure that was only played need not wait.
            stack.enter_context(patch("time.sleep", lambda seconds: sleep(brief(seconds))))
            stack.enter_context(
                patch("asyncio.sleep", lambda delay, result=None: async_sleep(brief(delay), result))
            )
            yield

    def _refuse(self, host: str) -> BaseException:
        node, is_in_node = self._player.node, bool(running_node())
        # asyncio looks a host up in a worker thread, which cannot be told from unrelated threads.
        program = f"While node {node!r} ran, the program" if node else "The program"
        text = (
            f"{f'Node {node!r}' if is_in_node else program} tried to reach {host}, and was "
            "stopped. Only LangChain's chat models and tools are played. Replace any other "
            f"client with a fake, or pass allow_hosts=[{host!r}]."
        )
        halt = self._player.give_up(RuntimeError(text))
        return halt if is_in_node else ConnectionRefusedError(text)  # Another thread must survive.

    async def play(self, choices: Choices) -> Failure | None:
        player = self._player = Player(self._setting, choices, self.coverage, self._max_turns)
        with suppress(Halt):  # The player may give up between two runs.
            await self._setting.subject.run(player)
        if player.misuse:
            raise player.misuse
        if not (trial := player.trial):
            raise RuntimeError("A model or a tool cannot be called while the graph is being built.")
        if isinstance(trial.error, SerializationError) and self._may_go_unsaved():
            return None
        if not player.events:
            return None
        story = player.story
        self.told.add(text := str(story))
        if player.is_out_of_turns:
            self.cut_short.add(text)
        self._has_met_person |= story.ended or bool(story.answers)
        faults = (self._apply(property, story) for property in self._properties)
        fault = next(filter(None, faults), player.fault)
        return Failure(fault, story, choices.made, trial, player.turns) if fault else None

    def _may_go_unsaved(self) -> bool:
        """A graph with no checkpointer may hold what cannot be stored. Stop saving it, then."""
        subject = self._setting.subject
        if subject.first.checkpointer or not subject.always_saves:
            return False
        subject.always_saves = False
        warnings.warn(
            "The state cannot be stored, so the stories have no crashes, Stops or answers.",
            stacklevel=1,
        )
        return True

    def _name_of(self, property: Property) -> str:
        number = self._properties.index(property) + 1
        unnamed = f"Property {number}" if self._properties[1:] else "The property"
        return name_of(property).replace("<lambda>", unnamed)

    def _apply(self, property: Property, story: Story) -> Fault | None:
        name = self._name_of(property)
        try:
            verdict = property(story)
        except NotEnded:
            return None
        except Halt:
            raise RuntimeError(f"{name} cannot call a model, a tool or the network.") from None
        except Exception as error:
            line = traceback.extract_tb(error.__traceback__)[-1].line
            detail = str(error) if isinstance(error, AssertionError) else repr(error)
            if not detail or detail.startswith("assert "):  # pytest shows that as the cause.
                detail = line or detail
            return Fault(
                (property, type(error).__name__), f"{name} is broken: {detail}", cause=error
            )
        if property in self._unapplied:
            self._unapplied.remove(property)
        return None if verdict is None or verdict else Fault(property, f"{name} is broken.")

    async def search(self, seed: int, count: int, stubborn: int) -> Failure | None:
        shortest = dropped = None
        budget = _SHRINKING_EVENTS
        with Search(seed, count, stubborn) as search:
            for choices in search:
                failure = await self.play(choices)
                if search.has_dropped:
                    dropped, failure = dropped or failure, None
                if failure and shortest and failure.fault.identity != shortest.fault.identity:
                    failure = None
                if failure and (shortest is None or failure.size <= shortest.size):
                    # No time need be spent on stories that are longer.
                    shortest, self._max_turns = failure, failure.turns
                if shortest and (budget := budget - len(self._player.events)) < 0:
                    break
                search.report(failure is not None)
        return await self._shorten(found) if (found := shortest or dropped) else None

    async def _shorten(self, failure: Failure) -> Failure:
        """Leave out whole turns, whose choices Hypothesis does not know to belong together."""
        candidates, budget = _shorter(failure.choices), _SHORTENING_EVENTS
        while budget > 0 and (choices := next(candidates, None)) is not None:
            if other := await self._fails_again(failure, choices, failure.size - 1):
                failure, candidates = other, _shorter(other.choices)
            budget -= len(self._player.events)
        # An odd value would look as if it mattered.
        for index in range(_MAX_CHOICES):
            choices = list(failure.choices)
            if choices[index:] and (choice := choices[index]).kind is not None:
                outline = outline_of if choice.place.startswith(MODEL) else type
                choices[index] = choice.plainest(outline)
                failure = await self._fails_again(failure, choices, failure.size) or failure
        return failure

    async def _fails_again(
        self, failure: Failure, choices: list[Choice], size: int
    ) -> Failure | None:
        other = await self.play(Choices(choices))
        is_same = other and other.fault.identity == failure.fault.identity and other.size <= size
        return other if is_same else None

    def refuse_emptiness(self) -> None:
        """Fail if the stories that passed have not really put the properties to the test."""
        limit = f"within max_turns={self._setting.max_turns}"
        if not self._has_met_person:
            raise AssertionError(
                f"None of {len(self.told)} stories ended {limit}. The last one was:\n\n"
                f"{_indented(self._player.story)}\n\nLook for a loop with no way out. If the way "
                "out is a phrase or a tool's result, pass it in text= or tool_results=."
            )
        for property in self._unapplied:
            raise AssertionError(
                f"{self._name_of(property)} checked nothing: it reads story.result, but no story "
                f"ended {limit}. Use story.states, or pass answers that lead to the end."
            )


def _shorter(choices: Sequence[Choice]) -> Iterator[list[Choice]]:
    """Yield the same choices with some left out, starting with those that would gain the most."""
    turns = [index for index, it in enumerate(choices) if it.place.startswith(MODEL)]
    size = len(turns) // 2
    while size:
        for start, end in pairwise([*turns[::size], len(choices)]):
            yield [*choices[:start], *choices[end:]]
        size //= 2
    made = [index for index, it in enumerate(choices) if it.kind is not None or it.value]
    for index in made:
        place, kind, value, _ = choice = choices[index]
        replies = shorter_replies(value) if place.startswith(MODEL) else ()
        for other in [None] if kind is None else replies:
            yield [*choices[:index], choice._replace(value=other), *choices[index + 1 :]]
    for start, end in sorted(combinations([*made, len(choices)], 2), key=lambda it: it[1] - it[0]):
        yield [*choices[:start], *choices[end:]]


def tell(failure: Failure, setting: Setting, save: str | os.PathLike[str] | None, seed: int) -> str:
    fault, story, choices, trial, _ = failure
    script = script_of(choices)
    notes = [fault.advice] if fault.advice else []
    if troubles := [*dict.fromkeys(_troubles(story, script))]:
        notes.append(f"To leave out what this story needs, pass without={troubles}.")
    if played := sorted({call.name for call in story.tool_calls()} & setting.played_tools):
        notes.append(
            f"The results of {listing(played)} were made up. See tool_results= and run_tools=."
        )
    if save is not None and trial.saver:
        thread = _save(trial, save)
        notes.append(f"The story is thread {thread!r} in: surestep inspect {os.fspath(save)}")
    notes.append(f"The seed was {seed}. To run only this story, pass replay={script!r}")
    return "\n\n".join([fault.summary, _indented(story), "\n".join(notes)])


def _indented(story: Story) -> str:
    return "  " + listing([*story.lines()], _MAX_LINES, "\n  ")


def _troubles(story: Story, script: Script) -> Iterator[str]:
    for replies in script.values():
        yield from ("malformed calls" for it in replies if type(it) is dict and "malformed" in it)
    for event in story.events:
        match event:
            case ModelCall(error=Outage()):
                yield "model errors"
            case ModelCall(reply=reply) if reply and reply.tool_calls[1:]:
                yield "parallel calls"
            case ToolCall(error=Outage()):
                yield "tool errors"
            case Disruption("crash"):
                yield "crashes"
            case Disruption("stop"):
                yield "stops"
    if "order" in script:
        yield "reordering"


def _save(trial: Trial, path: str | os.PathLike[str]) -> str:
    """Copy a story's thread to a SQLite file, under a new id."""
    assert trial.saver
    thread_id = f"story-{uuid.uuid4().hex[:8]}"
    with SqliteSaver(path) as target:
        for found in reversed([*trial.saver.list(None)]):
            address = found.config[CONF] | {"thread_id": thread_id}
            parent_id = found.parent_config and found.parent_config[CONF]["checkpoint_id"]
            parent: Any = {CONF: address | {"checkpoint_id": parent_id}}
            saved = target.put(parent, found.checkpoint, found.metadata, {})
            for task_id, writes in groupby(found.pending_writes or (), itemgetter(0)):
                target.put_writes(saved, [write[1:] for write in writes], task_id)
    return thread_id
