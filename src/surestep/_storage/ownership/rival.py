"""What a database tells a call that finds its thread owned."""

from typing import NamedTuple


class Rival(NamedTuple):
    token: int
    sign: float
    """When the owner last showed life, by the database's clock."""
    now: float
    """The time by that clock."""
    stopping: bool
