"""`BaseStore`: convenience methods over `batch` and `abatch`, which a store must implement."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Iterable, Mapping
from typing import Any, Literal, TypedDict

from surestep._storage.protocols.items import Item, SearchItem
from surestep._storage.protocols.operations import (
    GetOp,
    InvalidNamespaceError,
    ListNamespacesOp,
    LiteralLabel,
    MatchCondition,
    NamespacePath,
    Op,
    PutOp,
    Result,
    SearchOp,
    checked,
)

_new = tuple.__new__  # Builds a named tuple in half of its constructor's time.


class NotProvided:
    """The type of a default that must be told apart from ``None``."""

    def __bool__(self) -> Literal[False]:
        return False

    def __repr__(self) -> str:
        return "NOT_GIVEN"


NOT_PROVIDED = NotProvided()


class TTLConfig(TypedDict, total=False):
    """When a store's items expire. All times are in minutes."""

    default_ttl: float | None
    """The life of an item that is put without a ``ttl``. By default it has no end."""
    refresh_on_read: bool
    """Whether getting or finding an item starts its life again. By default it does."""
    omit_expired: bool
    """Whether reads skip expired items that await a sweep. In built-in stores they do."""
    sweep_interval_minutes: float | None
    """How often the sweeper deletes expired items. By default, every five minutes."""


class BaseStore(ABC):
    """Dicts filed by namespace and key, shared by all threads.

    A subclass writes `batch` and `abatch`; every other method goes through them.
    """

    __slots__ = ("__weakref__",)

    supports_ttl: bool = False
    ttl_config: TTLConfig | None = None

    @abstractmethod
    def batch(self, ops: Iterable[Op]) -> list[Result]:
        """Carry out operations, and give their results in the same order."""

    @abstractmethod
    async def abatch(self, ops: Iterable[Op]) -> list[Result]:
        """The async form of `batch`."""

    def get(
        self, namespace: tuple[str, ...], key: str, *, refresh_ttl: bool | None = None
    ) -> Item | None:
        """Return the item, or ``None`` if there is none."""
        op = self._get_op(namespace, key, refresh_ttl)
        return self.batch([op])[0]  # type: ignore[return-value]

    def search(
        self,
        namespace_prefix: tuple[str, ...],
        /,
        *,
        query: str | None = None,
        filter: dict[str, Any] | None = None,
        limit: int = 10,
        offset: int = 0,
        refresh_ttl: bool | None = None,
    ) -> list[SearchItem]:
        """Return a page of the items in a namespace and those below it.

        ``filter`` maps fields to the values they must have, or to comparisons such as
        ``{"$gte": 3}``. In a store with an index, ``query`` puts the most similar items first.
        """
        op = self._search_op(namespace_prefix, filter, limit, offset, query, refresh_ttl)
        return self.batch([op])[0]  # type: ignore[return-value]

    def put(
        self,
        namespace: tuple[str, ...],
        key: str,
        value: Mapping[str, Any],
        index: Literal[False] | list[str] | None = None,
        *,
        ttl: float | NotProvided | None = NOT_PROVIDED,
    ) -> None:
        """Add or replace an item.

        ``index`` lists the field paths to embed in place of the store's own; ``False`` embeds
        nothing. ``ttl`` is the item's life in minutes; with ``None`` it never expires.
        """
        self.batch([self._put_op(namespace, key, value, index, ttl)])

    def delete(self, namespace: tuple[str, ...], key: str) -> None:
        """Remove the item, if there is one."""
        self.batch([PutOp(checked(namespace), str(key), None)])

    def list_namespaces(
        self,
        *,
        prefix: NamespacePath | None = None,
        suffix: NamespacePath | None = None,
        max_depth: int | None = None,
        limit: int = 100,
        offset: int = 0,
    ) -> list[tuple[str, ...]]:
        """Return a page of the namespaces that hold items, each cut to ``max_depth`` labels.

        In ``prefix`` and ``suffix``, ``"*"`` stands for any one label. Wrap a label of
        ``prefix`` in `LiteralLabel` to match only that very text.
        """
        op = _list_op(prefix, suffix, max_depth, limit, offset)
        return _confined(self.batch([op])[0], prefix)

    async def aget(
        self, namespace: tuple[str, ...], key: str, *, refresh_ttl: bool | None = None
    ) -> Item | None:
        """The async form of `get`."""
        op = self._get_op(namespace, key, refresh_ttl)
        return (await self._submit(op))[0]  # type: ignore[return-value]

    async def asearch(
        self,
        namespace_prefix: tuple[str, ...],
        /,
        *,
        query: str | None = None,
        filter: dict[str, Any] | None = None,
        limit: int = 10,
        offset: int = 0,
        refresh_ttl: bool | None = None,
    ) -> list[SearchItem]:
        """The async form of `search`."""
        op = self._search_op(namespace_prefix, filter, limit, offset, query, refresh_ttl)
        return (await self._submit(op))[0]  # type: ignore[return-value]

    async def aput(
        self,
        namespace: tuple[str, ...],
        key: str,
        value: Mapping[str, Any],
        index: Literal[False] | list[str] | None = None,
        *,
        ttl: float | NotProvided | None = NOT_PROVIDED,
    ) -> None:
        """The async form of `put`."""
        await self._submit(self._put_op(namespace, key, value, index, ttl))

    async def adelete(self, namespace: tuple[str, ...], key: str) -> None:
        """The async form of `delete`."""
        await self._submit(PutOp(checked(namespace), str(key), None))

    async def alist_namespaces(
        self,
        *,
        prefix: NamespacePath | None = None,
        suffix: NamespacePath | None = None,
        max_depth: int | None = None,
        limit: int = 100,
        offset: int = 0,
    ) -> list[tuple[str, ...]]:
        """The async form of `list_namespaces`."""
        op = _list_op(prefix, suffix, max_depth, limit, offset)
        return _confined((await self._submit(op))[0], prefix)

    def _submit(self, op: Op) -> Awaitable[list[Result]]:
        """Pass an async method's operation to `abatch`. A subclass may gather calls here."""
        return self.abatch([op])

    def _refreshes(self, refresh_ttl: bool | None) -> bool:
        if refresh_ttl is not None:
            return refresh_ttl
        return not self.ttl_config or self.ttl_config.get("refresh_on_read", True)

    def _get_op(self, namespace: tuple[str, ...], key: str, refresh_ttl: bool | None) -> GetOp:
        return _new(GetOp, (checked(namespace), str(key), self._refreshes(refresh_ttl)))

    def _search_op(
        self,
        prefix: tuple[str, ...],
        filter: dict[str, Any] | None,
        limit: int,
        offset: int,
        query: str | None,
        refresh_ttl: bool | None,
    ) -> SearchOp:
        return SearchOp(checked(prefix), filter, limit, offset, query, self._refreshes(refresh_ttl))

    def _put_op(
        self,
        namespace: tuple[str, ...],
        key: str,
        value: Mapping[str, Any],
        index: Literal[False] | list[str] | None,
        ttl: float | NotProvided | None,
    ) -> PutOp:
        namespace = checked(namespace)
        if not namespace:
            raise InvalidNamespaceError("Namespace cannot be empty: give it at least one label.")
        if namespace[0] == "langgraph":
            raise InvalidNamespaceError(
                f'The first label of a namespace cannot be "langgraph", as it is in {namespace!r}.'
            )
        if isinstance(ttl, NotProvided):
            ttl = self.ttl_config.get("default_ttl") if self.ttl_config else None
        elif ttl is not None and not self.supports_ttl:
            raise NotImplementedError(
                f"TTL is not supported by {type(self).__name__}: put {key!r} without a ttl."
            )
        return _new(PutOp, (namespace, str(key), value, index, ttl))


def _list_op(
    prefix: NamespacePath | None,
    suffix: NamespacePath | None,
    max_depth: int | None,
    limit: int,
    offset: int,
) -> ListNamespacesOp:
    conditions = []
    if prefix:
        conditions.append(MatchCondition("prefix", checked(prefix)))
    if suffix:
        conditions.append(MatchCondition("suffix", checked(suffix)))
    return ListNamespacesOp(tuple(conditions), max_depth, limit, offset)


def _confined(namespaces: Any, prefix: NamespacePath | None) -> list[tuple[str, ...]]:
    """Enforce literal labels, which a store from another package may have taken for wildcards."""
    found: list[tuple[str, ...]] = namespaces
    for place, label in enumerate(prefix or ()):
        if isinstance(label, LiteralLabel):
            found = [name for name in found if len(name) <= place or name[place] == label]
    return found
