"""Detects objects of the real LangGraph inside a surestep graph, as after a missed import."""

from traceback import walk_tb
from typing import Any

from surestep import channels
from surestep.managed import is_last_step

_ADVICE = (
    "Import from surestep, or give surestep to every package that imports LangGraph, with "
    "`surestep alias on` or `surestep run`."
)
_NOTE = f"This came through LangGraph, which cannot share surestep's run. {_ADVICE}"
# Only LangGraph's engine is a problem. Its savers, stores and state classes work here.
_ENGINE = tuple(f"langgraph.{name}" for name in ("config", "pregel", "runtime", "types"))
_MARK_BASES = ("langgraph.channels.base", "langgraph.managed.base")
# For each LangGraph channel that surestep also has, the attributes that the constructor takes.
_CHANNEL_SETTINGS = {
    "AnyValue": ("typ",),
    "BinaryOperatorAggregate": ("typ", "operator"),
    "DeltaChannel": ("reducer", "typ"),
    "EphemeralValue": ("typ", "guard"),
    "LastValue": ("typ",),
    "Topic": ("typ", "accumulate"),
    "UntrackedValue": ("typ", "guard"),
}


def own_mark(key: str, mark: Any) -> Any:
    """Replace a channel or managed value of LangGraph's, found in ``Annotated``, with surestep's.

    Any other mark is returned as it is. Raises `TypeError` if surestep has no equivalent.
    """
    kind = mark if isinstance(mark, type) else type(mark)
    if not any(base.__module__ in _MARK_BASES for base in kind.__mro__):
        return mark
    name = kind.__name__
    if kind.__module__ == "langgraph.managed.is_last_step":
        return getattr(is_last_step, name)
    if not (kind.__module__.startswith("langgraph.") and name in _CHANNEL_SETTINGS):
        raise TypeError(
            f"Key {key!r} is marked with {name}, which is built on LangGraph. {_ADVICE}"
        )
    ours = getattr(channels, name)
    if mark is kind:
        return ours
    settings = {setting: getattr(mark, setting) for setting in _CHANNEL_SETTINGS[name]}
    if name == "DeltaChannel" and mark.typ is list:  # List is the default, so use the key's type.
        del settings["typ"]
    return ours(**settings)


def refuse_langgraphs(kind: type, where: str) -> None:
    """Raise for a class such as LangGraph's ``Command``, which would be taken for plain data."""
    if kind.__module__ in ("langgraph.types", "langgraph.prebuilt.tool_node"):
        raise TypeError(f"{where} is LangGraph's {kind.__name__}, and not surestep's. {_ADVICE}")


def note_mixing(error: Exception) -> None:
    modules = (frame.f_globals.get("__name__", "") for frame, _ in walk_tb(error.__traceback__))
    if _NOTE not in getattr(error, "__notes__", ()) and any(m.startswith(_ENGINE) for m in modules):
        error.add_note(_NOTE)
