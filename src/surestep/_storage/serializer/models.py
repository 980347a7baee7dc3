"""The layouts of pydantic's classes.

A model goes through its own validation in two cases only: its serializers made what was stored,
or its fields are no longer those that were stored.
"""

from collections.abc import Collection, Iterator
from contextlib import suppress
from copy import deepcopy
from typing import Any

import pydantic
import pydantic_core

from surestep._storage.serializer.base import Parts, Unstorable, type_name
from surestep._storage.serializer.layouts import (
    Default,
    Layout,
    copy_containers,
    declare_dataclass,
    equal,
)

_set = object.__setattr__
_dump_any = pydantic_core.SchemaSerializer({"type": "any"}).to_python


def pydantic_layout(cls: Any) -> Layout:
    if issubclass(cls, pydantic.BaseModel):
        return _Model(cls)
    layout = Layout(cls)
    if hasattr(cls, "__is_pydantic_dataclass__"):
        declare_dataclass(layout)
        _declare_fields(
            layout, {n: f for n, f in cls.__pydantic_fields__.items() if not f.init_var}
        )
        return layout
    for name, field in cls.__fields__.items():  # It was made with pydantic.v1.
        layout.declare(name, None if field.required else _v1_default(field))
        if field.field_info.exclude is True:
            layout.excluded[name] = _always
    return layout


def _declare_fields(layout: Layout, fields: dict[str, Any]) -> None:
    for name, field in fields.items():
        layout.declare(name, None if field.is_required() else _default(field))
        if test := _always if field.exclude else getattr(field, "exclude_if", None):
            layout.excluded[name] = test


def _always(value: Any) -> bool:
    return True


def _default(field: Any) -> Default:
    if getattr(field, "default_factory_takes_validated_data", False):
        return lambda instance: field.default_factory(vars(instance))
    return lambda instance: field.get_default(call_default_factory=True)


def _v1_default(field: Any) -> Default:
    return lambda instance: field.get_default()


class _Model(Layout):
    """Extra fields count as fields, and private ones as attributes."""

    def __init__(self, cls: Any) -> None:
        super().__init__(cls)
        _declare_fields(self, cls.model_fields)
        self.private = cls.__private_attributes__
        self.keeps_extra = cls.model_config.get("extra") == "allow"
        self.is_root = cls.__pydantic_root_model__
        decorators = cls.__pydantic_decorators__
        validators = decorators.model_validators.values()
        self.after_validators = [v.func for v in validators if v.info.mode == "after"]
        self.rewrites_input = bool(decorators.root_validators) or any(
            v.info.mode != "after" for v in validators
        )
        self.has_model_serializer = any(
            "json" not in s.info.when_used for s in decorators.model_serializers.values()
        )
        self.serialized = _serialized_fields(cls)
        self.post_init = self._remake

    def split(self, value: Any) -> Parts:
        parts = super().split(value)
        if self.serialized or self.has_model_serializer:
            parts.update(self._apply_serializers(value, parts["fields"]))
        return parts

    def state(self, value: Any) -> tuple[Parts, Parts]:
        state = value.__dict__
        fields = {name: state[name] for name in self.fields if name in state}
        attributes = {}
        for name, item in (value.__pydantic_private__ or {}).items():
            # A class or function that is the default belongs to the code, not to the data.
            if not (callable(item) and item is getattr(self.private.get(name), "default", None)):
                attributes[name] = item
        if len(state) != len(fields):
            attributes.update((n, state[n]) for n in sorted(state.keys() - fields - self.ignored))
        if value.__pydantic_extra__:
            fields.update(value.__pydantic_extra__)
        return fields, attributes

    def unset(self, value: Any, fields: Parts) -> list[str]:
        given = value.__pydantic_fields_set__
        return [name for name in fields if name not in given and name in self.fields]

    def can_remake(self, name: str) -> bool:
        return True

    def _apply_serializers(self, value: Any, fields: Parts) -> Parts:
        """Return the parts that the model's serializers change. "dumped" names their fields."""
        include = None if self.has_model_serializer or self.is_root else self.serialized
        try:
            dump = value.model_dump(
                include=include, by_alias=False, round_trip=True, warnings=False
            )
        except Exception as error:
            what = f"a value of type {type_name(self.cls)}"
            raise Unstorable(what, f"Its serializer raised {error!r}.") from error
        if self.is_root:
            dump = {"root": dump}
        if type(dump) is not dict:
            whole = {"fields": {}, "v": dump, "dumped": []}
            return whole if self._is_valid(whole) else {}
        changed = {n: d for n, d in dump.items() if n not in fields or _differs(d, fields[n])}
        if self.has_model_serializer:
            stored = {name: changed[name] if name in changed else fields[name] for name in dump}
        else:
            stored = fields | changed
        if not changed and stored.keys() == fields.keys():
            return {}
        parts = {"fields": stored, "dumped": list(changed)}
        if self._is_valid(parts):
            return parts
        # The model cannot read its own dump, so that is for showing. What it hides stays hidden.
        if not stored.keys() <= fields.keys():
            return {}
        return {
            "fields": {
                n: d if type(d) is type(fields[n]) else fields[n] for n, d in stored.items()
            },
            "absent": sorted(self.required - stored.keys()),
        }

    def _is_valid(self, parts: Parts) -> bool:
        try:
            self._validate(parts)
        except Exception:
            return False
        return True

    def _validate(self, parts: Parts) -> Any:
        # Validators may change their input in place, and it belongs to the caller.
        data = copy_containers(parts.get("v", parts["fields"]))
        if self.is_root and "v" not in parts:
            data = data["root"]
        try:
            return self.cls.model_validate(data, strict=False, by_name=True, by_alias=True)
        except pydantic.ValidationError as error:
            forbidden = {e["loc"] for e in error.errors() if e["type"] == "extra_forbidden"}
            kept = {n: item for n, item in parts["fields"].items() if (n,) not in forbidden}
            if len(kept) == len(parts["fields"]):
                raise
            return self._validate({"fields": kept})

    def restore(self, parts: Parts) -> Any:
        fields = parts["fields"]
        if "dumped" not in parts and fields.keys() == self.fields.keys():
            instance = super().restore(parts)
        else:
            fields = self._current_fields(parts)
            instance = super().restore(parts | {"fields": fields})
            state = vars(instance)  # Its order shows in repr() and in dumps.
            _set(instance, "__dict__", {n: state[n] for n in self.fields if n in state} | state)
        instance.__pydantic_fields_set__.update(fields.keys() - parts.get("unset", ()))
        if self.private:
            self._default_privates(instance)
        return instance

    def _current_fields(self, parts: Parts) -> Parts:
        """Return the stored fields as the class now has them."""
        stored = parts["fields"]
        known = {n: item for n, item in stored.items() if self.keeps_extra or n in self.fields}
        missing = [n for n in self.fields if n not in stored and not self.may_lack(n, parts)]
        if "dumped" not in parts and not missing and len(known) == len(stored):
            return known
        try:
            validated = self._validate(parts)
        except Exception as error:
            may_be_renamed = missing and not stored.keys() <= self.fields.keys()
            if "dumped" in parts or (may_be_renamed and self.required.isdisjoint(missing)):
                raise ValueError(f"what was stored fails its validation: {error}") from error
            return known
        fields = {n: item for n, item in validated if n in validated.model_fields_set}
        if "dumped" in parts or not self.rewrites_input:
            # These were validated when the model was made. A second time could change them.
            unchanged = known.keys() - parts.get("dumped", ())
            fields.update((n, known[n]) for n in unchanged if n in fields)
        return fields

    def dropped(self, parts: Parts) -> Collection[str]:
        stored = parts["fields"]
        if self.keeps_extra or "dumped" in parts or not (unknown := super().dropped(parts)):
            return ()

        def outcome(without: str | None) -> Parts | None:
            fields = {name: item for name, item in stored.items() if name != without}
            with suppress(ValueError):
                return self._current_fields(parts | {"fields": fields})
            return None

        # An alias or a validator has used a field if the model comes out otherwise without it.
        whole = outcome(None)
        return [name for name in unknown if equal(outcome(name), whole)]

    def blank(self, content: Any) -> Any:
        instance: Any = object.__new__(self.cls)
        _set(instance, "__pydantic_fields_set__", set())
        if not self.is_root:
            _set(instance, "__pydantic_extra__", {} if self.keeps_extra else None)
        if self.private or not self.is_root:
            _set(instance, "__pydantic_private__", {} if self.private else None)
        return instance

    def fill(self, instance: Any, fields: Parts, attributes: Parts) -> None:
        state = instance.__dict__
        for name, item in fields.items():
            (state if name in self.fields else instance.__pydantic_extra__)[name] = item
        for name, item in attributes.items():
            (instance.__pydantic_private__ if name in self.private else state)[name] = item

    def _default_privates(self, instance: Any) -> None:
        private = instance.__pydantic_private__
        for name, attribute in self.private.items():
            if name in private:
                continue
            if getattr(attribute, "default_factory_takes_validated_data", False):
                private[name] = attribute.default_factory(vars(instance) | private)
            elif attribute.default_factory is not None:
                private[name] = attribute.default_factory()
            elif attribute.default is not pydantic_core.PydanticUndefined:
                private[name] = deepcopy(attribute.default)

    def _remake(self, instance: Any) -> None:
        """Let the class make what was not stored, such as a client."""
        self._default_privates(instance)
        # A hook may object to the very field that is excluded, and the rest must still load.
        with suppress(*(ValueError, AssertionError, AttributeError) if self.excluded else ()):
            instance.model_post_init(None)
            for validator in self.after_validators:
                validator(instance)


def _serialized_fields(cls: Any) -> set[str]:
    """Return the fields that have a serializer, whether from a decorator or from their type."""
    cls.model_rebuild(raise_errors=False)
    if not cls.__pydantic_complete__:
        return set()
    schema = cls.__pydantic_core_schema__
    definitions = {d["ref"]: d for d in schema.get("definitions", ())}
    while schema["type"] != "model":
        schema = definitions.get(schema.get("schema_ref")) or schema.get("schema")
        if schema is None:  # The class has a schema of its own making.
            return set()
    inner = schema["schema"]
    while "fields" not in inner and "schema" in inner and not cls.__pydantic_root_model__:
        inner = inner["schema"]
    fields = {"root": inner} if cls.__pydantic_root_model__ else inner.get("fields", {})
    return {name for name, field in fields.items() if any(_serializers(field, dict(definitions)))}


def _serializers(schema: Any, definitions: dict[str, Any]) -> Iterator[Any]:
    """Yield the functions in a schema that are not pydantic's. Inner models see to their own."""
    if isinstance(schema, list | tuple):
        for item in schema:
            yield from _serializers(item, definitions)
    elif isinstance(schema, dict):
        if isinstance(rule := schema.get("serialization"), dict) and "function" in rule:
            package = str(getattr(rule["function"], "__module__", "")).partition(".")[0]
            is_inner = schema.get("type") == "model" and _is_method(rule["function"], schema["cls"])
            if package != "pydantic" and "json" not in rule.get("when_used", "") and not is_inner:
                yield rule["function"]
        if schema.get("type") == "definition-ref":
            yield from _serializers(definitions.pop(schema["schema_ref"], None), definitions)
        elif schema.get("type") != "model":
            yield from _serializers(list(schema.values()), definitions)


def _is_method(function: Any, cls: type) -> bool:
    return getattr(cls, getattr(function, "__name__", ""), None) is function


def _differs(dumped: Any, item: Any) -> bool:
    """Tell whether a serializer did more to ``item`` than pydantic does to any value."""
    if hasattr(item, "get_secret_value") and equal(dumped, item.get_secret_value()):
        return False  # It is stored as a secret, so that it is masked when shown.
    return dumped is not item and not equal(dumped, _dump_any(item, round_trip=True))
