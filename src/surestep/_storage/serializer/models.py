"""The layouts of pydantic's classes.

A model goes through its own validation in two cases only: its serializers made what was stored,
or its fields are no longer the fields that were stored.
"""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator
from contextlib import suppress
from copy import deepcopy
from typing import Any

import pydantic
import pydantic_core

from surestep._storage.serializer.base import Parts, Unstorable, logger, type_name
from surestep._storage.serializer.layouts import (
    Default,
    Layout,
    declare_dataclass,
    equal,
)
from surestep._values.copying import copy_data

_SECRETS = (pydantic.Secret, pydantic.SecretStr, pydantic.SecretBytes)
_UNKNOWN_FIELD = ("extra_forbidden", "unexpected_keyword_argument")
_set = object.__setattr__
_dump_any = pydantic_core.SchemaSerializer({"type": "any"}).to_python


def pydantic_layout(cls: Any) -> Layout:
    if issubclass(cls, pydantic.BaseModel):
        return _Model(cls)
    if issubclass(cls, _SECRETS):
        return _Secret(cls)
    return _Dataclass(cls) if hasattr(cls, "__is_pydantic_dataclass__") else _V1Model(cls)


def _always(value: Any) -> bool:
    return True


def _default(field: Any) -> Default:
    if getattr(field, "default_factory_takes_validated_data", False):
        return lambda instance: field.default_factory(vars(instance))
    return lambda instance: field.get_default(call_default_factory=True)


def _v1_default(field: Any) -> Default:
    return lambda instance: field.get_default()


class _Secret(Layout):
    """A subclass of a secret, whose content is stored as a secret so that it is never shown."""

    def split(self, value: Any) -> Parts:
        return {"v": pydantic.Secret(value.get_secret_value())}

    def blank(self, content: Any) -> Any:
        instance = object.__new__(self.cls)
        pydantic.Secret.__init__(instance, content.get_secret_value())
        return instance


class _Validating(Layout, ABC):
    """The layout of a class whose aliases and validators can convert an old stored field."""

    keeps_extra = False
    rewrites_input = False
    """Whether a validator sees all the input first, and so may change any field."""

    @abstractmethod
    def _construct(self, data: Any) -> Parts:
        """Make an instance through validation, and return the fields that it was given."""

    def _declare(self, fields: dict[str, Any]) -> None:
        for name, field in fields.items():
            self.declare(name, None if field.is_required() else _default(field))
            if test := _always if field.exclude else getattr(field, "exclude_if", None):
                self.excluded[name] = test
            choices = getattr(field.validation_alias, "choices", [field.validation_alias])
            self.aliases[name] = next((c for c in choices if isinstance(c, str)), name)
        decorators = self.cls.__pydantic_decorators__
        modes = {validator.info.mode for validator in decorators.model_validators.values()}
        self.rewrites_input = bool(decorators.root_validators or modes - {"after"})

    def restore(self, parts: Parts) -> Any:
        return super().restore(parts | {"fields": self._current_fields(parts)})

    def _validate(self, parts: Parts) -> Parts:
        try:
            # Validators may change their input in place, and the input belongs to the caller.
            return self._construct(copy_data(parts.get("v", parts["fields"])))
        except pydantic.ValidationError as error:
            forbidden = {e["loc"] for e in error.errors() if e["type"] in _UNKNOWN_FIELD}
            kept = {n: item for n, item in parts["fields"].items() if (n,) not in forbidden}
            if len(kept) == len(parts["fields"]):
                raise
            return self._validate({"fields": kept})

    def _current_fields(self, parts: Parts) -> Parts:
        """Return the stored fields as the class now has them."""
        stored: Parts = parts["fields"]
        if "dumped" not in parts and stored.keys() == self.fields.keys():
            return stored
        known = {n: item for n, item in stored.items() if self.keeps_extra or n in self.fields}
        missing = [n for n in self.fields if n not in stored and not self.may_lack(n, parts)]
        if "dumped" not in parts and not missing and len(known) == len(stored):
            return known
        try:
            fields = self._validate(parts)
        except Exception as error:
            may_be_renamed = missing and not stored.keys() <= self.fields.keys()
            if "dumped" in parts or (may_be_renamed and self.required.isdisjoint(missing)):
                raise ValueError(f"what was stored fails its validation: {error}") from error
            return known
        if "dumped" in parts or not self.rewrites_input:
            # These fields were validated already, and validating twice could change them.
            unchanged = known.keys() - parts.get("dumped", ())
            fields.update((n, known[n]) for n in unchanged if n in fields or n in self.fields)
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

        # An alias or a validator has used a field if leaving the field out changes the model.
        whole = outcome(None)
        return [name for name in unknown if equal(outcome(name), whole)]


class _Dataclass(_Validating):
    def __init__(self, cls: Any) -> None:
        super().__init__(cls)
        declare_dataclass(self)
        self._declare({n: f for n, f in cls.__pydantic_fields__.items() if not f.init_var})

    def _construct(self, data: Any) -> Parts:
        validator = self.cls.__pydantic_validator__
        instance = validator.validate_python(data, strict=False, by_name=True, by_alias=True)
        return {name: getattr(instance, name) for name in self.fields}


class _V1Model(_Validating):
    """A pydantic 1 model, whose ``__fields_set__`` and extra fields are stored as attributes."""

    def __init__(self, cls: Any) -> None:
        super().__init__(cls)
        for name, field in cls.__fields__.items():
            self.declare(name, None if field.required else _v1_default(field))
            self.aliases[name] = field.alias
            if field.field_info.exclude is True:
                self.excluded[name] = _always
        self.rewrites_input = bool(cls.__pre_root_validators__)
        self.post_init = cls._init_private_attributes

    def _construct(self, data: Any) -> Parts:
        model = self.cls.parse_obj({self.aliases.get(n, n): item for n, item in data.items()})
        return {name: item for name, item in model if name in model.__fields_set__}


class _Model(_Validating):
    """A pydantic model. Its extra fields count as fields, and its private ones as attributes."""

    def __init__(self, cls: Any) -> None:
        super().__init__(cls)
        self._declare(cls.model_fields)
        self.private = cls.__private_attributes__
        self.keeps_extra = cls.model_config.get("extra") == "allow"
        self.is_root = cls.__pydantic_root_model__
        decorators = cls.__pydantic_decorators__
        validators = decorators.model_validators.values()
        self.after_validators = [v.func for v in validators if v.info.mode == "after"]
        self.has_model_serializer = any(
            "json" not in s.info.when_used for s in decorators.model_serializers.values()
        )
        self.serialized = _serialized_fields(cls)
        self.post_init = self._remake

    def split(self, value: Any) -> Parts:
        parts = self.sort_state(value.__dict__.copy())
        fields, given = parts["fields"], value.__pydantic_fields_set__
        if not given.issuperset(fields):
            parts["unset"] = [name for name in fields if name not in given]
        if extra := value.__pydantic_extra__:
            fields.update(extra)
        if private := value.__pydantic_private__:
            parts["attributes"] = parts.pop("attributes", {}) | {
                name: item
                for name, item in private.items()
                # A class or function that is the default belongs to the code, not to the data.
                if not (callable(item) and item is getattr(self.private.get(name), "default", None))
            }
        if self.serialized or self.has_model_serializer:
            parts.update(self._apply_serializers(value, fields))
        return parts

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
            return whole if self._is_readable(whole) else {}
        changed = {n: d for n, d in dump.items() if n not in fields or _differs(d, fields[n])}
        if self.has_model_serializer:
            stored = {name: changed[name] if name in changed else fields[name] for name in dump}
        else:
            stored = fields | changed
        if not changed and stored.keys() == fields.keys():
            return {}
        parts = {"fields": stored, "dumped": list(changed)}
        if self._is_readable(parts):
            return parts
        # The model cannot read its own dump. Store the fields, but hide what the dump hides.
        masked = {n: d for n, d in changed.items() if n in fields and _same_types(d, fields[n])}
        is_reshaped = not stored.keys() <= fields.keys()
        kept = {name: item for name, item in fields.items() if is_reshaped or name in stored}
        return {"fields": kept | masked, "absent": sorted(self.required - kept.keys())}

    def _is_readable(self, parts: Parts) -> bool:
        """Tell whether the model can read its dump. Filling in only defaults does not count."""
        try:
            return bool(self._validate(parts))
        except Exception:
            return False

    def _construct(self, data: Any) -> Parts:
        data = data["root"] if self.is_root else data
        model = self.cls.model_validate(data, strict=False, by_name=True, by_alias=True)
        return {name: item for name, item in model if name in model.model_fields_set}

    def restore(self, parts: Parts) -> Any:
        fields = self._current_fields(parts)
        instance = Layout.restore(self, parts | {"fields": fields})
        if fields is not parts["fields"]:
            state = vars(instance)  # The order of fields shows in repr() and in dumps.
            _set(instance, "__dict__", {n: state[n] for n in self.fields if n in state} | state)
        given = instance.__pydantic_fields_set__
        given.update(fields)
        given.difference_update(parts.get("unset", ()))
        if self.private:
            self._default_privates(instance)
        return instance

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
        try:
            instance.model_post_init(None)
            for validator in self.after_validators:
                validator(instance)
        except Exception as error:
            # A hook may fail because a field is excluded, but the other fields must still load.
            message = "What was not stored of a %s stays at its default, since its hook raised %s."
            logger.warning(message, type_name(self.cls), type(error).__name__)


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
    """Yield what a user has added to a schema's dump. Inner models are left to their layouts."""
    if isinstance(schema, list | tuple):
        for item in schema:
            yield from _serializers(item, definitions)
    elif isinstance(schema, dict):
        if isinstance(rule := schema.get("serialization"), dict) and "function" in rule:
            package = str(getattr(rule["function"], "__module__", "")).partition(".")[0]
            is_inner = schema.get("type") == "model" and _is_method(rule["function"], schema["cls"])
            if package != "pydantic" and "json" not in rule.get("when_used", "") and not is_inner:
                yield rule["function"]
        # A plain dataclass or a TypedDict has fields to exclude only as a part of a model.
        if schema.get("serialization_exclude") and schema.get("type") != "model-field":
            yield schema
        if schema.get("type") == "definition-ref":
            yield from _serializers(definitions.pop(schema["schema_ref"], None), definitions)
        elif schema.get("type") != "model":
            yield from _serializers(list(schema.values()), definitions)


def _is_method(function: Any, cls: type) -> bool:
    return getattr(cls, getattr(function, "__name__", ""), None) is function


def _same_types(left: Any, right: Any) -> bool:
    if type(left) is not type(right):
        return False
    if type(left) is dict:
        return all(_same_types(item, right.get(key)) for key, item in left.items())
    return type(left) not in (list, tuple) or all(map(_same_types, left, right))


def _differs(dumped: Any, item: Any) -> bool:
    """Tell whether a serializer did more to ``item`` than pydantic does to any value."""
    if hasattr(item, "get_secret_value") and equal(dumped, item.get_secret_value()):
        return False  # The item is stored as a secret, so that it is masked when shown.
    return dumped is not item and not equal(dumped, _dump_any(item, round_trip=True))
