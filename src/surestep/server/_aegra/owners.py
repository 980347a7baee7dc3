"""How a record's metadata names its owner. Aegra has a column for that, and filters have none."""

from __future__ import annotations

from surestep._runs.records import Json

THREAD_OWNER = "owner"
"""Aegra shows a thread's owner under this key too."""
HIDDEN_OWNER = "__owner__"
"""Names the owner of an assistant or a cron. Replies leave it out, as Aegra has no such key."""
SYSTEM = "system"
"""Every user may read and run this user's assistants."""


def owned(resource: str, metadata: Json, identity: str) -> Json:
    """Return the metadata for a record of this user's."""
    if resource == "threads":
        return metadata | {THREAD_OWNER: identity}
    if resource == "assistants" and metadata.get("created_by") == SYSTEM:
        # This pair marks a graph's own assistant, so it would show the record to everybody.
        metadata = metadata | {"created_by": identity}
    return metadata | {HIDDEN_OWNER: identity}


def filter_for(resource: str, action: str, identity: str) -> Json:
    """Return the filter for the records on which this user may take the action."""
    if resource == "threads":
        return {THREAD_OWNER: identity}
    own = {HIDDEN_OWNER: identity}
    if resource == "assistants" and action in ("read", "search"):
        return {"$or": [own, {HIDDEN_OWNER: SYSTEM}, {"created_by": SYSTEM}]}
    return own


def shown(metadata: Json) -> Json:
    return {key: value for key, value in metadata.items() if key != HIDDEN_OWNER}
