"""What the check can say about a thread."""

from typing import Literal, NamedTuple

Verdict = Literal["stuck", "changed", "unchecked"]


class Problem(NamedTuple):
    verdict: Verdict
    reason: str
    """A sentence that is the same for all the threads with this problem."""
    detail: str = ""
