"""The reserved names under which the engine keeps its own records in a saver."""

from typing import Final

# These four name pending writes that a saver replaces. A saver adds any other write only once.
ERROR: Final = "__error__"
SCHEDULED: Final = "__scheduled__"
INTERRUPT: Final = "__interrupt__"
RESUME: Final = "__resume__"

ROUTE: Final = "__route__"
"""Among a task's pending writes: where it sends the run."""
RETURN: Final = "__return__"
"""Among pending writes: the result of a call made inside a node."""
NOTE: Final = "__note__"
"""Among pending writes: the number of a concurrent call made inside a node."""

FRONTIER: Final = "__next__"
"""Among a checkpoint's values: the work that is due."""
WROTE: Final = "__wrote__"
"""Among a subgraph's values: the writes that it will hand to its parent."""
