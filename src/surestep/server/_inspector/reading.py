"""The routes from which the page reads threads. They are private to it, and change with it."""

from __future__ import annotations

import json
import time
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing
from functools import partial
from typing import Annotated, Any, Protocol

import anyio.to_thread
import attrs
from pydantic import BaseModel, Field
from pydantic import Json as FromJson
from starlette.requests import Request
from starlette.responses import Response

from surestep._ids import digest
from surestep._inspection.details import document_of, step_report
from surestep._inspection.excerpts import Excerpts, as_json
from surestep._inspection.reports import thread_report
from surestep._inspection.search import search, terms_of, without_bookkeeping
from surestep._inspection.sources import Source
from surestep._inspection.steps import Json, Step
from surestep._inspection.timeline import start_above, timeline
from surestep._inspection.transitions import Transition, transitions
from surestep.errors import SerializationError
from surestep.server._bodies import Count, Text
from surestep.server._errors import Refusal, not_found
from surestep.server._http import reply

_PAGE = 40
_SEARCH_SECONDS = 1.0
"""A search then replies with what it has found, and the page asks for the rest."""

Position = tuple[str, str]
"""A thread's place in the list: a text that grows with each change of the thread, and its id."""


@attrs.frozen
class Known:
    """A thread, with what a server knows of it beyond its checkpoints."""

    id: str
    source: Source
    order: str = ""
    """The first part of its `Position`."""
    metadata: Json = attrs.Factory(dict)
    updated_at: str | None = None
    is_running: bool = False
    error: str | None = None

    def revision(self) -> str:
        return f"{self.source.revision()} {self.updated_at} {self.is_running}"

    def report(self) -> tuple[Json, Step | None]:
        """Return its line in the list, and its newest step."""
        facts, step = thread_report(self.source)
        status, trouble = facts["status"], facts["trouble"]
        if self.is_running:
            status, trouble = "running", ""
        elif self.error and status != "failed":  # Such as a time limit, or a bad input.
            status, trouble = "failed", self.error
        metadata = facts["metadata"] | self.metadata
        line = {
            "id": self.id,
            "status": status,
            "trouble": trouble,
            "preview": facts["preview"],
            "graph": metadata.get("graph_id"),
            "assistant": metadata.get("assistant_id"),
            "updated_at": self.updated_at or facts["created_at"],
        }
        return line, step

    def all_metadata(self) -> Json:
        return self.source.metadata() | self.metadata


class Catalog(Protocol):
    """The threads that one caller may see."""

    async def about(self) -> Json: ...

    def threads(self, after: Position | None, status: str) -> AsyncGenerator[Known]:
        """Yield them by last activity. Those that cannot have the status may be left out."""

    async def thread(self, id: str) -> Known: ...


class Search(BaseModel):
    q: Annotated[str, Field(max_length=1000)] = ""
    status: str = ""
    graph: str = ""
    after: FromJson[tuple[Text, Text]] | None = None
    """A position, and not a count, since threads move to the top while the list is being read."""


class Place(BaseModel):
    thread: Text
    ns: Text = ""


class Stretch(Place):
    before: Text | None = None
    since: Text = ""


class AtStep(Place):
    step: Text


class Detail(AtStep):
    due: bool = False
    tasks: Count = _PAGE


class AtValue(AtStep):
    path: FromJson[list[str | int]]
    edge: Annotated[int, Field(ge=0)] | None = None
    raw: bool = False
    whole: bool = False


Reader = Callable[[Catalog, dict[str, str]], Awaitable[Any]]


async def answer(reader: Reader, catalog: Catalog, request: Request) -> Response:
    try:
        content = await reader(catalog, dict(request.query_params))
    except SerializationError as error:
        raise Refusal(409, str(error)) from error
    return reply(content, {"Cache-Control": "no-store"})


async def about(catalog: Catalog, query: dict[str, str]) -> Json:
    return await catalog.about()


async def threads(catalog: Catalog, query: dict[str, str]) -> Json:
    wanted = Search.model_validate(query)
    terms = terms_of(wanted.q)

    def matching(known: Known) -> Json | None:
        line, step = known.report()
        if wanted.status not in ("", line["status"]) or wanted.graph not in ("", line["graph"]):
            return None
        matches = terms and search(terms, known.id, known.all_metadata(), step, known.error)
        return None if matches is None else line | {"matches": matches}

    found: list[Json] = []
    last, deadline = None, time.monotonic() + _SEARCH_SECONDS
    async with aclosing(catalog.threads(wanted.after, wanted.status)) as listed:
        async for known in listed:
            if len(found) == _PAGE or (last and time.monotonic() > deadline):
                return {"threads": found, "after": json.dumps(last)}
            if line := await anyio.to_thread.run_sync(matching, known):
                found.append(line)
            last = known.order, known.id
    return {"threads": found, "after": None}


async def list_revision(catalog: Catalog, query: dict[str, str]) -> str:
    """Return a text that changes with any thread, since a thread that changes comes to the top."""
    newest: list[Known] = []
    async with aclosing(catalog.threads(None, "")) as listed:
        while len(newest) < _PAGE and (known := await anext(listed, None)):
            newest.append(known)

    def read() -> str:
        return digest(repr([(one.id, one.updated_at or one.revision()) for one in newest]))

    return await anyio.to_thread.run_sync(read)


async def thread(catalog: Catalog, query: dict[str, str]) -> Json:
    known = await catalog.thread(Place.model_validate(query).thread)

    def read() -> Json:
        # The revision is read first, so that a change in between is not missed.
        revision, (line, step) = known.revision(), known.report()
        questions = [question["id"] for question in step.open_questions] if step else []
        return line | {"revision": revision, "open_questions": questions}

    return await anyio.to_thread.run_sync(read)


async def revision(catalog: Catalog, query: dict[str, str]) -> str:
    known = await catalog.thread(Place.model_validate(query).thread)
    return await anyio.to_thread.run_sync(known.revision)


async def metadata(catalog: Catalog, query: dict[str, str]) -> str:
    known = await catalog.thread(Place.model_validate(query).thread)
    return as_json(without_bookkeeping(await anyio.to_thread.run_sync(known.all_metadata)))


async def above(catalog: Catalog, query: dict[str, str]) -> str | None:
    wanted = AtStep.model_validate(query)
    source = (await catalog.thread(wanted.thread)).source
    return await anyio.to_thread.run_sync(start_above, source, wanted.ns, wanted.step)


async def steps(catalog: Catalog, query: dict[str, str]) -> Json:
    wanted = Stretch.model_validate(query)
    source = (await catalog.thread(wanted.thread)).source
    return await anyio.to_thread.run_sync(
        timeline, source, wanted.ns, wanted.before, wanted.since, _PAGE
    )


async def _at_step(
    catalog: Catalog, wanted: AtStep, describe: Callable[[Transition], Json]
) -> Json:
    source = (await catalog.thread(wanted.thread)).source

    def read() -> Json:
        if not (found := source.step(wanted.ns, wanted.step)):
            raise not_found("Step", wanted.step)
        return describe(next(transitions(source, wanted.ns, [found])))

    return await anyio.to_thread.run_sync(read)


async def step(catalog: Catalog, query: dict[str, str]) -> Json:
    wanted = Detail.model_validate(query)
    describe = partial(step_report, is_due=wanted.due, tasks=wanted.tasks)
    return await _at_step(catalog, wanted, describe)


async def value(catalog: Catalog, query: dict[str, str]) -> Json:
    wanted = AtValue.model_validate(query)

    def describe(transition: Transition) -> Json:
        excerpts, path = Excerpts(document_of(transition)), tuple(wanted.path)
        try:
            found = excerpts.at(path)
        except (LookupError, TypeError):
            raise not_found("Value", wanted.path) from None
        if wanted.whole:
            return {"json": as_json(found)}
        return excerpts.more(path, wanted.edge, raw=wanted.raw)

    return await _at_step(catalog, wanted, describe)


READERS: dict[str, Reader] = {
    f"/inspector/api/{reader.__name__}": reader
    for reader in (
        *(about, threads, list_revision),
        *(thread, revision, metadata, above, steps, step, value),
    )
}
