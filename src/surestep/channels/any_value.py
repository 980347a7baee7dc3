"""A channel for parallel nodes that all write the same thing."""

from surestep.channels.base import Value
from surestep.channels.last_value import LastValue

__all__ = ["AnyValue"]


class AnyValue(LastValue[Value]):
    """Holds the last of a step's writes, for one step."""

    guard = False
    fades = True
