"""A channel whose reducer takes a whole step's writes at once."""

from collections.abc import Callable, Sequence
from typing import Any

from surestep._messages import give_ids
from surestep.channels.base import TypeLike, Value
from surestep.channels.binop import BinaryOperatorAggregate

__all__ = ["DeltaChannel"]


class DeltaChannel(BinaryOperatorAggregate[Value]):
    """Computes ``value = reducer(value, writes)``. The reducer must not change its arguments.

    The built-in savers store only the differences of every key, so ``snapshot_frequency``
    has no effect.
    """

    def __init__(
        self,
        reducer: Callable[[Any, Sequence[Any]], Any],
        typ: TypeLike | None = None,
        *,
        snapshot_frequency: int = 100,
    ) -> None:
        if snapshot_frequency < 1:
            raise ValueError("snapshot_frequency must be a positive integer")
        super().__init__(list if typ is None else typ, reducer)
        self.snapshot_frequency = snapshot_frequency
        self.declared_type = typ
        self._fold = lambda current, writes: reducer(current, list(writes))
        self.prepare = self.prepare or give_ids
        self.appends, self.adds = True, False

    def prepare_overwrite(self, value: Any, seed: Any) -> Any:
        # No reducer converts this value, so its dicts must stay dicts. Objects get ids in place.
        give_ids(tuple(value) if isinstance(value, list) else value, seed)
        return value
