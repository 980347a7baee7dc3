"""An attribute that is worked out when first read."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class Lazy:
    """Gives a class with slots a ``__dict__``, for its `lazy` attributes."""


class lazy(Generic[T]):
    """Like `functools.cached_property`, which before 3.12 takes one lock for all instances."""

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self._compute = compute
        self._name = compute.__name__
        self.__doc__ = compute.__doc__

    def __get__(self, instance: Any, owner: type | None = None) -> T:
        if instance is None:
            return self  # type: ignore[return-value]
        # If two OS threads race, both get the value that was stored first.
        return instance.__dict__.setdefault(self._name, self._compute(instance))  # type: ignore[no-any-return]
