"""Handles keyword arguments that have been renamed, or are unknown."""

from collections.abc import Iterable
from typing import Any
from warnings import warn

from surestep.warnings import LangGraphDeprecatedSinceV05, LangGraphDeprecatedSinceV10

_RENAMED = {
    "config_schema": ("context_schema", LangGraphDeprecatedSinceV10),
    "input": ("input_schema", LangGraphDeprecatedSinceV05),
    "output": ("output_schema", LangGraphDeprecatedSinceV05),
    "retry": ("retry_policy", LangGraphDeprecatedSinceV05),
}


def renamed(kwargs: Any, old: str, value: Any) -> Any:
    """Take ``old`` out of ``kwargs``, and return it unless its successor has a ``value``."""
    if old not in kwargs:
        return value
    new, category = _RENAMED[old]
    warn(f"`{old}` is deprecated. Use `{new}`.", category, stacklevel=3)
    given = kwargs.pop(old)
    return given if value is None else value


def warn_of_unknown(kwargs: Iterable[str]) -> None:
    """Warn, and do not raise: LangGraph ignores unknown keywords, so dependencies pass them."""
    for name in kwargs:
        warn(f"Unexpected keyword argument {name!r} is ignored.", stacklevel=3)
