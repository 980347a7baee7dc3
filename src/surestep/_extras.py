"""Optional dependencies, and what to say when one is absent."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def needs_extra(extra: str, feature: str) -> Iterator[None]:
    """Make a failed import in this block name the extra that provides it."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"{feature} needs {error.name}: install surestep with its {extra!r} extra, "
            f"surestep[{extra}].",
            name=error.name,
        ) from error
