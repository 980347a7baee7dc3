"""A node as callers see it, in ``graph.nodes``."""

from __future__ import annotations

from typing import Any

from surestep._core.action import Action
from surestep._core.topology import Node
from surestep._langchain.bases import Runnable, RunnableConfig
from surestep._langchain.runnables import RunnableCallable


def runnable_of(action: Action) -> Runnable[Any, Any]:
    if isinstance(action.source, Runnable):
        return action.source
    return RunnableCallable(action.func, action.afunc, name=action.name)


class PregelNode(Node):
    """A node that can be called alone, as in a unit test, without edges, policies or a thread."""

    __slots__ = ()

    @property
    def bound(self) -> Runnable[Any, Any]:
        """The function or Runnable that was added, as a Runnable."""
        return runnable_of(self.action)

    def invoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        """Return what the node returns for ``input``."""
        return self.bound.invoke(input, config, **kwargs)

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        """Like `invoke`."""
        return await self.bound.ainvoke(input, config, **kwargs)
