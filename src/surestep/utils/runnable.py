"""The old home of `RunnableCallable`, which is in `surestep.nodes`."""

from surestep._compat_names import add_compat_names

add_compat_names(__name__)
