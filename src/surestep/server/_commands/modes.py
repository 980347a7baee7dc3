"""The stream modes from which the protocol's events are made."""

from surestep._runs.records import Json

MODES = ["values", "updates", "messages-tuple", "tools", "lifecycle", "custom"]
_MARKER = "__event_streaming_v2"


def with_protocol_modes(options: Json) -> Json:
    """A backend marks a run that it starts over REST, if this protocol's clients will watch it."""
    if not options["config"]["configurable"].get(_MARKER):
        return options
    modes = list(dict.fromkeys([*options["stream_mode"], *MODES]))
    return options | {"stream_mode": modes, "subgraphs": True}
