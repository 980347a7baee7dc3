"""The ways in which writes can change a state key."""

from surestep._compat_names import add_compat_names
from surestep.channels.any_value import AnyValue
from surestep.channels.base import BaseChannel
from surestep.channels.binop import BinaryOperatorAggregate
from surestep.channels.delta import DeltaChannel
from surestep.channels.ephemeral_value import EphemeralValue
from surestep.channels.last_value import LastValue
from surestep.channels.topic import Topic
from surestep.channels.untracked_value import UntrackedValue

__all__ = [
    "AnyValue",
    "BaseChannel",
    "BinaryOperatorAggregate",
    "DeltaChannel",
    "EphemeralValue",
    "LastValue",
    "Topic",
    "UntrackedValue",
]


add_compat_names(__name__)
