"""The owner in another process, as the database describes it to a call that wants the thread."""

from typing import NamedTuple


class Rival(NamedTuple):
    token: int
    sign: float
    """When the owner last showed life, by the database's clock."""
    now: float
    """The current time by the database's clock."""
    stopping: bool
