"""Re-exports `Pregel`."""

from surestep._compat_names import add_compat_names

add_compat_names(__name__)
