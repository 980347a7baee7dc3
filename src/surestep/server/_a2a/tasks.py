"""A task is a run with new input, and the runs after it that answer its questions.

Nothing else is stored of a task, so a question that is answered through any other route counts.
"""

from __future__ import annotations

from datetime import datetime
from uuid import UUID

import attrs
from a2a.types import Artifact, Message, Part, Role, TaskState, TaskStatus
from a2a.types import Task as TaskView
from a2a.utils.errors import TaskNotFoundError

from surestep._core.records import addressed_to
from surestep._runs.queue import this
from surestep._runs.records import ACTIVE, Json, Run
from surestep._runs.tables import Where
from surestep.errors import UnknownInterruptError
from surestep.server import _adapting, _thread_ids
from surestep.server._a2a import parts
from surestep.server._errors import Refusal
from surestep.server._http import Call

RESPONSE = "response"
"""The id of the artifact that holds the agent's reply."""
_PAGE = 20


def id_of(first: Run) -> str:
    return f"{first.thread_id}:{first.run_id}"


@attrs.frozen
class Task:
    id: str
    run: Run
    """The run that decides the task's state: the first that is active, or else the last."""
    is_latest: bool
    """Whether no later task has begun on the thread."""

    @classmethod
    async def find(
        cls, call: Call, assistant_id: str, id: str, action: str = "read", value: Json | None = None
    ) -> Task:
        try:
            thread_id, _, run_id = id.rpartition(":")
            thread_id, run_id = _thread_ids.checked(thread_id), str(UUID(run_id))
            first = await call.access.run(thread_id, run_id, action, value)
        except (ValueError, Refusal) as error:
            if isinstance(error, Refusal) and error.status != 404:
                raise
            raise TaskNotFoundError from None
        if first.assistant_id != assistant_id:
            raise TaskNotFoundError
        db, run, offset = call.services.db, first, 0
        arrival, params = db.runs.selecting(this(first), columns="arrival")
        later = Where(thread_id=thread_id).also(f"arrival > ({arrival})", *params)
        while page := await db.select(
            db.runs, later, f"ORDER BY arrival LIMIT {_PAGE} OFFSET {offset}"
        ):
            for following in page:
                if run.status in ACTIVE or following.options.input is not None:
                    return cls(id_of(first), run, not following.attempt)
                if (following.error or {}).get("error") != UnknownInterruptError.__name__:
                    run = following
            offset += _PAGE
        return cls(id_of(first), run, True)

    async def view(self, call: Call) -> TaskView:
        run = self.run
        view = TaskView(id=self.id, context_id=run.thread_id)
        if run.status in ACTIVE:
            state = TaskState.TASK_STATE_WORKING if run.attempt else TaskState.TASK_STATE_SUBMITTED
            return self._with_status(view, state, [])
        if run.status == "interrupted":
            return self._with_status(view, TaskState.TASK_STATE_CANCELED, [])
        result = await _adapting.result_of(call, run, is_latest=self.is_latest)
        asked = result.state.interrupts if result else ()
        said = [parts.text_part("{error}: {message}".format_map(run.error))] if run.error else []
        # An answer that does not fit its question's schema fails its run, but not the task.
        answered = addressed_to((run.options.command or {}).get("resume"))
        if run.error and not any(question.id in answered for question in asked):
            return self._with_status(view, TaskState.TASK_STATE_FAILED, said)
        is_paused = bool(result and result.state.next)
        if is_paused and (run.cancel_action or not self.is_latest):
            return self._with_status(view, TaskState.TASK_STATE_CANCELED, [])
        output = result and result.output
        view.history.extend(parts.history(output, run.thread_id))
        if reply := parts.reply_parts(output):
            view.artifacts.append(response_of(reply))
        if not is_paused:
            return self._with_status(view, TaskState.TASK_STATE_COMPLETED, [])
        data = [parts.data_part(question) for question in asked]
        if data:
            view.artifacts.append(Artifact(artifact_id="questions", name="Interrupt", parts=data))
        said += [parts.text_part(q.value) for q in asked if isinstance(q.value, str)]
        return self._with_status(view, TaskState.TASK_STATE_INPUT_REQUIRED, [*said, *data])

    def _with_status(self, view: TaskView, state: TaskState, said: list[Part]) -> TaskView:
        ids: Json = {"task_id": view.id, "context_id": view.context_id}
        message = Message(message_id=self.run.run_id, role=Role.ROLE_AGENT, parts=said, **ids)
        time = datetime.fromisoformat(self.run.updated_at)
        view.status.CopyFrom(
            TaskStatus(state=state, message=message if said else None, timestamp=time)
        )
        return view


def response_of(reply: list[Part]) -> Artifact:
    return Artifact(artifact_id=RESPONSE, name="Assistant Response", parts=reply)
