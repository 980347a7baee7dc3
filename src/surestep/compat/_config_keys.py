"""LangGraph's ``CONFIG_KEY_*`` constants, which name entries of a config's ``configurable``."""

from warnings import warn

_PUBLIC = "checkpoint_id checkpoint_map checkpoint_ns thread_id"
_GIVEN_BY_CALLERS = "cache durability runner_submit runtime"
_GIVEN_TO_NODES = "read read_state send task_id"
_UNUSED = {
    "call": "Call a function that has @task.",
    "node_error": "Give the error handler a parameter `error`.",
    "node_finished": "Use stream_mode='tasks'.",
    "replay_state": "Read the thread with get_state_history.",
    "resume_map": "Call interrupt(), which returns the answer.",
    "resuming": "Put a GraphCallbackHandler with on_resume in the config's callbacks.",
    "scratchpad": "Use interrupt() for answers, and RemainingSteps for the steps that are left.",
    "stream": "Use stream(subgraphs=True), and get_stream_writer() in nodes.",
    "stream_messages_v2": "Use stream_mode='messages'.",
    "strict_resume": "Compare the answer's id with get_state(config).interrupts.",
    "timed_attempt_observer": "Use stream_mode='tasks'.",
}


class UnusedKey(str):
    """A key that surestep neither reads from a config nor puts in one.

    Importing such a key is harmless, but a program that relies on it would go wrong in silence.
    Each use as a dict's key asks for the hash, so that is where the warning comes from.
    """

    def __hash__(self) -> int:
        name = self.removeprefix("__pregel_")
        warn(f"surestep neither reads nor sets CONFIG_KEY_{name.upper()}. {_UNUSED[name]}", None, 2)
        return super().__hash__()


_VALUES = {
    **{name: name for name in _PUBLIC.split()},
    **{name: f"__pregel_{name}" for name in f"{_GIVEN_BY_CALLERS} {_GIVEN_TO_NODES}".split()},
    **{name: UnusedKey(f"__pregel_{name}") for name in _UNUSED},
}
CONFIG_KEYS = {f"CONFIG_KEY_{name.upper()}": value for name, value in _VALUES.items()}
