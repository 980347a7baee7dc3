"""What every compiled graph and entrypoint is."""

from surestep.pregel._graph import Pregel

__all__ = ["Pregel"]
