"""The old home of `get_config`, `get_store`, `ensure_config` and `patch_configurable`."""

from surestep._compat_names import add_compat_names

add_compat_names(__name__)
