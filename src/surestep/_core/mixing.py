"""Notices real LangGraph at work inside a surestep graph, as after a missed import."""

from traceback import walk_tb

_ADVICE = (
    "Import from surestep, or start the program with `surestep run`, which gives surestep to "
    "every package that imports LangGraph."
)
_NOTE = f"This came through LangGraph, which cannot share surestep's run. {_ADVICE}"
# Its savers, stores and state classes do work here.
_ENGINE = tuple(f"langgraph.{name}" for name in ("config", "pregel", "runtime", "types"))


def refuse_langgraphs(kind: type, where: str) -> None:
    """Raise for a class such as its ``Command``, which would be taken for plain data."""
    if kind.__module__ in ("langgraph.types", "langgraph.prebuilt.tool_node"):
        raise TypeError(f"{where} is LangGraph's {kind.__name__}, and not surestep's. {_ADVICE}")


def note_mixing(error: Exception) -> None:
    modules = (frame.f_globals.get("__name__", "") for frame, _ in walk_tb(error.__traceback__))
    if _NOTE not in getattr(error, "__notes__", ()) and any(m.startswith(_ENGINE) for m in modules):
        error.add_note(_NOTE)
