"""Checks new input, and tidies up the unfinished step that the input abandons."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any
from uuid import UUID

from surestep._core.outcome import Merged, Outcome, Write, prepare, read_result, writes_in
from surestep._core.records import Progress
from surestep._core.step import State, combine, merge, preview
from surestep._core.topology import Topology
from surestep._keys import RETURN
from surestep._messages import input_message_id, is_message
from surestep._messages.tool_calls import answered_call, open_calls, unanswered, unfinished_result
from surestep.constants import START
from surestep.errors import EmptyInputError, InvalidUpdateError
from surestep.types import Command


def check_command(command: Command[Any], *, saved: bool) -> None:
    if command.graph is not None:
        raise InvalidUpdateError("There is no parent graph for a Command given as input.")
    if command.resume is None and command.update is None and not command.goto:
        raise EmptyInputError(
            "Received empty Command input. None cannot be an answer: resume with any other "
            "value, such as False or an empty string, or with {interrupt_id: None}."
        )
    if command.resume is not None and not saved:
        raise RuntimeError(
            "Cannot use Command(resume=...) without checkpointer. Compile the graph with one."
        )


def read_input(
    topology: Topology, values: dict[str, Any], input: Any, run_id: Any, *, quiet: bool
) -> list[Write]:
    """Return the writes of ``input`` that the graph takes, with ids on their messages."""
    keys = topology.input.keys if topology.input else topology.keys
    if type(input) is dict and input and input.keys() <= keys:
        writes = [*input.items()]
    else:
        writes = [w for w in writes_in(topology, START, input, quiet=quiet) if w[0] in keys]
    if not topology.preparing:
        return writes
    return prepare(topology, writes, run_id and _unused_seed(run_id, values, writes))


def _unused_seed(run_id: Any, values: dict[str, Any], writes: Sequence[Write]) -> UUID | None:
    """Return the run's id, unless a message's id derived from it would replace an old message."""
    try:
        seed = UUID(str(run_id))
    except ValueError:
        return None
    for key, write in writes:
        if type(earlier := values.get(key)) is list and earlier:
            count = len(write) if isinstance(write, list | tuple) else 1
            ids = {input_message_id(seed, key, index) for index in range(count)}
            if any(is_message(item) and item.id in ids for item in earlier):
                return None
    return seed


def keep_finished(topology: Topology, state: State, finished: Sequence[Outcome]) -> None:
    """Merge the writes of an abandoned step's finished tasks, since the caller has seen them."""
    try:
        _apply(state, combine(topology, state, finished))
    except Exception:  # The writes conflict, or a reducer refuses one. Keep each write that merges.
        for write in (write for outcome in finished for write in outcome.writes):
            with suppress(Exception):
                _apply(state, merge(topology, state.values, [write], fade=False))


def _apply(state: State, merged: Merged) -> None:
    state.values, state.written = merged[0], state.written | merged[2]


def close_tool_calls(
    topology: Topology, state: State, progress: Progress, coming: list[Write]
) -> None:
    """Give a result to each tool call that neither the abandoned step nor ``coming`` answers.

    Model providers refuse a chat in which a tool call has no result. A call that did finish gets
    its real result, and any other call gets an error message.
    """
    for key, messages in state.values.items():
        if not (topology.channels[key].reducer and (calls := open_calls(messages))):
            continue
        # Input that cannot be merged fails later, in the usual way.
        with suppress(Exception):
            own = Outcome(topology.nodes[START], [w for w in coming if w[0] == key], [])
            calls = unanswered(calls, preview(topology, state, own, alone=False)[key])
        results = _saved_results(topology, key, progress)
        # No message may come between a call and its results, so tools that also write other
        # messages go last.
        for call in sorted(calls, key=lambda call: _says_more(results.get(call["id"], ()), key)):
            writes = results.get(call["id"]) or [(key, [unfinished_result(call)])]
            _apply(state, merge(topology, state.values, prepare(topology, writes), fade=False))


def _says_more(writes: Iterable[Write], key: str) -> bool:
    return not all(answered_call(m) for name, write in writes if name == key for m in _each(write))


def _saved_results(topology: Topology, key: str, progress: Progress) -> dict[str, list[Write]]:
    """Return the writes of the tool calls that finished within unfinished tasks, by call."""
    results = {}
    for record in progress.records.values():
        writes: list[Write] = []
        for part in _each(dict(record.writes).get(RETURN)):
            if isinstance(part, Command) and part.graph is None:
                writes += read_result(topology, topology.nodes[START], part).writes
            elif answered_call(part):
                writes.append((key, [part]))
        for message in (m for name, write in writes if name == key for m in _each(write)):
            if call_id := answered_call(message):
                results[call_id] = writes
    return results


def _each(value: Any) -> Iterable[Any]:
    return value if type(value) is list else (value,)
