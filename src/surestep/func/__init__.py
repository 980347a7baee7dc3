"""The functional API: a workflow as a function, whose finished tasks are not repeated."""

from surestep.func._entrypoint import entrypoint
from surestep.func._task import task

__all__ = ["entrypoint", "task"]
