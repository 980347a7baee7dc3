"""Embedding functions of every kind, behind one interface."""

from surestep._storage.protocols.embeddings import (
    AEmbeddingsFunc,
    Embeddings,
    EmbeddingsFunc,
    EmbeddingsLambda,
    IndexConfig,
    ensure_embeddings,
)

__all__ = [
    "AEmbeddingsFunc",
    "Embeddings",
    "EmbeddingsFunc",
    "EmbeddingsLambda",
    "IndexConfig",
    "ensure_embeddings",
]
