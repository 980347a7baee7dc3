"""The operations that a store's ``batch`` carries out, and the rules for namespaces."""

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

from surestep._storage.protocols.items import Item, SearchItem

NamespacePath = tuple[str, ...]
"""Labels to match, where ``"*"`` stands for any one label unless it is a `LiteralLabel`."""

NamespaceMatchType = Literal["prefix", "suffix"]


class LiteralLabel(str):
    """A label that ``list_namespaces`` matches as it is spelled, even if that is ``"*"``.

    Use it for a label that someone else chose, such as a user's id.
    """

    __slots__ = ()


def is_wildcard(label: str) -> bool:
    return label == "*" and not isinstance(label, LiteralLabel)


class GetOp(NamedTuple):
    """Read one item."""

    namespace: tuple[str, ...]
    key: str
    refresh_ttl: bool = True


class SearchOp(NamedTuple):
    """Find the items under a namespace that pass a filter, ranked by a query if one is given."""

    namespace_prefix: tuple[str, ...]
    filter: dict[str, Any] | None = None
    limit: int = 10
    offset: int = 0
    query: str | None = None
    refresh_ttl: bool = True


class MatchCondition(NamedTuple):
    """How a namespace must begin or end."""

    match_type: NamespaceMatchType
    path: NamespacePath


class ListNamespacesOp(NamedTuple):
    """List the namespaces that meet every condition, cut to ``max_depth`` labels."""

    match_conditions: tuple[MatchCondition, ...] | None = None
    max_depth: int | None = None
    limit: int = 100
    offset: int = 0


class PutOp(NamedTuple):
    """Write one item, or delete it if ``value`` is ``None``."""

    namespace: tuple[str, ...]
    key: str
    value: Mapping[str, Any] | None
    index: Literal[False] | list[str] | None = None  # type: ignore[assignment]
    ttl: float | None = None


Op = GetOp | SearchOp | PutOp | ListNamespacesOp
Result = Item | list[Item] | list[SearchItem] | list[tuple[str, ...]] | None


class InvalidNamespaceError(ValueError):
    """A namespace is not a tuple of non-empty strings without periods."""


def checked(namespace: tuple[str, ...]) -> tuple[str, ...]:
    """Return the namespace as a tuple, or raise if a label is invalid."""
    if type(namespace) is not tuple:
        if not isinstance(namespace, tuple | list):
            raise InvalidNamespaceError(
                f"A namespace is a tuple of labels: write ({namespace!r},), not {namespace!r}."
            )
        namespace = tuple(namespace)
    for label in namespace:
        if not isinstance(label, str):
            rule = f"must be strings, and this one is of type {type(label).__name__}"
        elif not label:
            rule = "cannot be empty strings"
        elif "." in label:
            rule = "cannot contain periods"
        else:
            continue
        raise InvalidNamespaceError(
            f"Invalid namespace label {label!r} in {namespace!r}. Namespace labels {rule}."
        )
    return namespace


def validate_op_namespace(op: Op) -> None:
    """Raise `InvalidNamespaceError` if the operation names an invalid label."""
    if isinstance(op, ListNamespacesOp):
        for condition in op.match_conditions or ():
            checked(condition.path)
    else:
        checked(op[0])
