"""What is stored about a run that failed, beyond the errors in its tasks' records.

The failure is one write at the checkpoint where the run stopped, under a task id that no task has.
The engine never acts on the failure, which is there for the inspector and the commands that show
threads.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from traceback import StackSummary, TracebackException
from typing import Any, NamedTuple

import surestep
from surestep._core.records import Progress
from surestep._engine.saving.journal import Journal
from surestep._keys import ERROR
from surestep._storage.serializer.exceptions import describe_error, without_surrogates

FAILED_RUN = "00000000-0000-0000-0000-ffffffffffff"

_LONGEST_TRACEBACK = 20_000
_OWN_FILES = surestep.__file__.removesuffix("__init__.py")


class Failure(NamedTuple):
    error: str | None = None
    """The run's error, if no task's record has it: a reducer's, a conflict, or a limit."""
    tracebacks: Mapping[str, str] = {}
    """The tracebacks by task id. The traceback of the run's own error is under `FAILED_RUN`."""


def load_failure(progress: Progress) -> Failure:
    record = progress.records.get(FAILED_RUN)
    stored: Any = record and record.error
    return Failure(stored["error"], stored["tracebacks"]) if type(stored) is dict else Failure()


def record_failure(
    journal: Journal,
    checkpoint_id: str,
    error: Exception | None,
    of_tasks: Iterable[tuple[str, BaseException]],
) -> None:
    """Queue the run's own ``error``, if it has one, and the traceback of each failed task."""
    raised = [*of_tasks, *([(FAILED_RUN, error)] if error else [])]
    tracebacks = {id: text for id, one in raised if (text := _traceback_of(one))}
    failure = Failure(describe_error(error) if error else None, tracebacks)
    journal.add_writes(FAILED_RUN, [(ERROR, failure._asdict())], at=checkpoint_id)


def forget_failure(journal: Journal, progress: Progress) -> None:
    """Queue the removal of a run's own error, since another run has taken up its step."""
    if load_failure(progress).error:
        journal.add_writes(FAILED_RUN, [(ERROR, None)])


def _traceback_of(error: BaseException) -> str:
    """Format a traceback without surestep's own frames. Return "" if no other frame is left."""
    described = TracebackException.from_exception(error, lookup_lines=False)
    has_frames, waiting = False, [described]
    while waiting:
        one = waiting.pop()
        frames = [frame for frame in one.stack if not frame.filename.startswith(_OWN_FILES)]
        one.stack, has_frames = StackSummary.from_list(frames), has_frames or bool(frames)
        waiting += filter(None, [one.__cause__, one.__context__, *(one.exceptions or ())])
    text = "".join(described.format()) if has_frames else ""
    if len(text) > _LONGEST_TRACEBACK:
        text = f"{text[: _LONGEST_TRACEBACK // 2]}\n...\n{text[-_LONGEST_TRACEBACK // 2 :]}"
    return without_surrogates(text)
