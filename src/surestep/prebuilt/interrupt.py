"""The deprecated shapes of a request for approval, such as `HumanInterrupt`."""

from surestep._compat_names import add_compat_names

add_compat_names(__name__)
