"""What every compiled graph and entrypoint is."""

from surestep._absent import explain_absent_names
from surestep.pregel._graph import Pregel

__all__ = ["Pregel"]

explain_absent_names(__name__)
