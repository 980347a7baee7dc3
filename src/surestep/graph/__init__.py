"""Build graphs."""

from surestep._compat_names import add_compat_names
from surestep.constants import END, START
from surestep.graph.message import MessagesState, add_messages
from surestep.graph.state import StateGraph

__all__ = ["END", "START", "MessageGraph", "MessagesState", "StateGraph", "add_messages"]

add_compat_names(__name__)
