"""The routes from which the page reads threads. They are private to it, and change with it."""

from __future__ import annotations

import json
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Annotated, Any, Protocol

import anyio.to_thread
import attrs
from pydantic import BaseModel, Field
from pydantic import Json as FromJson
from starlette.requests import Request
from starlette.responses import Response

from surestep._inspection import reports
from surestep._inspection.details import document_of, step_report
from surestep._inspection.excerpts import Excerpts, without_classes
from surestep._inspection.sources import Source
from surestep._inspection.steps import Json
from surestep._inspection.timeline import timeline
from surestep._inspection.transitions import Transition, transitions
from surestep.errors import SerializationError
from surestep.server._bodies import Count, Text
from surestep.server._errors import Refusal, not_found
from surestep.server._http import reply

_PAGE = 40
_SEARCH_SECONDS = 1.0
"""A search then replies with what it has found, and the page asks for the rest."""
_EDITABLE = 200_000


@attrs.frozen
class Known:
    """A thread, with what a server knows of it beyond its checkpoints."""

    id: str
    source: Source
    metadata: Json = attrs.Factory(dict)
    updated_at: str | None = None
    is_running: bool = False
    error: str | None = None

    def report(self) -> tuple[Json, Json]:
        """Return its line in the list, and its values."""
        facts, values = reports.thread_report(self.source)
        status, trouble = facts["status"], facts["trouble"]
        if self.is_running:
            status, trouble = "running", ""
        elif self.error and status != "failed":  # Such as the recursion limit, or a bad input.
            status, trouble = "failed", self.error
        metadata = facts["metadata"] | self.metadata
        line = {
            "id": self.id,
            "status": status,
            "trouble": trouble,
            "preview": facts["preview"],
            "graph": metadata.get("graph_id"),
            "updated_at": self.updated_at or facts["created_at"],
            "metadata": metadata,
            "open_questions": [question["id"] for question in facts["interrupts"] or ()],
        }
        return line, values


class Catalog(Protocol):
    """The threads that one caller may see."""

    async def about(self) -> Json: ...

    def threads(self, offset: int, status: str) -> AsyncIterator[Known]:
        """Yield them by last activity. Those that cannot have the status may be left out."""

    async def thread(self, id: str) -> Known: ...


class Search(BaseModel):
    q: str = ""
    status: str = ""
    graph: str = ""
    offset: Count = 0


class Place(BaseModel):
    thread: Text
    ns: Text = ""


class Stretch(Place):
    before: Text | None = None
    since: Text = ""


class AtStep(Place):
    step: Text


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
    search = Search.model_validate(query)
    words = search.q.split()
    pairs = [(key, text) for key, equals, text in (w.partition("=") for w in words) if equals]
    texts = [word.lower() for word in words if "=" not in word]

    def matching(known: Known) -> Json | None:
        line, values = known.report()
        if search.status not in ("", line["status"]) or search.graph not in ("", line["graph"]):
            return None
        searched = [known.id, line["trouble"], line["preview"], line["metadata"], values]
        is_mentioned = all(reports.mentions(searched, text) for text in texts)
        return line if is_mentioned and reports.has_metadata(line["metadata"], pairs) else None

    found: list[Json] = []
    offset, deadline = search.offset, time.monotonic() + _SEARCH_SECONDS
    async for known in catalog.threads(offset, search.status):
        if len(found) == _PAGE or (offset > search.offset and time.monotonic() > deadline):
            return {"threads": found, "offset": offset, "is_full": len(found) == _PAGE}
        if line := await anyio.to_thread.run_sync(matching, known):
            found.append(line)
        offset += 1
    return {"threads": found, "offset": None}


async def thread(catalog: Catalog, query: dict[str, str]) -> Json:
    known = await catalog.thread(Place.model_validate(query).thread)
    return (await anyio.to_thread.run_sync(known.report))[0]


async def revision(catalog: Catalog, query: dict[str, str]) -> str:
    known = await catalog.thread(Place.model_validate(query).thread)
    stored = await anyio.to_thread.run_sync(known.source.revision)
    return f"{stored} {known.updated_at} {known.is_running}"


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
    return await _at_step(catalog, AtStep.model_validate(query), step_report)


async def value(catalog: Catalog, query: dict[str, str]) -> Json:
    wanted = AtValue.model_validate(query)

    def describe(transition: Transition) -> Json:
        excerpts, path = Excerpts(document_of(transition)), tuple(wanted.path)
        try:
            found = excerpts.at(path)
        except (LookupError, TypeError):
            raise not_found("Value", wanted.path) from None
        if not wanted.whole:
            return excerpts.more(path, wanted.edge, raw=wanted.raw)
        # As text, since a browser would round large integers and turn 1.0 into 1.
        text = json.dumps(without_classes(found), indent=2, ensure_ascii=False)
        if len(text) > _EDITABLE:
            raise Refusal(413, "This value is too large to edit here. Write a new one instead.")
        return {"json": text}

    return await _at_step(catalog, wanted, describe)


READERS: dict[str, Reader] = {
    f"/inspector/api/{reader.__name__}": reader
    for reader in (about, threads, thread, revision, steps, step, value)
}
