"""State keys that the engine fills in for each step, and never stores."""

from collections.abc import Callable
from typing import Annotated, Any

import attrs

__all__ = ["IsLastStep", "Managed", "RemainingSteps"]


@attrs.frozen
class Managed:
    """Marks a key as computed from the number of steps that remain."""

    compute: Callable[[int], Any]


IsLastStepManager = Managed(lambda remaining: remaining == 1)
RemainingStepsManager = Managed(lambda remaining: remaining)

IsLastStep = Annotated[bool, IsLastStepManager]
RemainingSteps = Annotated[int, RemainingStepsManager]
