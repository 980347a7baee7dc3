"""Describes a graph's input and output with pydantic."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, get_args, get_type_hints

import typing_extensions

from surestep._core.schema import fields_of, is_root, read_schema
from surestep._extras import needs_extra
from surestep._langchain.bases import RunnableConfig
from surestep._values.records import is_model
from surestep.constants import CONF

if TYPE_CHECKING:
    from pydantic import BaseModel


def model_of(schema: Any, name: str) -> type[BaseModel]:
    with needs_extra("pydantic", "A graph's schemas"):
        from pydantic import ConfigDict, Field, RootModel, create_model
    if isinstance(schema, type) and is_model(schema):
        return schema
    if is_root(schema) or typing_extensions.is_typeddict(schema):
        return create_model(name, __base__=RootModel, root=(_readable(schema), ...))
    fields: dict[str, Any] = {}
    channels = read_schema(schema).channels
    for key, annotation, default in fields_of(schema):
        if key in channels:
            bare = channels[key].typ
            value = default() if default else None if type(None) in get_args(bare) else ...
            fields[key] = (_readable(annotation), Field(value))
    return create_model(name, __config__=ConfigDict(arbitrary_types_allowed=True), **fields)


def config_model(name: str, context_schema: Any, include: Sequence[str] | None) -> type[BaseModel]:
    """Describe the context as ``configurable``, with the other config keys in ``include``."""
    with needs_extra("pydantic", "A graph's schemas"):
        from pydantic import ConfigDict, create_model
    hints = get_type_hints(RunnableConfig) if include else {}
    fields: Any = {key: (hint, None) for key, hint in hints.items() if key in (include or ())}
    if context_schema:
        fields[CONF] = (_readable(context_schema), None)
    return create_model(name, __config__=ConfigDict(arbitrary_types_allowed=True), **fields)


def json_schema_of(schema: Any, name: str, *, is_state: bool) -> dict[str, Any]:
    if typing_extensions.is_typeddict(schema):
        return declared_json_schema(schema)
    described = model_of(schema, name).model_json_schema()
    # A state that is one bare value is None until it is written.
    return {"default": None, **described} if is_state and is_root(schema) else described


def declared_json_schema(schema: Any) -> dict[str, Any]:
    with needs_extra("pydantic", "A graph's schemas"):
        from pydantic import TypeAdapter
    return TypeAdapter(_readable(schema)).json_schema()


def _readable(annotation: Any) -> Any:
    """Before 3.12, pydantic reads only the TypedDict of typing_extensions."""
    if not typing_extensions.is_typeddict(annotation):
        return annotation
    required = annotation.__required_keys__
    fields = {
        key: hint if key in required else typing_extensions.NotRequired[hint]
        for key, hint in get_type_hints(annotation, include_extras=True).items()
    }
    make: Any = typing_extensions.TypedDict
    copied = make(annotation.__name__, fields)
    copied.__doc__ = annotation.__doc__
    return copied
