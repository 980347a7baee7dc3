"""A setting that restricts is honoured, or stops the start. These are the checks that stop it."""

from __future__ import annotations

import os
import re
from collections.abc import Collection
from difflib import get_close_matches
from typing import Any

from surestep._storage.stores.sql import SqlStore
from surestep.checkpoint.serde.encrypted import EncryptedSerializer
from surestep.server._errors import ConfigError, log
from surestep.store.memory import InMemoryStore

_RESTRICTING = re.compile(
    r"auth|cors|headers|webhooks|ttl|serde|encrypt|disable|allow|deny|require|max_"
    r"|^http$|^store\.path$",
    re.IGNORECASE,
)
"""Finds, in the whole path of a key, a sign that it limits who gets what, or where data goes."""
_HARMLESS = ("auth.openapi", "auth.cache", "auth.allow_langsmith_api_keys", "http.logging_headers")
"""LangGraph's keys that have such a sign. Without them, this server gives out no more."""
_VARIABLES = {
    "LANGGRAPH_AUTH": "auth",
    "LANGGRAPH_HTTP": "http",
    "LANGGRAPH_WEBHOOKS": "webhooks",
}
"""Variables that LangGraph's server reads, each with the key that does the same here."""


def refuse_restricting_key(source: str, path: str, key: str, known: Collection[str]) -> None:
    """Raise if an unknown key, or the known key that it seems to misspell, may restrict."""
    if not key[:1].isalpha() or path + key in _HARMLESS:  # Such as "_comment".
        return
    meant = get_close_matches(key.lower(), known, n=1, cutoff=0.75)
    if any(_RESTRICTING.search(path + name) for name in (key, *meant)):
        advice = f"Did you mean {meant[0]!r}?" if meant else "Remove it."
        raise ConfigError(
            f"{source}: {path}{key} is not supported, and to ignore it might give out more than "
            f"the project allows. {advice}"
        )


def refuse_restricting_variables(given: Collection[object]) -> None:
    """``given`` has the paths of the keys that the project has set."""
    for name, key in _VARIABLES.items():
        if os.environ.get(name, "").strip() and key not in given:
            raise ConfigError(f"{name} is not supported. Set {key} in langgraph.json instead.")
    for name in "LANGGRAPH_AES_JSON_KEYS", "LANGGRAPH_ENCRYPTION":
        if os.environ.get(name):
            raise ConfigError(
                f"{name} is not supported. Remove it, and keep secrets out of metadata: "
                "LANGGRAPH_AES_KEY encrypts everything else."
            )


def require_own_saver_to_restrict(saver: Any, *, has_serde: bool) -> None:
    """A project's own saver has its own serializer, which the server's settings do not reach."""
    if has_serde:
        raise ConfigError(
            "checkpointer.serde has no effect on the saver of checkpointer.path. Remove it, and "
            "give that saver a serializer with the same options."
        )
    if os.environ.get("LANGGRAPH_AES_KEY") and not isinstance(saver.serde, EncryptedSerializer):
        raise ConfigError(
            "LANGGRAPH_AES_KEY is set, but the saver of checkpointer.path does not encrypt. Give "
            "it serde=EncryptedSerializer.from_pycryptodome_aes()."
        )


def require_own_store_to_encrypt(store: Any) -> None:
    if not os.environ.get("LANGGRAPH_AES_KEY") or isinstance(store, InMemoryStore):
        return
    if not isinstance(store, SqlStore):
        log.warning("LANGGRAPH_AES_KEY does not encrypt the items in the store of store.path.")
    elif not isinstance(store.serde, EncryptedSerializer):
        raise ConfigError(
            "LANGGRAPH_AES_KEY is set, but the store of store.path does not encrypt. Give it "
            "serde=EncryptedSerializer.from_pycryptodome_aes()."
        )
