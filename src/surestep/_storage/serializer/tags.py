"""Names that are fixed by the storage format."""

from typing import Final

FORMAT: Final = "surestep1"
"""The name, with its version, under which values are stored."""

MESSAGE_TYPES: Final = frozenset(
    {"human", "ai", "system", "tool", "chat", "function", "remove"}
    | {f"{kind}MessageChunk" for kind in ("Human", "AI", "System", "Tool", "Chat", "Function")}
)
