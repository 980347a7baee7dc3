"""`Pregel`, the class of every compiled graph and entrypoint."""

from surestep._compat_names import add_compat_names
from surestep.pregel._graph import Pregel

__all__ = ["Pregel"]

add_compat_names(__name__)
