"""Chooses how a run starts, from what the caller asked and the checkpoint that was found."""

from enum import Enum, auto
from typing import Literal

import attrs


class Start(Enum):
    NEW_INPUT = auto()
    """Keep the values, abandon whatever is due, and take the input."""
    RESUME = auto()
    """Continue the checkpoint's step from where it stopped."""
    REPLAY = auto()
    """Copy the checkpoint, and run its tasks afresh under new ids."""
    FORK = auto()
    """Copy the checkpoint and keep its task ids, so that its questions and subgraphs are found."""


@attrs.define(kw_only=True)
class Situation:
    given: Literal["input", "command", "nothing"]
    answering: bool = False
    """Whether the outermost call carries an answer."""
    in_subgraph: bool = False
    same_call: bool = False
    """Whether the current call of the subgraph made the checkpoint, and not an earlier call."""
    named: bool = False
    """Whether the caller chose the checkpoint."""
    going_deeper: bool = False
    """Whether the caller also chose a checkpoint inside one of this checkpoint's subgraphs."""
    is_head: bool = True
    """Whether the checkpoint is the newest of its namespace."""
    is_unused_copy: bool = False
    """Whether an edit or a fork made the checkpoint, and none of its tasks has run."""

    @property
    def is_rerun(self) -> bool:
        """Whether a subgraph is given the same input again, because its task is running again."""
        return self.in_subgraph and (self.named or self.same_call)


def choose_start(situation: Situation) -> Start:
    if situation.given == "input" and not situation.is_rerun:
        return Start.NEW_INPUT
    goes_back = situation.named and not situation.answering
    if not goes_back:
        return Start.RESUME if situation.is_head else Start.FORK
    steers = situation.given == "command" and not situation.in_subgraph
    if situation.is_head and steers:
        return Start.RESUME
    if situation.going_deeper:
        return Start.FORK
    # A copy from which nothing has run need not be copied again.
    return Start.RESUME if situation.is_head and situation.is_unused_copy else Start.REPLAY
