"""The ids that a thread may have: a UUID, or a name such as ``user-42``.

Clients spell a UUID in several ways, and all of them mean its usual spelling. A program's thread
may be stored under another spelling, such as ``uuid4().hex``, which then means that thread.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Annotated, Any
from uuid import UUID

from pydantic import AfterValidator, BaseModel, RootModel

from surestep._runs.tables import Where
from surestep.server._database import Database
from surestep.server._errors import Refusal

# A client's library would remove "." and ".." from a URL, and the router splits at a slash.
_FITS_A_URL = re.compile(r"(?!\.\.?$)[^/\x00-\x1f\x7f]{1,255}")
_BODY_FIELDS = ("thread_id", "thread_ids", "ids")


def checked(id: str) -> str:
    if not _FITS_A_URL.fullmatch(id):
        raise ValueError(
            "an id must have 1 to 255 characters, with no slash or control character, "
            "and cannot be '.' or '..'"
        )
    return id


ThreadId = Annotated[str, AfterValidator(checked)]


def _usual_spelling(id: str) -> str:
    try:
        return str(UUID(id))
    except ValueError:
        return id


async def _as_stored(db: Database, ids: Sequence[str]) -> list[str]:
    unusual = [id for id in ids if id != _usual_spelling(id)]
    if not unusual:
        return list(ids)
    stored = set(await db.column(db.threads, "thread_id", Where().among("thread_id", unusual)))
    return [id if id in stored else _usual_spelling(id) for id in ids]


async def resolve(db: Database, id: str) -> str:
    """Return the stored id of the thread that a URL names."""
    try:
        return (await _as_stored(db, [checked(id)]))[0]
    except ValueError as error:
        raise Refusal(422, f"thread_id: {error}.") from None


async def resolve_path(db: Database, params: dict[str, Any]) -> None:
    if "thread_id" in params:
        params["thread_id"] = await resolve(db, params["thread_id"])


async def resolve_body(db: Database, body: BaseModel) -> None:
    """Replace each thread id in a request's body with the stored id."""
    parts: list[Any] = body.root if isinstance(body, RootModel) else [body]
    for part in parts:
        for name in _BODY_FIELDS:
            given = vars(part).get(name)
            if isinstance(given, str):
                setattr(part, name, await resolve(db, given))
            elif given:
                setattr(part, name, await _as_stored(db, given))
