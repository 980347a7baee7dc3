"""The functional API: a workflow as a function, whose finished tasks are not repeated."""

from surestep._compat_names import add_compat_names
from surestep.func._entrypoint import entrypoint
from surestep.func._task import task

__all__ = ["entrypoint", "task"]


add_compat_names(__name__)
