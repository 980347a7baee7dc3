"""What local and remote graphs have in common."""

from typing import Any, Generic

from surestep._compat_names import add_compat_names
from surestep._langchain.bases import Runnable
from surestep.typing import ContextT, InputT, OutputT, StateT

__all__ = ["PregelProtocol"]


class PregelProtocol(Runnable[InputT, Any], Generic[StateT, ContextT, InputT, OutputT]):
    """The base of every graph, for annotations and ``isinstance``."""


add_compat_names(__name__)
