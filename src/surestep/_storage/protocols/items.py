"""What a store gives back."""

import builtins
from datetime import datetime
from typing import Any, TypeVar


class Item:
    """A stored value, with its address and the times of its first and latest ``put``."""

    __slots__ = ("created_at", "key", "namespace", "updated_at", "value")

    def __init__(
        self,
        *,
        value: dict[str, Any],
        key: str,
        namespace: tuple[str, ...],
        created_at: datetime,
        updated_at: datetime,
    ) -> None:
        self.value = value
        self.key = key
        self.namespace = tuple(namespace)
        # Stores from other packages pass times as their database gives them.
        self.created_at = (
            datetime.fromisoformat(created_at) if isinstance(created_at, str) else created_at
        )
        self.updated_at = (
            datetime.fromisoformat(updated_at) if isinstance(updated_at, str) else updated_at
        )

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Item):
            return NotImplemented
        return all(getattr(self, name) == getattr(other, name) for name in Item.__slots__)

    def __hash__(self) -> int:
        return hash((self.namespace, self.key))

    def __repr__(self) -> str:
        return f"Item({', '.join(f'{name}={value!r}' for name, value in self.dict().items())})"

    def dict(self) -> builtins.dict[str, Any]:
        """Return the fields as a dict, with the namespace as a list and the times as ISO text."""
        return {
            "namespace": list(self.namespace),
            "key": self.key,
            "value": self.value,
            "created_at": self.created_at.isoformat(),
            "updated_at": self.updated_at.isoformat(),
        }


class SearchItem(Item):
    """An item that a search found. ``score`` is its similarity to the query, if there was one."""

    __slots__ = ("score",)

    def __init__(
        self,
        namespace: tuple[str, ...],
        key: str,
        value: dict[str, Any],
        created_at: datetime,
        updated_at: datetime,
        score: float | None = None,
    ) -> None:
        Item.__init__(
            self,
            value=value,
            key=key,
            namespace=namespace,
            created_at=created_at,
            updated_at=updated_at,
        )
        self.score = score

    def dict(self) -> builtins.dict[str, Any]:
        """Return the fields of `Item.dict`, and the score."""
        return {**super().dict(), "score": self.score}


ItemT = TypeVar("ItemT", bound=Item)


def make(
    kind: type[ItemT],
    namespace: tuple[str, ...],
    key: str,
    value: dict[str, Any],
    created_at: datetime,
    updated_at: datetime,
) -> ItemT:
    """Build an item from parts that need no conversion, in a third of the constructor's time."""
    item = kind.__new__(kind)
    item.namespace, item.key, item.value = namespace, key, value
    item.created_at, item.updated_at = created_at, updated_at
    return item
