"""A case lists what the real code did as events of the model, with what the real code then held."""

import json
import subprocess
from collections import Counter
from collections.abc import Callable
from typing import Any

import attrs

from spec.checks import Failure
from spec.graphs import Join, number_of
from spec.proof.graphs import describe
from surestep.types import Send

REFUSED = "the event cannot happen"
DISAGREE = "The model and the code disagree"


@attrs.define
class Event:
    client: int
    action: str
    fields: dict[str, Any]
    real: Any = None
    """What the real code held after the event, or `REFUSED`."""
    convert: Callable[[Any], Any] = lambda observed: None
    """Turns what the model holds after the event into the form of ``real``."""

    def expect(self, real, convert):
        self.real, self.convert = real, convert

    def to_json(self):
        action = {self.action: self.fields} if self.fields else self.action
        return {"client": self.client, "action": action}

    def __str__(self):
        return f"client {self.client}: {self.action} {json.dumps(self.fields)}"


class Case:
    def __init__(self, name, graph, keys):
        self.name, self.graph, self.keys = name, graph, keys
        self.events = []

    def add(self, client, action, **fields):
        self.events.append(Event(client, action, fields))
        return self.events[-1]

    def writes(self, pairs):
        numbers = {name: number for number, name in enumerate(self.keys)}
        return [{"key": numbers[name], "value": list(value)} for name, value in pairs]

    def pairs(self, writes):
        names = [*self.keys]
        return [(names[write["key"]], write["value"]) for write in writes]

    def reply(self, writes, targets):
        sends = [target for target in targets if isinstance(target, Send)]
        return {
            "writes": self.writes(writes),
            "goto": [number_of(target) for target in targets if isinstance(target, str)],
            "sends": [
                {"node": number_of(s.node), "input": self.writes(s.arg.items())} for s in sends
            ],
        }

    def to_json(self):
        events = [event.to_json() for event in self.events]
        return {"keys": [*self.keys.values()], "graphs": [*describe(self.graph)], "events": events}

    def disagreement(self, observed):
        """Return the story of the case up to the first event on which the two sides differ."""
        for index, event in enumerate(self.events):
            model = event.convert(observed[index]) if index < len(observed) else REFUSED
            if model != event.real:
                lines = [f"{self.name}, with keys {self.keys}, on {self.graph}"]
                lines += [f"    {earlier}" for earlier in self.events[: index + 1]]
                real = "the event happened" if event.real is None else event.real
                return "\n".join([*lines, f"  model: {model}", f"  code:  {real}"])
        return None


def arrivals(frontier):
    """Return each join of the model's frontier, paired with each source that has run."""
    return {(Join(frozenset(j["sources"]), j["target"]), node) for j, node in frontier["arrived"]}


def compare(command, cases):
    """Run the model on ``cases``, and count their events. Raises `Failure` if any differs."""
    text = "".join(json.dumps(case.to_json()) + "\n" for case in cases)
    output = subprocess.run(command, input=text, stdout=subprocess.PIPE, text=True, check=True)
    pairs = zip(cases, output.stdout.splitlines(), strict=True)
    if stories := [story for case, line in pairs if (story := case.disagreement(json.loads(line)))]:
        summary = f"{DISAGREE} on {len(stories)} of {len(cases)} cases."
        raise Failure(f"{min(stories, key=len)}\n{summary}")
    return Counter(event.action for case in cases for event in case.events)
