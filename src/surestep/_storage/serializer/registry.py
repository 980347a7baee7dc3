"""Users' own ways to store their types, as cattrs hooks."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

from surestep._storage.serializer.base import Form, Parts, Unstorable, type_name
from surestep.errors import SerializationError

if TYPE_CHECKING:
    from cattrs import BaseConverter

T = TypeVar("T")

_BUILT_IN = (type(None), bool, str, int, float, dict, list, tuple, set, frozenset)

REGISTERED: dict[type, Form] = {}
_structure_hooks: dict[str, Callable[[Any], Any]] = {}


def register_type(
    cls: type[T],
    unstructure: Callable[[T], Any] | None = None,
    structure: Callable[[Any], T] | None = None,
    *,
    name: str | None = None,
    converter: BaseConverter | None = None,
) -> type[T]:
    """Say how instances of exactly ``cls`` are stored, by every serializer in this process.

    Args:
        cls: The class, which is also returned.
        unstructure: Turns an instance into any value that can be stored.
        structure: Turns that value back into an instance.
        name: What the class is called in storage; by default its module and name. Choose one
            if the class may move.
        converter: The cattrs converter that supplies whichever function is not given; by
            default cattrs' global one.

    Raises:
        TypeError: ``cls`` is one of JSON's own types, or there is no way to convert it.
    """
    if not isinstance(cls, type) or cls in _BUILT_IN:
        raise TypeError(f"register_type() takes a class of your own or a library's, not {cls!r}.")
    if unstructure is None or structure is None:
        from_cattrs = _cattrs_hooks(cls, converter)
        unstructure, structure = unstructure or from_cattrs[0], structure or from_cattrs[1]
    stored_name = name or type_name(cls)

    def split(value: T) -> Parts:
        try:
            data = unstructure(value)
        except Exception as error:
            advice = f"Its unstructure function raised {error!r}."
            raise Unstorable(f"a value of type {type_name(cls)}", advice) from error
        if type(data) is cls:
            advice = "Its unstructure function must return a value of another type."
            raise Unstorable(f"a value of type {type_name(cls)}", advice)
        return {"class": stored_name, "v": data}

    _structure_hooks[stored_name] = structure
    REGISTERED[cls] = Form("registered", split, join_registered)
    return cls


def _cattrs_hooks(
    cls: type[T], converter: BaseConverter | None
) -> tuple[Callable[[T], Any], Callable[[Any], T]]:
    import cattrs

    converter = converter or cattrs.global_converter
    try:
        structure = converter.get_structure_hook(cls)
    except cattrs.StructureHandlerNotFoundError as error:
        raise TypeError(
            f"cattrs has no hooks for {type_name(cls)}. Give register_type() the functions "
            "unstructure and structure, or a converter that has them."
        ) from error
    return converter.get_unstructure_hook(cls), lambda data: structure(data, cls)


def join_registered(**stored: Any) -> Any:
    name = stored["class"]
    if name not in _structure_hooks:
        raise SerializationError(
            f"Cannot load a stored {name}: call register_type() for it in this process too."
        )
    try:
        return _structure_hooks[name](stored["v"])
    except Exception as error:
        raise SerializationError(
            f"Cannot load a stored {name}: its structure function raised {error!r}."
        ) from error
