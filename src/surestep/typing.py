"""The type variables of graphs."""

from typing import Any

# For defaults, which `typing` has only from 3.13. cattrs depends on this package.
from typing_extensions import TypeVar

from surestep._compat_names import add_compat_names

__all__ = ["ContextT", "InputT", "OutputT", "StateT", "StateT_co", "StateT_contra"]

StateT = TypeVar("StateT", default=Any)
StateT_co = TypeVar("StateT_co", covariant=True)
StateT_contra = TypeVar("StateT_contra", contravariant=True)
ContextT = TypeVar("ContextT", default=None)
InputT = TypeVar("InputT", default=Any)
OutputT = TypeVar("OutputT", default=Any)


add_compat_names(__name__)
