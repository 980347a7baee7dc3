"""A `Fleet`'s stream modes: which a caller may ask for, and the chunks that events stand for."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, get_args

import attrs

from surestep._runs.events import BEGIN, GAP, Event
from surestep._runs.tables import Codec
from surestep.types import StreamMode

FLEET = "fleet"
"""The mode that tells of each attempt, and of chunks that were lost."""
NO_REDIS = (
    "Only plain updates can be streamed without Redis. Give the Fleet and its workers redis=."
)


@attrs.frozen
class Modes:
    given: str | Sequence[str]
    subgraphs: bool

    def __attrs_post_init__(self) -> None:
        known = [*get_args(StreamMode), FLEET]
        if unknown := set(self.names).difference(known):
            raise ValueError(f"Unknown stream mode {min(unknown)!r}. Use any of {sorted(known)}.")

    @property
    def names(self) -> list[str]:
        return [self.given] if isinstance(self.given, str) else [*self.given]

    @property
    def need_redis(self) -> bool:
        """A graph's own updates can be read from its checkpoints."""
        return self.names != ["updates"] or self.subgraphs

    def shape(self, namespace: Sequence[str], mode: str, data: Any) -> Any:
        """Return a chunk as ``graph.astream`` would."""
        labels = [tuple(namespace)] if self.subgraphs else []
        if isinstance(self.given, list):
            return *labels, mode, data
        return (*labels, data) if labels else data


def receive(codec: Codec, modes: Modes, entry: Event) -> Iterator[Any]:
    """Yield the chunk that an event stands for, if it is among ``modes``."""
    if entry.name == BEGIN:
        sent, subgraphs = codec.open(entry.data)
        if set(modes.names) - {*sent, FLEET} or modes.subgraphs > subgraphs:
            raise ValueError(
                f"The run was started with stream_mode={sent} and subgraphs={subgraphs}, and its "
                "worker sends nothing else. Ask for what you need in start()."
            )
    if entry.name in (BEGIN, GAP) and FLEET in modes.names:
        news = {"event": "attempt", "attempt": entry.attempt}
        yield modes.shape((), FLEET, {"event": "gap"} if entry.name == GAP else news)
    elif entry.name in modes.names:
        namespace, data = codec.open(entry.data)
        if modes.subgraphs or not namespace:
            yield modes.shape(namespace, entry.name, data)
