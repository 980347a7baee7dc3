"""Turning texts into vectors, and ranking items by them.

Vectors are scaled to length 1 and packed as little-endian 32-bit floats, so that the cosine of
two is their dot product.
"""

import asyncio
import heapq
import math
import operator
import struct
from collections.abc import Iterable, Mapping, Sequence
from importlib.util import find_spec
from itertools import islice
from typing import Any

from surestep.store.base import (
    IndexConfig,
    Op,
    PutOp,
    SearchOp,
    ensure_embeddings,
    get_text_at_path,
    tokenize_path,
)
from surestep.store.base.embed import EmbeddingsLambda

_HAS_NUMPY = find_spec("numpy") is not None


class Index:
    """A store's embedding model, and the fields that it is given."""

    def __init__(self, config: IndexConfig) -> None:
        self.model = ensure_embeddings(config.get("embed"))
        self.dims = config.get("dims")
        self.paths = _steps(config.get("fields") or config.get("text_fields") or "$")

    def texts(self, op: PutOp) -> list[str]:
        """Give the texts by which an item is to be found."""
        if op.value is None or op.index is False:
            return []
        paths = self.paths if op.index in (None, True) else _steps(op.index)
        found = (text for path in paths for text in get_text_at_path(op.value, path))
        return list(dict.fromkeys(filter(None, found)))

    def embed(self, documents: list[str], queries: list[str]) -> list[Any]:
        """Give the vectors of the documents, then those of the queries."""
        vectors = list(self.model.embed_documents(documents)) if documents else []
        return vectors + [self.model.embed_query(query) for query in queries]

    async def aembed(self, documents: list[str], queries: list[str]) -> list[Any]:
        """The async form of `embed`."""
        from anyio import to_thread

        # The async methods of LangChain's models work on asyncio alone.
        if isinstance(self.model, EmbeddingsLambda) or (
            asyncio._get_running_loop() and hasattr(self.model, "aembed_documents")
        ):
            vectors = list(await self.model.aembed_documents(documents)) if documents else []
            return vectors + [await self.model.aembed_query(query) for query in queries]
        return await to_thread.run_sync(self.embed, documents, queries, abandon_on_cancel=True)


class Texts:
    """All that one batch needs embedded, each text once."""

    def __init__(self, index: Index, ops: Sequence[Op]) -> None:
        self._dims = index.dims
        self._of_puts = {n: index.texts(op) for n, op in enumerate(ops) if isinstance(op, PutOp)}
        self._of_searches = {
            n: op.query for n, op in enumerate(ops) if isinstance(op, SearchOp) and op.query
        }
        self.documents = list({text: None for texts in self._of_puts.values() for text in texts})
        self.queries = list(dict.fromkeys(self._of_searches.values()))

    def assign(self, vectors: list[Any]) -> Mapping[int, bytes]:
        """Give the packed vectors of each operation, by its place in the batch."""
        if len(vectors) != len(self.documents) + len(self.queries):
            raise ValueError(
                f"The store's embedding function gave {len(vectors)} vectors for "
                f"{len(self.documents) + len(self.queries)} texts; it must give one for each."
            )
        packed = (pack(vector) for vector in vectors)
        documents = dict(zip(self.documents, packed))
        queries = dict(zip(self.queries, packed))
        return {n: queries[query] for n, query in self._of_searches.items()} | {
            n: join([documents[text] for text in texts]) for n, texts in self._of_puts.items()
        }


def _steps(paths: Any) -> list[list[str]]:
    return [tokenize_path(path) for path in ([paths] if isinstance(paths, str) else paths)]


def pack(vector: Iterable[float]) -> bytes:
    """Give a vector's stored form: its number of dimensions, then its scaled components."""
    numbers = vector.tolist() if hasattr(vector, "tolist") else list(vector)
    length = math.hypot(*numbers)
    if not numbers or not math.isfinite(length):
        raise ValueError("The store's embedding function gave an empty, infinite or NaN vector.")
    scale = 1 / length if length else 0.0
    return struct.pack(f"<I{len(numbers)}f", len(numbers), *[x * scale for x in numbers])


def join(vectors: list[bytes]) -> bytes:
    """Give the stored form of all of an item's vectors."""
    return b"".join(vectors)


def rank(query: bytes, items: Sequence[bytes], count: int) -> list[tuple[int, float]]:
    """Give the places and scores of the best ``count`` items. An item's closest vector counts."""
    size, header = len(query), query[:4]
    for vectors in items:
        if len(vectors) % size or not vectors.startswith(header):
            raise ValueError(
                f"The query's vector has {size // 4 - 1} dimensions, but a stored one has "
                f"{int.from_bytes(vectors[:4], 'little')}. Search with the embedding model that "
                "the items were put with, or put them again."
            )
    scores = _dot_products(query, b"".join(items))
    if len(scores) != len(items):
        each = iter(scores)
        scores = [max(islice(each, len(vectors) // size)) for vectors in items]
    return [(n, scores[n]) for n in heapq.nlargest(count, range(len(items)), scores.__getitem__)]


def _dot_products(query: bytes, vectors: bytes) -> list[float]:
    if _HAS_NUMPY:
        import numpy

        rows = numpy.frombuffer(vectors, "<f4").reshape(-1, len(query) // 4)[:, 1:]
        return list(numpy.einsum("ij,j->i", rows, numpy.frombuffer(query, "<f4")[1:]).tolist())
    layout = struct.Struct(f"<4x{len(query) // 4 - 1}f")
    wanted = layout.unpack(query)
    return [sum(map(operator.mul, wanted, vector)) for vector in layout.iter_unpack(vectors)]
