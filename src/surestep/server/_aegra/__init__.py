"""Serves a project that was written for Aegra, which keeps users apart without any handler.

auth.py       wraps the project's `Auth`, so the rest of the server sees only ordinary handlers
owners.py     how a record's metadata names its owner
items.py      puts each user's items under a namespace of their own
titles.py     names a thread after its first message
"""

from langgraph_sdk import Auth


class AegraAuth(Auth):
    is_anonymous = False
    """Without auth of the project's own, Aegra takes every caller for one user, "anonymous"."""


def checks_callers(auth: Auth | None) -> bool:
    """Tell whether callers must prove who they are. If not, the server is guarded as open."""
    return auth is not None and not (isinstance(auth, AegraAuth) and auth.is_anonymous)
