"""pydantic's models, and the value types that it makes for their fields."""

from copy import deepcopy
from typing import Any

import pydantic
import pydantic.networks
import pydantic_core

from surestep._storage.serializer.layouts import Default, Layout
from surestep._storage.serializer.standard import Form

_set = object.__setattr__


def default_of(field: Any) -> Default | None:
    if field.is_required():
        return None
    if getattr(field, "default_factory_takes_validated_data", False):
        return lambda instance: field.default_factory(vars(instance))
    return lambda instance: field.get_default(call_default_factory=True)


class _Model(Layout):
    """Extra fields count as fields, and private ones as attributes."""

    def __init__(self, cls: Any) -> None:
        super().__init__(cls)
        for name, field in cls.model_fields.items():
            self.declare(name, default_of(field), True)
        self.private = cls.__private_attributes__
        self.keeps_extra = cls.model_config.get("extra") == "allow"
        self.is_root = cls.__pydantic_root_model__
        decorators = cls.__pydantic_decorators__.model_validators.values()
        self.validators = [d.func for d in decorators if d.info.mode == "after"]
        self.has_hook = any(
            getattr(vars(parent).get("model_post_init"), "__module__", "pydantic.").split(".")[0]
            != "pydantic"
            for parent in cls.__mro__
        ) or bool(self.validators)
        self.post_init = self._remake

    def split(self, value: Any) -> tuple[dict[str, Any], dict[str, Any]]:
        state = value.__dict__
        fields = {name: state[name] for name in self.fields if name in state}
        attributes = {
            name: item
            for name, item in (value.__pydantic_private__ or {}).items()
            # A class or function that is the default belongs to the code, not to the data.
            if not (callable(item) and item is getattr(self.private.get(name), "default", None))
        }
        if len(state) != len(fields):
            attributes.update((n, state[n]) for n in sorted(state.keys() - fields - self.ignored))
        if value.__pydantic_extra__:
            fields.update(value.__pydantic_extra__)
        return fields, attributes

    def unset(self, value: Any) -> list[str]:
        given = value.__pydantic_fields_set__
        return [name for name in self.fields if name not in given]

    def can_remake(self, name: str) -> bool:
        return self.has_hook or getattr(self.private.get(name), "default_factory", None) is not None

    def restore(self, stored: dict[str, Any]) -> Any:
        instance = super().restore(stored)
        fields = stored.get("fields", {})
        given = fields.keys() if self.keeps_extra else fields.keys() & self.fields.keys()
        _set(instance, "__pydantic_fields_set__", set(given).difference(stored.get("unset", ())))
        for name, attribute in self.private.items():
            if name not in instance.__pydantic_private__:
                _default_private(instance, name, attribute)
        return instance

    def blank(self, content: Any) -> Any:
        instance: Any = object.__new__(self.cls)
        _set(instance, "__pydantic_fields_set__", set())
        if not self.is_root:
            _set(instance, "__pydantic_extra__", {} if self.keeps_extra else None)
        if self.private or not self.is_root:
            _set(instance, "__pydantic_private__", {} if self.private else None)
        return instance

    def fill(self, instance: Any, fields: dict[str, Any], attributes: dict[str, Any]) -> None:
        state = instance.__dict__
        for name, item in fields.items():
            if name in self.fields:
                state[name] = item
            elif self.keeps_extra:
                instance.__pydantic_extra__[name] = item
        for name, item in attributes.items():
            (instance.__pydantic_private__ if name in self.private else state)[name] = item

    def _remake(self, instance: Any) -> None:
        for name, attribute in self.private.items():
            _default_private(instance, name, attribute)
        instance.model_post_init(None)
        for validator in self.validators:
            validator(instance)


def _default_private(instance: Any, name: str, attribute: Any) -> None:
    if attribute.default_factory is not None:
        instance.__pydantic_private__[name] = attribute.default_factory()
    elif attribute.default is not pydantic_core.PydanticUndefined:
        instance.__pydantic_private__[name] = deepcopy(attribute.default)


class _LegacyModel(Layout):
    """A model made with ``pydantic.v1``, whose ``__fields_set__`` is stored as an attribute."""

    def __init__(self, cls: Any) -> None:
        super().__init__(cls)
        for name, field in cls.__fields__.items():
            self.declare(name, None if field.required else _legacy_default(field), True)


def _legacy_default(field: Any) -> Default:
    return lambda instance: field.get_default()


def model_layout(cls: type) -> Layout:
    return _Model(cls) if issubclass(cls, pydantic.BaseModel) else _LegacyModel(cls)


_BY_TEXT: dict[str, Any] = {
    **{
        name: cls
        for name, cls in vars(pydantic.networks).items()
        if isinstance(cls, type) and name.endswith(("Url", "Dsn")) and name[0] != "_"
    },
    "Url": pydantic_core.Url,
    "MultiHostUrl": pydantic_core.MultiHostUrl,
}


def _join_url(v: str, type: str) -> Any:
    url = _BY_TEXT[type](v)
    # A field may have been told not to add the "/" that a URL with no path is given.
    return url if str(url) == v else _BY_TEXT[type](_BY_TEXT["Url"](v, preserve_empty_path=True))


def _secret(cls: Any) -> Form:
    return Form(cls.__name__.lower(), lambda s: {"v": s.get_secret_value()}, lambda v: cls(v))


_URL = Form("url", lambda url: {"v": str(url), "type": type(url).__name__}, _join_url)

FORMS: dict[type, Form] = {
    **dict.fromkeys(_BY_TEXT.values(), _URL),
    pydantic.SecretStr: _secret(pydantic.SecretStr),
    pydantic.SecretBytes: _secret(pydantic.SecretBytes),
    pydantic.Secret: _secret(pydantic.Secret),
    pydantic_core.TzInfo: Form(
        "tzinfo",
        lambda zone: {"v": zone.utcoffset(None).total_seconds()},
        lambda v: pydantic_core.TzInfo(v),
    ),
    pydantic.NameEmail: Form(
        "nameemail", lambda e: {"v": [e.name, e.email]}, lambda v: pydantic.NameEmail(*v)
    ),
}
