"""A channel for a value that only the next step should see."""

from surestep.channels.base import TypeLike, Value
from surestep.channels.last_value import LastValue

__all__ = ["EphemeralValue"]


class EphemeralValue(LastValue[Value]):
    """Holds a write for one step. With ``guard``, two writes in one step are refused."""

    fades = True

    def __init__(self, typ: TypeLike, guard: bool = True) -> None:
        super().__init__(typ)
        self.guard = guard
