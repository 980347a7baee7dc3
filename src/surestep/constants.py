"""Names with a fixed meaning in graphs, configs and streams."""

from typing import Final

from surestep._compat_names import add_compat_names

START: Final = "__start__"
"""The node that receives a run's input."""
END: Final = "__end__"
"""The target that ends a path."""

TAG_NOSTREAM: Final = "nostream"
"""Keeps a model's tokens out of the ``messages`` stream."""
TAG_HIDDEN: Final = "langsmith:hidden"
"""Keeps a run out of traces."""

PREVIOUS: Final = "__previous__"
CONF: Final = "configurable"
TASKS: Final = "__pregel_tasks"
CONFIG_KEY_CHECKPOINTER: Final = "__pregel_checkpointer"

__all__ = ["CONF", "CONFIG_KEY_CHECKPOINTER", "END", "START", "TAG_HIDDEN", "TAG_NOSTREAM", "TASKS"]

add_compat_names(__name__)
