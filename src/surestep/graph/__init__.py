"""Build graphs."""

from surestep._absent import explain_absent_names
from surestep.constants import END, START
from surestep.graph.message import MessagesState, add_messages
from surestep.graph.state import StateGraph

__all__ = ["END", "START", "MessagesState", "StateGraph", "add_messages"]

explain_absent_names(__name__)
