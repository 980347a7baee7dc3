"""The store protocol: what every store offers, and the parts to build one from."""

from surestep._storage.protocols.items import Item, SearchItem
from surestep._storage.protocols.operations import (
    GetOp,
    InvalidNamespaceError,
    ListNamespacesOp,
    LiteralLabel,
    MatchCondition,
    NamespaceMatchType,
    NamespacePath,
    Op,
    PutOp,
    Result,
    SearchOp,
    validate_op_namespace,
)
from surestep._storage.protocols.paths import get_text_at_path, tokenize_path
from surestep._storage.protocols.store import NOT_PROVIDED, BaseStore, NotProvided, TTLConfig
from surestep.store.base.embed import (
    AEmbeddingsFunc,
    Embeddings,
    EmbeddingsFunc,
    IndexConfig,
    ensure_embeddings,
)

__all__ = [
    "NOT_PROVIDED",
    "AEmbeddingsFunc",
    "BaseStore",
    "Embeddings",
    "EmbeddingsFunc",
    "GetOp",
    "IndexConfig",
    "InvalidNamespaceError",
    "Item",
    "ListNamespacesOp",
    "LiteralLabel",
    "MatchCondition",
    "NamespaceMatchType",
    "NamespacePath",
    "NotProvided",
    "Op",
    "PutOp",
    "Result",
    "SearchItem",
    "SearchOp",
    "TTLConfig",
    "ensure_embeddings",
    "get_text_at_path",
    "tokenize_path",
    "validate_op_namespace",
]
