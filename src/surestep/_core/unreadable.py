"""The placeholder for a stored value that cannot be loaded."""

from typing import Any, NoReturn, Self

from surestep.errors import SerializationError


class Unreadable:
    """Replaces one value of a checkpoint, so that the rest of the thread can still be used.

    When a saver is given the placeholder, the saver stores the original bytes again. A node never
    sees the placeholder. The class is not a data class and cannot be pickled, so that no serializer
    stores it in place of the value.
    """

    __slots__ = ("error", "stored")

    def __init__(self, error: SerializationError, stored: Any = None) -> None:
        self.error = error
        """Names the key, the reason why its value cannot be loaded, and the remedy."""
        self.stored = stored
        """Whatever the saver needs in order to store the original value again."""

    def __repr__(self) -> str:
        return f"Unreadable({str(self.error)!r})"

    def __deepcopy__(self, memo: Any) -> Self:
        return self

    def __reduce__(self) -> NoReturn:
        raise self.error
