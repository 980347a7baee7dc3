"""Puts each user's items under ``("users", identity)``, or under one of ``store.scopes``."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from surestep._runs.records import Json
from surestep.server._errors import Refusal

Scopes = Mapping[str, Sequence[str]]
"""For a namespace's first label, the user's attributes whose values follow that label."""

_NAMESPACE_KEYS = {"search": "namespace_prefix", "list_namespaces": "prefix"}
_REPLACEABLE = {
    "put": ("key", "value"),
    "get": ("key",),
    "delete": ("key",),
    "list_namespaces": ("suffix",),
}


def as_aegra_asks(action: str, value: Json) -> Json:
    """Return a store request in the form that Aegra gives to a handler."""
    others = {key: part for key, part in value.items() if key != "namespace"}
    return others | {_NAMESPACE_KEYS.get(action, "namespace"): list(value["namespace"] or ())}


def apply_result(action: str, value: Json, result: Json) -> None:
    """A handler's result replaces parts of the request. In a search, the rest filters values."""
    rest = dict(result)
    value["namespace"] = rest.pop(_NAMESPACE_KEYS.get(action, "namespace"), value["namespace"])
    value |= {key: rest[key] for key in _REPLACEABLE.get(action, ()) if key in rest}
    if action == "search" and rest:
        value["filter"] = (value["filter"] or {}) | rest


def scoped(namespace: Sequence[str], user: Any, scopes: Scopes) -> tuple[str, ...]:
    """A client may leave the prefix out, or send back a whole namespace that it was shown."""
    namespace = tuple(namespace)
    prefix = ["users", str(user.identity)]
    if namespace and namespace[0] != "users" and namespace[0] in scopes:
        prefix = [namespace[0]]
        for attribute in scopes[namespace[0]]:
            if (label := getattr(user, attribute, None)) in (None, ""):
                raise Refusal(403, f"Items under {prefix[0]!r} need a user with {attribute!r}.")
            prefix.append(str(label))
    if "*" in prefix:  # In a list of namespaces, it would match the label of every other user.
        raise Refusal(403, "The store cannot be used under the label '*'.")
    return namespace if list(namespace[: len(prefix)]) == prefix else (*prefix, *namespace)
