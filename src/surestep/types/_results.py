"""What runs return, and what a thread looks like from outside."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Generic, NamedTuple

from surestep._langchain.bases import RunnableConfig
from surestep.types._control import Interrupt
from surestep.typing import OutputT

if TYPE_CHECKING:
    from surestep._storage.protocols.saver import CheckpointMetadata


class PregelTask(NamedTuple):
    """One task of a checkpoint. ``state`` leads to the subgraph that it runs, if any."""

    id: str
    name: str
    path: tuple[Any, ...]
    error: Exception | str | None = None
    interrupts: tuple[Interrupt[Any], ...] = ()
    state: RunnableConfig | StateSnapshot | None = None
    result: Any | None = None


class StateSnapshot(NamedTuple):
    """A thread at one checkpoint: its values, and the work that is due there."""

    values: dict[str, Any] | Any
    next: tuple[str, ...]
    config: RunnableConfig
    metadata: CheckpointMetadata | None
    created_at: str | None
    parent_config: RunnableConfig | None
    tasks: tuple[PregelTask, ...]
    interrupts: tuple[Interrupt[Any], ...]


class StateUpdate(NamedTuple):
    """An edit for ``bulk_update_state``, applied as if ``as_node`` had returned it."""

    values: Any
    as_node: str | None = None
    task_id: str | None = None


@dataclass(frozen=True)
class GraphOutput(Generic[OutputT]):
    """What ``invoke(..., version="v2")`` returns. Indexing it reads as version 1 would."""

    value: OutputT
    interrupts: tuple[Interrupt[Any], ...] = ()

    def __getitem__(self, key: str) -> Any:
        if key == "__interrupt__":
            return self.interrupts
        if key not in self:
            raise KeyError(key)
        return self.value[key] if isinstance(self.value, dict) else getattr(self.value, key)

    def __contains__(self, key: str) -> bool:
        if key == "__interrupt__":
            return bool(self.interrupts)
        return key in self.value if isinstance(self.value, dict) else hasattr(self.value, key)
