"""Reads a state class once: which keys it has, how each merges, and how to build an instance."""

from __future__ import annotations

import copy
import dataclasses
import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Annotated, Any, ClassVar, get_args, get_origin, get_type_hints

import attrs
from typing_extensions import NotRequired, ReadOnly, Required, is_typeddict  # noqa: UP035

from surestep._core.mixing import own_mark
from surestep._values.records import is_model, is_record_class
from surestep.channels import BaseChannel, BinaryOperatorAggregate, DeltaChannel, LastValue
from surestep.channels.base import MISSING, ValueChannel
from surestep.managed.is_last_step import Managed

ROOT = "__root__"
"""The only key of a schema that is one value, such as ``Annotated[list, add]``."""

Build = Callable[[dict[str, Any]], Any]
Default = Callable[[], Any] | None


@attrs.frozen
class Schema:
    channels: dict[str, ValueChannel[Any]]
    managed: dict[str, Managed]
    build: Build | None = None
    """Makes an instance from a dict of values. None if the schema's instances are dicts."""
    aliases: dict[str, str] = attrs.Factory(dict)


class ForeignChannel(ValueChannel[Any]):
    """Runs a user's own `BaseChannel`, with its checkpoint as the value that the engine holds."""

    fades = True
    pure = False

    def __init__(self, channel: BaseChannel[Any, Any, Any]) -> None:
        self.channel = channel
        super().__init__(channel.typ)

    def empty(self) -> Any:
        return self.channel.from_checkpoint(MISSING).checkpoint()

    def merge(self, current: Any, writes: Sequence[Any]) -> Any:
        channel = self.channel.from_checkpoint(current).copy()
        return channel.checkpoint() if channel.update(writes) else current

    def show(self, value: Any) -> Any:
        channel = self.channel.from_checkpoint(value)
        return channel.get() if channel.is_available() else MISSING


def has_fields(schema: Any) -> bool:
    kind = get_origin(schema) or schema
    return isinstance(kind, type) and kind is not Annotated and any(fields_of(kind))  # type: ignore[comparison-overlap]


def is_root(schema: Any) -> bool:
    """Tell whether a schema is one bare value, and not a class with zero or more keys."""
    keyed = is_typeddict(schema) or is_record_class(schema)
    return not (keyed or has_fields(schema))


def field_names(kind: type) -> tuple[str, ...]:
    return tuple(name for name, _, _ in fields_of(kind))


def read_schema(schema: Any) -> Schema:
    if is_root(schema):
        return Schema({ROOT: _channel(ROOT, *_unwrap(ROOT, schema))}, {})
    kind = get_origin(schema) or schema
    channels, managed = {}, {}
    for name, annotation, default in fields_of(kind):
        typ, marks = _unwrap(name, annotation)
        if found := [mark for mark in marks if isinstance(mark, Managed)]:
            managed[name] = found[0]
            continue
        channel = channels[name] = _channel(name, typ, marks)
        if channel.reducer:
            channel.default = default
    aliases = _aliases(kind) if is_model(kind) else {}
    return Schema(channels, managed, _builder(kind, aliases), aliases)


def fields_of(kind: Any) -> Iterator[tuple[str, Any, Default]]:
    if is_model(kind) and not kind.__pydantic_complete__:
        kind.model_rebuild(raise_errors=False)  # A postponed field has no reducer until now.
    if hasattr(kind, "__pydantic_fields__"):
        for name, info in kind.__pydantic_fields__.items():
            plain = info.is_required() or getattr(info, "default_factory_takes_validated_data", 0)
            default = None if plain else partial(info.get_default, call_default_factory=True)
            yield name, Annotated[info.annotation, None, *info.metadata], default
        return
    for name, annotation in get_type_hints(kind, include_extras=True).items():
        if get_origin(annotation) is not ClassVar and annotation is not dataclasses.KW_ONLY:
            yield name, annotation, _default(kind, name)


def _default(kind: Any, name: str) -> Default:
    if field := getattr(kind, "__dataclass_fields__", {}).get(name):
        if field.default_factory is not dataclasses.MISSING:
            return field.default_factory  # type: ignore[no-any-return]
        return None if field.default is dataclasses.MISSING else partial(copy.copy, field.default)
    if attrs.has(kind) and (field := attrs.fields_dict(kind).get(name)):
        default: Any = field.default
        if isinstance(default, attrs.Factory):  # type: ignore[arg-type]
            return None if default.takes_self else default.factory
        return None if default is attrs.NOTHING else partial(copy.copy, default)
    return None


def _unwrap(key: str, annotation: Any) -> tuple[Any, list[Any]]:
    """Split an annotation into its type and its ``Annotated`` marks, however they are nested."""
    marks: list[Any] = []
    while get_origin(annotation) in (Annotated, Required, NotRequired, ReadOnly):
        annotation, *inner = get_args(annotation)
        marks[:0] = inner
    return annotation, [own_mark(key, mark) for mark in marks]


def _channel(key: str, typ: Any, marks: list[Any]) -> ValueChannel[Any]:
    channel: Any = None
    for mark in marks:
        if isinstance(mark, DeltaChannel) and mark.declared_type is None:
            channel = DeltaChannel(mark.reducer, typ, snapshot_frequency=mark.snapshot_frequency)
        elif isinstance(mark, BaseChannel):
            channel = copy.copy(mark)
        elif isinstance(mark, type) and issubclass(mark, BaseChannel):
            channel = mark(typ)
    if channel is None:
        reducer = _reducer(key, marks)
        channel = BinaryOperatorAggregate(typ, reducer) if reducer else LastValue(typ)
    channel.key = key
    if (type(channel).update, type(channel).get) != (ValueChannel.update, ValueChannel.get):
        channel = ForeignChannel(channel)
        channel.key = key
    return channel  # type: ignore[no-any-return]


def _reducer(key: str, marks: list[Any]) -> Callable[..., Any] | None:
    for mark in reversed(marks):
        if not callable(mark) or isinstance(mark, type):
            continue
        try:
            signature = inspect.signature(mark)
        except ValueError:  # A builtin such as max has no signature.
            return mark  # type: ignore[no-any-return]
        try:
            signature.bind(None, None)
        except TypeError:
            if mark is marks[-1]:
                raise ValueError(
                    f"Invalid reducer signature. Expected (a, b) -> c for key {key!r}, "
                    f"but got {signature}."
                ) from None
        else:
            return mark  # type: ignore[no-any-return]
    return None


def _aliases(model: Any) -> dict[str, str]:
    fields: Mapping[str, Any] = model.__pydantic_fields__
    return {
        alias: name
        for name, info in fields.items()
        for alias in (
            info.alias,
            *getattr(info.validation_alias, "choices", [info.validation_alias]),
        )
        if isinstance(alias, str) and alias not in fields
    }


def _builder(kind: Any, aliases: dict[str, str]) -> Build | None:
    if not is_record_class(kind):
        return None
    if aliases:
        return partial(kind.model_validate, by_name=True)
    # The fields that __init__ takes under another name, or not at all.
    late: dict[str, str | None] = {}
    if attrs.has(kind):
        late = {f.name: f.alias if f.init else None for f in attrs.fields(kind)}
    elif dataclasses.is_dataclass(kind):
        late = {f.name: f.name if f.init else None for f in dataclasses.fields(kind)}
    late = {name: argument for name, argument in late.items() if name != argument}
    if not late:
        return lambda values: kind(**values)

    def build(values: dict[str, Any]) -> Any:
        arguments: Any = {late.get(name, name): value for name, value in values.items()}
        arguments.pop(None, None)
        instance = kind(**arguments)
        for name, value in values.items():
            if late.get(name, name) is None:
                object.__setattr__(instance, name, value)
        return instance

    return build
