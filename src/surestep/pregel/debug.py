"""Re-exports the payload types of `surestep.types`."""

from surestep._compat_names import add_compat_names

add_compat_names(__name__)
