"""The channel of a key with no reducer."""

from collections.abc import Sequence
from typing import Any

from surestep._compat_names import add_compat_names
from surestep.channels.base import MISSING, Value, ValueChannel
from surestep.errors import InvalidUpdateError
from surestep.types import Overwrite

__all__ = ["LastValue"]


class LastValue(ValueChannel[Value]):
    """Holds the latest write, and refuses two writes in one step."""

    replaces = True
    guard = True

    def merge(self, current: Any, writes: Sequence[Any]) -> Any:
        if not writes:
            return MISSING
        if len(writes) > 1 and self.guard:
            raise InvalidUpdateError(
                f"At key {self.key!r}: Can receive only one value per step, but got "
                f"{len(writes)}. To combine them, give the key a reducer: "
                "Annotated[list, operator.add], for example."
            )
        value = writes[-1]
        return value.value if type(value) is Overwrite else value


add_compat_names(__name__)
