"""The langchain-core names that surestep's own classes build on, or stand-ins for them."""

from contextvars import ContextVar
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, Generic, TypeVar

INSTALLED = find_spec("langchain_core") is not None

if TYPE_CHECKING or INSTALLED:
    from langchain_core.callbacks.base import BaseCallbackHandler
    from langchain_core.messages.tool import ToolOutputMixin
    from langchain_core.runnables.base import Runnable
    from langchain_core.runnables.config import RunnableConfig, var_child_runnable_config
else:
    RunnableConfig = dict[str, Any]
    var_child_runnable_config = ContextVar("config", default=None)

    class BaseCallbackHandler:
        raise_error = False

    class ToolOutputMixin:
        pass

    class Runnable(Generic[TypeVar("Input"), TypeVar("Output")]):
        pass


__all__ = [
    "INSTALLED",
    "BaseCallbackHandler",
    "Runnable",
    "RunnableConfig",
    "ToolOutputMixin",
    "var_child_runnable_config",
]
