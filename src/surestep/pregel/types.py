"""The deprecated home of `surestep.types`."""

from warnings import warn

from surestep._compat_names import add_compat_names
from surestep.warnings import LangGraphDeprecatedSinceV10

warn("Import from types instead of pregel.types.", LangGraphDeprecatedSinceV10, stacklevel=2)
add_compat_names(__name__)
