"""The route by which the page edits a state.

The page shows values as JSON. Whatever part of a value the user leaves as it was shown stays the
object that it is, so that one edit turns no other message into a dict, and no secret into its mask.
"""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

import anyio.to_thread
from pydantic import PydanticUserError, TypeAdapter, ValidationError
from starlette.responses import Response

from surestep._core.schema import ROOT
from surestep._core.topology import Topology
from surestep._engine.program import graph_at
from surestep._engine.threads.edits import AMEND
from surestep._inspection.changes import changes
from surestep._inspection.excerpts import without_classes
from surestep._inspection.sources import source_of
from surestep._inspection.steps import Json
from surestep.errors import StorageError, ThreadBusyError
from surestep.server import _thread_ids, _threads
from surestep.server._bodies import Update
from surestep.server._errors import Refusal, explain, not_found
from surestep.server._http import Call, reply
from surestep.server._inspector.reading import AtStep
from surestep.server._routes import state
from surestep.types import Command, Overwrite

_MASK = '"**********"'
_JSON_TYPES = (dict, list, str, int, float, bool, type(None))


class Edit(AtStep):
    value: Any
    key: str | None = None
    """The key of the state that the value replaces. Without one, the value is an update."""
    index: int | None = None
    """The one item of that key's list which it replaces."""
    as_node: str = AMEND
    keeps_results: bool = False
    """Whether the step is the one under way, whose finished tasks are not to run again."""


async def edit(call: Call) -> Response:
    body, services = await call.body(Edit), call.services
    id = await _thread_ids.resolve(services.db, body.thread)
    thread = await call.access.thread(id, "update", {"metadata": {}})
    await call.access.thread(id)  # A refusal may quote the state, so the caller must be a reader.
    if thread.status == "busy":
        raise Refusal(409, "The thread is running. Stop it, or wait for its run to end.")
    source = source_of(services.saver, id)
    step = await anyio.to_thread.run_sync(
        source.step, body.ns, None if body.keeps_results else body.step
    )
    if step is None:
        raise not_found("Step", body.step)
    if step.id != body.step:
        raise Refusal(409, "The thread has moved on since this step was shown. Nothing was saved.")

    address = {"checkpoint_ns": body.ns, "checkpoint_id": body.step}
    opening = _threads.open_graph(services, thread, call.access.user, "threads.update", address)
    async with opening as (graph, config):
        if (inner := graph_at(graph, body.ns)) is None:
            raise Refusal(400, "The graph does not declare this subgraph. Edit its caller's step.")
        if body.key is None:
            update = _checked(inner.topology, body.value)
        else:
            live = (await graph.aget_state(config)).values
            update = _replacing(inner.topology, body, body.key, live, step.values or {})
    if body.keeps_results:
        del address["checkpoint_id"]
    updates = [[Update(values=update, as_node=body.as_node)]]
    try:
        return reply(await state.edit(call, thread, updates, address))
    except (Refusal, StorageError, ThreadBusyError):
        raise
    except Exception as error:
        raise Refusal(400, f"A reducer or an edge raised {error!r}. Nothing was saved.") from error


def _checked(topology: Topology, update: Any) -> Any:
    """A graph passes over a key that it does not have, which would hide a misspelling."""
    if ROOT not in topology.keys and isinstance(update, dict):
        _check_keys(topology, [key for key in update if key not in topology.aliases])
    return update


def _check_keys(topology: Topology, keys: list[str]) -> None:
    if unknown := [key for key in keys if key not in topology.keys]:
        raise Refusal(400, f"The state has no key {unknown[0]!r}. It has {[*topology.channels]}.")


def _replacing(topology: Topology, body: Edit, key: str, live: Any, shown: Json) -> Command[Any]:
    """Return the update after which a key has just the value that was typed."""
    _check_keys(topology, [key])
    channel, typed = topology.channels[key], body.value
    if not (channel.reducer or channel.replaces or channel.fades):
        raise Refusal(400, f"Key {key!r} collects all its writes, so it cannot be replaced.")
    try:
        live, before = live if key == ROOT else live[key], without_classes(shown[key])
        if body.index is not None:
            typed = [*before]
            typed[body.index] = body.value
    except (LookupError, TypeError):
        raise not_found("Value", key) from None
    value = with_types(live, before, typed)
    return Command(update=[(key, Overwrite(value) if channel.reducer else value)])


def with_types(live: Any, shown: Any, typed: Any) -> Any:
    """Return ``typed``, an edited copy of the JSON that ``live`` is shown as, in live's types."""
    if not any(changes(shown, typed)):
        return live
    if isinstance(shown, dict) and isinstance(typed, dict):
        value: Any = _fields_with_types(live, shown, typed)
    elif isinstance(live, list | tuple) and isinstance(shown, list) and isinstance(typed, list):
        value = _items_with_types(live, shown, typed)
    else:
        value = _new(typed)
    if type(live) in _JSON_TYPES or typed is None:
        return value
    try:
        return TypeAdapter(type(live)).validate_python(value, by_name=True)
    except ValidationError as error:
        raise Refusal(400, f"That is no {type(live).__name__}. {explain(error)}") from None
    except PydanticUserError:
        raise Refusal(400, f"A {type(live).__name__} cannot be made from JSON.") from None


def _fields_with_types(live: Any, shown: Json, typed: Json) -> dict[Any, Any]:
    if isinstance(live, Mapping):  # JSON has only texts for keys, so they are matched by order.
        old = dict(zip(shown, live.items()))
    else:
        old = {name: (name, getattr(live, name, value)) for name, value in shown.items()}
    # A browser moves the keys that look like integers to the front, so the old order is used.
    kept = {
        key: with_types(value, shown[name], typed[name])
        for name, (key, value) in old.items()
        if name in typed
    }
    return kept | {name: _new(value) for name, value in typed.items() if name not in old}


def _items_with_types(live: Any, shown: list[Any], typed: list[Any]) -> list[Any]:
    # All secrets look alike, so an item that has one is known only by its place.
    old = {text: item for text, item in zip(map(json.dumps, shown), live) if _MASK not in text}

    def item(index: int, value: Any) -> Any:
        if (text := json.dumps(value)) in old:
            return old[text]
        has_place = len(typed) == len(shown)
        return with_types(live[index], shown[index], value) if has_place else _new(value)

    return [item(*pair) for pair in enumerate(typed)]


def _new(typed: Any) -> Any:
    if _MASK in json.dumps(typed):
        raise Refusal(400, f"{_MASK} stands for a secret. Type the real one, or leave it out.")
    return typed
