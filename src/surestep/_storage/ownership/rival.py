"""What a database tells a call that finds its thread owned."""

from typing import NamedTuple


class Rival(NamedTuple):
    token: int
    sign: object
    """Changes whenever the owner shows life."""
    stopping: bool
