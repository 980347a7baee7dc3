"""Ready-made parts for agents that call tools. They need the ``langchain`` extra."""

from surestep._compat_names import add_compat_names
from surestep._extras import needs_extra

with needs_extra("langchain", "surestep.prebuilt"):
    import langchain_core  # noqa: F401

from surestep.prebuilt.chat_agent_executor import create_react_agent
from surestep.prebuilt.tool_node import (
    InjectedState,
    InjectedStore,
    ToolNode,
    ToolRuntime,
    tools_condition,
)

__all__ = [
    "InjectedState",
    "InjectedStore",
    "ToolNode",
    "ToolRuntime",
    "create_react_agent",
    "tools_condition",
]


add_compat_names(__name__)
