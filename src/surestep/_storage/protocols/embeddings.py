"""Embedding functions of every kind, behind one interface."""

import asyncio
import inspect
import os
import threading
from collections.abc import Awaitable, Callable, Sequence
from contextvars import Context
from functools import cache
from typing import TYPE_CHECKING, Any, TypedDict

from anyio import to_thread

from surestep._langchain.bases import INSTALLED

if TYPE_CHECKING or INSTALLED:
    from langchain_core.embeddings import Embeddings as Embeddings
else:

    class Embeddings:
        """Stands in for langchain-core's class of this name."""


EmbeddingsFunc = Callable[[list[str]], Sequence[Sequence[float]]]
AEmbeddingsFunc = Callable[[list[str]], Awaitable[Sequence[Sequence[float]]]]


class IndexConfig(TypedDict, total=False):
    """How a store embeds its items, so that they can be found by meaning."""

    dims: int
    """The length of each vector."""
    embed: Embeddings | EmbeddingsFunc | AEmbeddingsFunc | str
    """Anything that `ensure_embeddings` accepts."""
    fields: list[str] | None
    """The field paths to embed. By default the whole value is, as JSON."""


class EmbeddingsLambda(Embeddings):
    """A sync or async function from texts to vectors, usable by sync and async callers alike."""

    def __init__(self, func: EmbeddingsFunc | AEmbeddingsFunc) -> None:
        self.func: Callable[[list[str]], Any] = func

    def embed_documents(self, texts: list[str]) -> list[list[float]]:
        """Return one vector for each text."""
        vectors = self.func(texts)
        if inspect.iscoroutine(vectors):
            # Use a fresh context, since the caller's context may say that trio is running.
            loop = _side_loop(os.getpid())
            vectors = Context().run(asyncio.run_coroutine_threadsafe, vectors, loop).result()
        return list(vectors)

    def embed_query(self, text: str) -> list[float]:
        """Return the vector of one text."""
        return self.embed_documents([text])[0]

    async def aembed_documents(self, texts: list[str]) -> list[list[float]]:
        """The async form of `embed_documents`. A sync function runs in a worker thread."""
        if inspect.iscoroutinefunction(self.func):
            vectors = self.func(texts)
        else:
            # Wrap the result in a list, since trio would reject a coroutine that a lambda returns.
            [vectors] = await to_thread.run_sync(lambda: [self.func(texts)], abandon_on_cancel=True)
        return list(await vectors if inspect.isawaitable(vectors) else vectors)

    async def aembed_query(self, text: str) -> list[float]:
        """The async form of `embed_query`."""
        return (await self.aembed_documents([text]))[0]


@cache
def _side_loop(pid: int) -> asyncio.AbstractEventLoop:
    """The loop on which a process's sync callers run async functions.

    It outlives each call, because an HTTP client keeps connections that belong to their loop.
    """
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="surestep-embed", daemon=True).start()
    return loop


def ensure_embeddings(
    embed: Embeddings | EmbeddingsFunc | AEmbeddingsFunc | str | None,
) -> Embeddings:
    """Give ``embed`` the interface of LangChain's ``Embeddings``.

    It may be such an object already, a sync or async function from texts to vectors, or a
    ``"provider:model"`` name for the ``langchain`` package to look up.
    """
    if isinstance(embed, str):
        try:
            from langchain.embeddings import init_embeddings
        except ModuleNotFoundError as error:
            raise ValueError(
                f"Finding the embedding model {embed!r} by name needs the langchain package: "
                "install it, or pass a function as 'embed'."
            ) from error
        return init_embeddings(embed)
    if hasattr(embed, "embed_documents"):
        return embed  # type: ignore[return-value]
    if not callable(embed):
        raise ValueError(
            f"embed must be provided, as a function from texts to vectors, an Embeddings object "
            f"or a model name; got {embed!r}."
        )
    return EmbeddingsLambda(embed)
