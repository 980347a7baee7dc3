"""All that a caller can see of a thread, in a form that is equal for equal behaviour.

Ids and times are random, so they are blanked. Tasks that run in parallel end in any order, so
their chunks and questions are sorted. The rest of this module sets aside listed differences.
"""

import dataclasses
import re

from tests.support.building import plain

_MODES = ["values", "updates", "custom", "tasks", "checkpoints", "debug"]
_IN_ORDER = ("/values", "/checkpoints")
_RANDOM = re.compile(r"[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}|\d{4}-\d\d-\d\dT[\d:.+]+")


class Observer:
    def __init__(self, thread):
        self.thread = thread
        self.answered = set()
        """LangGraph goes on listing some questions that have had their answer."""
        self.failed = False
        """It also keeps a task's error once the task has gone on, so only new ones count."""

    def run(self, input, at=None):
        chunks = []
        options = {"into": chunks, "stream_mode": _MODES, "subgraphs": True}
        seen = self._watch(lambda: self.thread.stream(input, at, **options))
        return seen | {"stream": self._by_mode(chunks)}

    def update(self, values, as_node, at=None):
        return self._watch(lambda: self.thread.update(values, as_node, at))

    def past(self, number):
        history = self.thread.history()
        return history[number % len(history)].config

    def _watch(self, function):
        thread, error = self.thread, None
        thread.log.started.clear()
        try:
            function()
        except Exception as raised:
            error = type(raised).__name__
        self.failed = error is not None
        state = thread.graph.get_state(thread.config, subgraphs=True)
        return {"error": error, "ran": sorted(thread.log.started), "state": self.normal(state)}

    def normal(self, value):
        if isinstance(value, str):
            return _RANDOM.sub("*", value)
        if isinstance(value, BaseException):
            return repr(value)
        if hasattr(value, "content"):
            return plain(value)
        if hasattr(value, "_asdict"):
            return self.normal(value._asdict())
        if dataclasses.is_dataclass(value):
            fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
            return self.normal({"class": type(value).__name__, **fields})
        if isinstance(value, dict):
            keys = sorted((key for key in value if not key.startswith("__pregel")), key=self.normal)
            return {self.normal(key): self._field(key, value[key]) for key in keys}
        if isinstance(value, list | tuple):
            return type(value)(map(self.normal, value))
        return value

    def _field(self, key, value):
        if key in ("interrupts", "__interrupt__"):
            ids = [item["id"] if isinstance(item, dict) else item.id for item in value]
            still_open = [item for id, item in zip(ids, value) if id not in self.answered]
            return type(value)(sorted(map(self.normal, still_open), key=repr))
        if key == "error" and not self.failed:
            return None
        return self.normal(_own(value) or None if key == "result" else value)

    def _due(self, task):
        fields = {key: task.get(key, ()) for key in ("name", "result", "interrupts", "state")}
        return self.normal(fields)

    def _by_mode(self, chunks):
        details = [data.get("payload", data) for _, mode, data in chunks if mode in _MODES[3:]]
        ended = {detail["id"] for detail in details if "result" in detail}
        groups = {}
        for ns, mode, data in chunks:
            detail = data.get("payload", data) if mode in _MODES[3:] else {}
            if "triggers" in detail and detail["id"] not in ended:
                continue  # LangGraph announces finished tasks again
            if "next" in detail:  # its order changes when a run is resumed
                detail["next"].sort()
                detail["tasks"] = sorted(map(self._due, detail["tasks"]), key=repr)
            if mode == "updates":
                data = {name: _own(update) or () for name, update in data.items()}
                if self.failed and not any(data.values()):
                    continue  # it shows an update for a node that fails after an answer
            if mode == "values" and "__interrupt__" in data:
                mode = "pauses"
            group = groups.setdefault(f"{'|'.join(self.normal(ns))}/{mode}", [])
            if (chunk := self.normal(data)) not in group or mode != "values":
                group.append(chunk)  # a step that only hands back shows the same values again
        return {
            name: group if name in _IN_ORDER else sorted(group, key=repr)
            for name, group in groups.items()
        }


def _own(update):
    """Leave out "laps", the one reducer key that LangGraph's subgraphs hand back here."""
    if not isinstance(update, dict):
        return update
    return {key: value for key, value in update.items() if key != "laps"}


def differences(ours, theirs, path=""):
    """Yield where two normal values differ, and how."""
    if ours == theirs:
        return
    alike = type(ours) is type(theirs)
    if alike and isinstance(ours, dict):
        for key in ours | theirs:
            pair = ours.get(key, "<absent>"), theirs.get(key, "<absent>")
            yield from differences(*pair, f"{path}.{key}")
    elif alike and isinstance(ours, list | tuple) and len(ours) == len(theirs):
        for index, pair in enumerate(zip(ours, theirs)):
            yield from differences(*pair, f"{path}[{index}]")
    else:
        if alike and isinstance(ours, list | tuple):
            ours, theirs = _beyond(ours, theirs), _beyond(theirs, ours)
        yield f"{path}: only surestep has {ours!r}, and only LangGraph has {theirs!r}"


def _beyond(items, others):
    return [item for item in items if items.count(item) > others.count(item)]
