"""A channel for a value that must not, or cannot, be stored."""

from surestep.channels.base import TypeLike, Value
from surestep.channels.last_value import LastValue

__all__ = ["UntrackedValue"]


class UntrackedValue(LastValue[Value]):
    """Holds the latest write until the run stops. With ``guard``, two in one step are refused."""

    tracked = False

    def __init__(self, typ: TypeLike, guard: bool = True) -> None:
        super().__init__(typ)
        self.guard = guard
