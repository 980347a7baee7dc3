"""Reruns a class's hand-written ``__init__``, to remake a lock or client that was not stored."""

import inspect
from collections.abc import Collection, Mapping
from typing import Any

from surestep._storage.serializer.base import Parts, logger, type_name

_LIBRARIES = ("pydantic.", "langchain_core.")


class Constructor:
    def __init__(self, function: Any) -> None:
        # inspect.signature() would evaluate annotations, which may name what is not imported.
        inner = inspect.unwrap(function)
        code = inner.__code__
        self._function = function
        self._takes_any = code.co_flags & inspect.CO_VARKEYWORDS
        self._names = code.co_varnames[1 : code.co_argcount + code.co_kwonlyargcount]
        with_defaults = code.co_varnames[: code.co_argcount][::-1][: len(inner.__defaults__ or ())]
        self._required = {*self._names}.difference(with_defaults, inner.__kwdefaults__ or ())

    def can_run_with(self, fields: Collection[str]) -> bool:
        return self._required.issubset(fields)

    def run(self, instance: Any, fields: Parts, aliases: Mapping[str, str]) -> bool:
        """Initialize ``instance`` with the fields that the function takes. Tell if that worked."""
        arguments = {}
        for name, item in fields.items():
            keyword = name if name in self._names else aliases.get(name, name)
            if self._takes_any or keyword in self._names:
                arguments[keyword] = item
        try:
            self._function(instance, **arguments)
        except Exception as error:  # What was stored must still load.
            message = "What was not stored of a %s may be missing, since its __init__ raised %s."
            logger.warning(message, type_name(type(instance)), type(error).__name__)
            return False
        return True


def own_constructor(cls: Any) -> Constructor | None:
    """Return the class's hand-written ``__init__``, or None for a library's or a generated one."""
    function = inspect.unwrap(cls.__init__)
    if not inspect.isfunction(function) or str(function.__module__).startswith(_LIBRARIES):
        return None
    # A generated function gets a new qualified name afterwards, but its code object keeps the old
    # name.
    is_written = function.__code__.co_qualname == function.__qualname__
    return Constructor(cls.__init__) if is_written else None
