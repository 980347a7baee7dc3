"""Left out. Its names can be imported, and say what to use when they are called."""

from surestep._compat_names import add_compat_names

add_compat_names(__name__)
