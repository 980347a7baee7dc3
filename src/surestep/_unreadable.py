"""The place of a stored value that cannot be loaded."""

from typing import Any

import attrs

from surestep.errors import SerializationError


@attrs.frozen(eq=False)
class Unreadable:
    """Stands in a checkpoint for one value, so that the rest of its thread can still be used.

    A saver that is given it back stores what it had stored before. It never reaches a node.
    """

    error: SerializationError
    """Says which key it is, why it cannot be loaded, and the way out."""
    stored: Any = attrs.field(default=None, repr=False)
    """Whatever the saver needs in order to store it again."""
