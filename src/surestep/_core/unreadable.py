"""The place of a stored value that cannot be loaded."""

from typing import Any, NoReturn, Self

from surestep.errors import SerializationError


class Unreadable:
    """Stands in a checkpoint for one value, so that the rest of its thread can still be used.

    A saver that is given it back stores what it had stored before. It never reaches a node. It
    is no data class and cannot be pickled, so that no serializer stores it in the value's place.
    """

    __slots__ = ("error", "stored")

    def __init__(self, error: SerializationError, stored: Any = None) -> None:
        self.error = error
        """Says which key it is, why it cannot be loaded, and the way out."""
        self.stored = stored
        """Whatever the saver needs in order to store it again."""

    def __repr__(self) -> str:
        return f"Unreadable({str(self.error)!r})"

    def __deepcopy__(self, memo: Any) -> Self:
        return self

    def __reduce__(self) -> NoReturn:
        raise self.error
