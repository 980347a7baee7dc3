"""The reserved names among a checkpoint's values and pending writes."""

from surestep._keys import ERROR, INTERRUPT, RESUME, SCHEDULED
from surestep.constants import TASKS

__all__ = ["ERROR", "INTERRUPT", "RESUME", "SCHEDULED", "TASKS"]
