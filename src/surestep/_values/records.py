"""A *record* is an instance of a dataclass, an attrs class or a pydantic model."""

import dataclasses
from collections.abc import Callable
from functools import lru_cache

import attrs


def is_model(kind: type) -> bool:
    """Tell whether a class is a pydantic model, without importing pydantic."""
    if hasattr(kind, "__pydantic_complete__") and type(vars(kind).get("model_fields")) is dict:
        # Before 2.10, pydantic keeps the fields only there, so this would pass for a plain class.
        raise TypeError(
            f"{kind.__name__} is a model of an older pydantic than surestep can use. "
            "Upgrade it: pip install 'pydantic>=2.11'."
        )
    return hasattr(kind, "__pydantic_fields__") and not dataclasses.is_dataclass(kind)


def _record_fields(kind: type) -> tuple[str, ...] | None:
    """Return the names of a record class's fields, or None for any other class."""
    if attrs.has(kind):
        return tuple(field.name for field in attrs.fields(kind))
    if dataclasses.is_dataclass(kind):
        return tuple(field.name for field in dataclasses.fields(kind))
    fields = getattr(kind, "__pydantic_fields__", None)
    return None if fields is None else tuple(fields)


record_fields: Callable[[type], tuple[str, ...] | None] = lru_cache(1024)(_record_fields)


def is_record_class(kind: object) -> bool:
    return isinstance(kind, type) and (is_model(kind) or record_fields(kind) is not None)
