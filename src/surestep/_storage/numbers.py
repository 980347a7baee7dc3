"""Unique numbers for tokens, revisions and piece ids."""

import os
from collections.abc import Iterator
from itertools import count

_numbers: Iterator[int]


def _reseed() -> None:
    global _numbers
    _numbers = count(int.from_bytes(os.urandom(8)) >> 2)


def unique_number() -> int:
    """Return a token, revision or piece id. Each process counts up from a random 62-bit start."""
    return next(_numbers)


_reseed()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reseed)
