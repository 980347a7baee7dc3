"""Records the real engine under the faults of scenarios.py, and reads its traces as cases.

The nodes here write a new value and choose new targets each time that they run. The model is told
what each node returned. It must then hold what the saver was given, and what later nodes read.
"""

from collections import defaultdict
from itertools import count
from unittest.mock import patch

from spec import scenarios
from spec.graphs import _slowly, digest, name_of
from spec.proof.cases import Case, arrivals
from spec.proof.graphs import compile_graph, state_class
from spec.recording import NO_COMMAND, current_call
from surestep.types import Command, Send, interrupt

_KEYS = {"log": ("add", [])}


def record(number, seed):
    with patch.object(scenarios, "World", _VaryingWorld):
        return [*map(_to_case, scenarios.record(number, seed))]


class _VaryingWorld(scenarios.World):
    def __init__(self, graph, seed):
        super().__init__(graph, seed)
        self._values = count(1000)
        schema = state_class({"log": (self._random.choice(["add", "extend"]), [])})
        compiled = compile_graph(self._graph, schema, self._node, self._router)
        self._processes = [compiled.copy({"checkpointer": p.checkpointer}) for p in self._processes]

    def _tell(self, action, config, *details):
        """A sync node may outlive its call, and what it does after that call is ignored."""
        call = current_call.get()
        with self._tape.lock:
            if self._tape.holder is call:
                call.note(action, self._path_of(config), *details)

    def _path_of(self, config):
        return self.path(config["metadata"]["langgraph_checkpoint_ns"])

    def _targets(self, jump, config):
        if config["metadata"]["langgraph_step"] > jump.until or not self.one_in(jump.odds):
            return []
        name = name_of(jump.target)
        return [Send(name, {"log": [next(self._values)]}) for _ in range(jump.sends)] or [name]

    def _router(self, jump, index):
        def route(state, config, heard):
            targets = self._targets(jump, config)
            self._tell("Route", config, targets)
            return targets

        return _slowly(route, f"router{index}", self)

    def _node(self, graph, number):
        node = graph.nodes[number - 1]
        jumps = [jump for jump in graph.jumps if jump.source == number and not jump.routed]

        def ask(config):
            heard = []
            for asked in range(node.asks):
                self.maybe_raise()
                heard.append(interrupt([self._path_of(config), asked + 1]))
                self._tell("Hear", config, heard.copy())
            return heard

        def act(state, config, heard):
            self.maybe_raise()
            update = [("log", [next(self._values)])] if node.writes else []
            goto = [target for jump in jumps for target in self._targets(jump, config)]
            self._tell("Reply", config, state["log"].copy(), update, goto)
            return Command(update=dict(update), goto=goto)

        return _slowly(act, name_of(number), self, ask)


def _to_case(trace):
    case, calls = Case(trace.name, trace.setting, _KEYS), {}
    for action, client, *details in trace.events:
        if action in ("Begin", "Resume"):
            calls[client] = _Call(case, client)
        if read := getattr(calls.get(client), f"on_{action.lower()}", None):
            read(*details)
    return case


class _Call:
    """Adds the events of one call to a case. An action with no method here has no event."""

    def __init__(self, case, client):
        self._case, self._client = case, client
        self._offered, self._command = (), NO_COMMAND
        self._starts, self._writes, self._targets = {}, defaultdict(list), defaultdict(list)
        self._add("load")

    def _add(self, action, /, **fields):
        return self._case.add(self._client, action, **fields)

    def on_begin(self, value):
        self._input = [("log", [value])]

    def on_resume(self, offered, command):
        self._offered, self._command = offered, command

    def _give_answers(self):
        """The model gets every answer that was offered, whichever of them the engine stored."""
        for question, value in sorted(self._offered):
            self._add("answer", question=_question(question), value=[value])
        self._offered = ()

    def on_start(self, ns, task):
        if not self._is_passive(ns, task):
            self._start(ns, task)

    def _start(self, ns, task):
        self._give_answers()
        self._starts[*ns, task] = self._add("start", **_place(ns, task))

    def _is_passive(self, ns, task):
        """START with no router runs none of the user's code, so need not wait for a save."""
        graph = self._case.graph
        for _, node, _ in ns:
            [graph] = graph.nodes[node - 1].inner
        return task[1] == 0 and all(jump.source != 0 for jump in graph.jumps)

    def on_hear(self, path, heard):
        self._add("hear", path=_path(path)).expect([[value] for value in heard], list)

    def on_reply(self, path, log, writes, targets):
        self._starts[path].expect(log, _log)
        self._writes[path], self._targets[path] = writes, [*targets]

    def on_route(self, path, targets):
        self._targets[path] += targets

    def on_finish(self, ns, task):
        if not self._is_passive(ns, task):
            self._finish(ns, task)

    def _finish(self, ns, task):
        reply = self._case.reply(self._writes[*ns, task], self._targets[*ns, task])
        self._add("finish", **_place(ns, task), reply=reply)

    def on_fail(self, ns, task):
        self._add("fail", path=_path((*ns, task)))

    def on_save(self, ns, entry):
        match entry:
            case ("checkpoint", _, _, _, _, nodes, *_):
                self._checkpoint(ns, is_input=0 in nodes).expect(entry, _checkpoint_of(ns))
            case ("outcome", task, *stored):
                if self._is_passive(ns, task):
                    self._start(ns, task)
                    self._finish(ns, task)
                self._add("save", path=_path((*ns, task))).expect(stored, _outcome)
            case ("pause", _, questions):
                for question in sorted(questions):
                    self._add("ask", question=_question(question))
            case ("answers", stored):
                # Which question an answer with no id is for, only the engine may know.
                self._offered = self._offered or stored
                self._give_answers()
            case ("command", _):
                log, goto = self._command
                self._add(
                    "command", command=self._case.reply([("log", log)], [*map(name_of, goto)])
                )

    def _checkpoint(self, ns, *, is_input):
        if not is_input:
            return self._add("commit", ns=_path(ns))
        if ns:
            return self._add("enter", **_place(ns[:-1], ns[-1]))
        return self._add("input", writes=self._case.writes(self._input))

    def on_report(self, path):
        self._add("report", **_place(path[:-1], path[-1]))

    def on_release(self):
        self._give_answers()
        self._add("crash")

    def on_crash(self):
        self._add("crash")


# From the forms of recording.py to those of the model.


def _path(tasks):
    return [
        {"step": step + 1, "node": node, "send": send - 1 if send else None}
        for step, node, send in reversed(tasks)
    ]


def _place(ns, task):
    return {"task": _path([task])[0], "ns": _path(ns)}


def _question(question):
    path, number = question
    return {"path": _path(path), "number": number - 1}


# From the forms of the model to those of recording.py.


def _log(writes):
    return [number for write in writes for number in write["value"]]


def _sends(sends):
    return [(send["node"], digest(_log(send["input"]))) for send in sends]


def _outcome(outcome):
    return [digest(_log(outcome["writes"])), set(outcome["goto"]), _sends(outcome["sends"])]


def _checkpoint_of(ns):
    def convert(state):
        frontier, wrote = state["frontier"], state["wrote"] if ns else []
        logs = [digest(_log(writes)) for writes in (state["values"], state["input"], wrote)]
        due = set(frontier["nodes"]), _sends(frontier["sends"])
        waiting = arrivals(frontier), set(frontier["deferred"])
        return "checkpoint", state["step"] - 2, *logs, *due, *waiting

    return convert
