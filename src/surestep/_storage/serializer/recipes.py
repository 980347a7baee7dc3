"""Objects that were migrated without their classes, and are built when they are first read.

LangGraph keeps only what to give the constructor, with nested models flattened into dicts. So
unlike any other object, these go through their constructors and validators.
"""

from dataclasses import fields, is_dataclass
from enum import Enum
from typing import Any

import attrs

from surestep._storage.serializer.layouts import layout_of
from surestep._storage.serializer.names import Finder
from surestep._storage.serializer.text import type_name, write_tagged
from surestep.errors import SerializationError


@attrs.frozen(eq=False)
class Recipe:
    name: str
    """The class, as ``"module:Name"``."""
    content: Any
    """An enum member's value, or an object's fields."""


def write_recipe(recipe: Recipe, depth: int) -> str:
    return write_tagged("recipe", recipe, depth + 1, {"class": recipe.name, "v": recipe.content})


def read_recipe(finder: Finder, stored: dict[str, Any]) -> Any:
    content = stored["v"]
    cls: Any = finder.find(stored["class"].partition("[")[0])
    if not issubclass(cls, Enum) and layout_of(cls) is None:
        raise SerializationError(f"Cannot load a stored {type_name(cls)}: it is not a data class.")
    try:
        if issubclass(cls, Enum):
            return cls(content)
        if hasattr(cls, "__pydantic_validator__") and hasattr(cls, "model_validate"):
            return _validate(cls, content)
        return _construct(cls, content) if is_dataclass(cls) else cls(**content)
    except Exception as error:
        raise SerializationError(f"Cannot load a stored {type_name(cls)}: {error}.") from error


def _construct(cls: Any, content: dict[str, Any]) -> Any:
    known = [field for field in fields(cls) if field.name in content]
    instance = cls(**{field.name: content[field.name] for field in known if field.init})
    for field in known:
        if not field.init:
            object.__setattr__(instance, field.name, content[field.name])
    return instance


def _validate(model: Any, content: Any) -> Any:
    try:
        return model.model_validate(content, strict=False, by_name=True)
    except ValueError:  # A field was assigned to, unchecked, before the model was stored.
        return model.model_construct(**content)
