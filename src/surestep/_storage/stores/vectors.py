"""Turning texts into vectors, and packing vectors into bytes.

A packed vector is its number of dimensions, its length, then its components: little-endian, of
32 bits each. An item's vectors lie one after another.
"""

import asyncio
import math
import struct
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from anyio import to_thread

from surestep._scheduling import current_scheduler
from surestep._storage.protocols.embeddings import EmbeddingsLambda, IndexConfig, ensure_embeddings
from surestep._storage.protocols.operations import Op, PutOp, SearchOp
from surestep._storage.protocols.paths import get_text_at_path, tokenize_path

Score = Callable[[Any, float, Any], Any]
"""Scores two vectors from their dot product and their lengths. It also works on arrays."""


def _cosine(dot: Any, a: float, b: Any) -> Any:
    return dot / (a * b + 1e-300)  # A vector of zeros scores 0.


def _inner_product(dot: Any, a: float, b: Any) -> Any:
    return dot


def _l2(dot: Any, a: float, b: Any) -> Any:
    return -(abs(a * a + b * b - 2 * dot) ** 0.5)


_SCORES: dict[str, Score] = {"cosine": _cosine, "inner_product": _inner_product, "l2": _l2}


class Index:
    """A store's embedding model, the fields that it is given, and how its vectors are scored."""

    def __init__(self, config: IndexConfig) -> None:
        self.model = ensure_embeddings(config.get("embed"))
        self._paths = _steps(config.get("fields") or config.get("text_fields") or "$")
        self.distance = str(config.get("distance_type", "cosine"))
        if self.distance not in _SCORES:
            raise ValueError(f"distance_type is {self.distance!r}, not one of {list(_SCORES)}.")
        self.score = _SCORES[self.distance]

    def texts(self, op: PutOp) -> list[str]:
        """Return the texts by which an item is to be found."""
        if op.value is None or op.index is False:
            return []
        paths = _steps(op.index) if isinstance(op.index, str | list | tuple) else self._paths
        found = (text for path in paths for text in get_text_at_path(op.value, path))
        return list(dict.fromkeys(filter(None, found)))

    def embed(self, documents: list[str], queries: list[str]) -> list[Any]:
        """Return the vectors of the documents, then those of the queries."""
        vectors = list(self.model.embed_documents(documents)) if documents else []
        return vectors + [self.model.embed_query(query) for query in queries]

    async def aembed(self, documents: list[str], queries: list[str]) -> list[Any]:
        """The async form of `embed`."""
        if not documents and not queries:
            return []
        # The async methods of LangChain's models work on asyncio alone.
        on_asyncio = current_scheduler().is_asyncio and hasattr(self.model, "aembed_documents")
        if not on_asyncio and not isinstance(self.model, EmbeddingsLambda):
            return await to_thread.run_sync(self.embed, documents, queries, abandon_on_cancel=True)
        vectors = list(await self.model.aembed_documents(documents)) if documents else []
        if on_asyncio and len(queries) > 1:  # The queries may come from different callers.
            return vectors + await asyncio.gather(*map(self.model.aembed_query, queries))
        return vectors + [await self.model.aembed_query(query) for query in queries]


class Texts:
    """The distinct texts that one batch needs embedded."""

    def __init__(self, index: Index, ops: Sequence[Op]) -> None:
        self._of_puts = {n: index.texts(op) for n, op in enumerate(ops) if isinstance(op, PutOp)}
        self._of_searches = {
            n: op.query for n, op in enumerate(ops) if isinstance(op, SearchOp) and op.query
        }
        self.documents = list({text: None for texts in self._of_puts.values() for text in texts})
        self.queries = list(dict.fromkeys(self._of_searches.values()))

    def assign(self, vectors: list[Any]) -> dict[int, bytes]:
        """Return the packed vectors of each operation, by its place in the batch."""
        if len(vectors) != len(self.documents) + len(self.queries):
            raise ValueError(
                f"The store's embedding function gave {len(vectors)} vectors for "
                f"{len(self.documents) + len(self.queries)} texts; it must give one for each."
            )
        packed = list(map(pack, vectors))
        if len(set(map(len, packed))) > 1:
            raise ValueError("The store's embedding function gave vectors of different sizes.")
        documents = dict(zip(self.documents, packed))
        queries = dict(zip(self.queries, packed[len(documents) :]))
        return {n: queries[query] for n, query in self._of_searches.items()} | {
            n: b"".join([documents[text] for text in texts]) for n, texts in self._of_puts.items()
        }


def pack(vector: Iterable[float]) -> bytes:
    numbers = vector.tolist() if hasattr(vector, "tolist") else list(vector)
    length = math.hypot(*numbers)
    if not numbers or not length < 1e18:
        raise ValueError("The store's embedding function gave an empty, infinite or NaN vector.")
    return struct.pack(f"<If{len(numbers)}f", len(numbers), length, *numbers)


def unpack(vectors: bytes) -> list[list[float]]:
    return list(map(list, struct.iter_unpack(f"<8x{dimensions(vectors)}f", vectors)))


def dimensions(vectors: bytes) -> int:
    return int.from_bytes(vectors[:4], "little")


def _steps(paths: Any) -> list[list[str]]:
    return [tokenize_path(path) for path in ([paths] if isinstance(paths, str) else paths)]
