"""Sends each request to both servers, and finds where the two observations differ."""

import asyncio
import json
import math
import operator
import re
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple

from tests.comparison.accepted import ABSENT, rule_for

_ID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|[0-9a-f]{32}")
_TIME = re.compile(r"\d{4}-\d\d-\d\dT[\d:]{8}(?:\.\d+)?(?:\+00:00|Z)")
_HEADERS = re.compile(r"content-(type|location)|location|x-(pagination|user).*|access-control-.*")
_INSTALLED = "lc_versions"
"""Under this key a model lists the packages of its environment, and the servers have one each."""


class Difference(NamedTuple):
    place: str
    """The route, and the path within what was observed, such as ``POST /threads body.status``."""
    theirs: Any
    ours: Any
    request: Any
    whole: Any
    """All that was observed of LangGraph."""


class Client:
    """One user of both servers. It speaks in the ids that `langgraph dev` has given it."""

    def __init__(self, name, servers, report, prefix=""):
        self.name, self.servers, self.prefix, self._report = name, servers, prefix, report
        self.has_diverged = False
        """Whether the servers now hold different things for this user."""
        self._our_ids = {}
        self._marks = {name}  # A note that holds any of these is about this client's requests.
        self._notes_read = [len(server.notes()) for server in servers]

    async def send(self, route, body=None, *, query=None, headers=None, settled=True, **ids):
        """Return the body of LangGraph's reply, or None for a refusal.

        ``route`` is like ``GET /threads/{thread}``. Unless ``settled``, a run is still going, and
        what the project has been given is compared after a later request.
        """
        method, template = route.split()
        headers = {"authorization": self.name, **(headers or {})}
        request = {"url": self.prefix + template.format(**ids), "params": query, "json": body}
        request["headers"] = {name: value for name, value in headers.items() if value}
        translated = _ID.sub(lambda id: self._our_ids.get(id[0], id[0]), json.dumps(request))
        theirs, ours = await asyncio.gather(
            _observe(self.servers[0], method, request),
            _observe(self.servers[1], method, json.loads(translated)),
        )
        if theirs["status"] != ours["status"]:
            self.compare(f"{route} status", theirs["status"], ours["status"], request)
            self.has_diverged |= method != "GET"
            self._new_notes(0), self._new_notes(1)
            return None
        is_refused = theirs["status"] >= 400
        if is_refused:  # Each server words its refusals in its own way.
            self.compare(f"{route} headers", theirs["headers"], ours["headers"], request)
        else:
            self.compare(route, theirs, ours, request)
        if method == "POST" and not is_refused and isinstance(theirs.get("body"), dict):
            self._marks |= {o["body"].get("thread_id") or self.name for o in (theirs, ours)}
        if settled or is_refused:
            given = [self._new_notes(0), self._new_notes(1)]
            if not is_refused:
                self.compare(f"{route} given", *given, request)
        return None if is_refused else theirs.get("body", theirs.get("events"))

    async def until_noted(self, who):
        """Wait until both projects have been given something that comes after the reply."""
        mark = f'{{"who": "{who}"'.encode()
        async with asyncio.timeout(60):
            for server, start in zip(self.servers, self._notes_read):
                while not any(line.startswith(mark) for line in server.notes()[start:]):
                    await asyncio.sleep(0.1)

    def _new_notes(self, index):
        """Return the first note of each kind. How often a handler is asked is not compared."""
        lines = self.servers[index].notes()
        unread, self._notes_read[index] = lines[self._notes_read[index] :], len(lines)
        found = {}
        for line in map(bytes.decode, unread):
            if any(mark in line for mark in self._marks):
                note = json.loads(line)
                found.setdefault(note.pop("who"), note)
        return found

    def compare(self, place, theirs, ours, request=None):
        for found in self._differences(place, theirs, ours):
            difference = Difference(*found, request, theirs)
            self._report.add(self.name, difference, rule_for(difference))
        self._report.comparisons += 1

    def _differences(self, place, theirs, ours):
        if isinstance(theirs, dict) and isinstance(ours, dict):
            theirs, ours = _with_ids_as_values(theirs), _with_ids_as_values(ours)
            for key in sorted((theirs.keys() | ours.keys()) - {_INSTALLED}):
                inner = f"{place}.{key}" if place.count(" ") > 1 else f"{place} {key}"
                both = theirs.get(key, ABSENT), ours.get(key, ABSENT)
                yield from self._differences(inner, *both)
        elif isinstance(theirs, list) and isinstance(ours, list) and len(theirs) == len(ours):
            if place.endswith(".tags"):
                theirs, ours = sorted(theirs), sorted(ours)
            elif place.endswith(".items") and not any(item.get("score") for item in theirs):
                # Without a query, LangGraph's own stores do not agree on the order.
                address = operator.itemgetter("namespace", "key")
                theirs, ours = sorted(theirs, key=address), sorted(ours, key=address)
            for both in zip(theirs, ours):
                yield from self._differences(f"{place}[]", *both)
        elif isinstance(theirs, str) and isinstance(ours, str):
            if self._masked(theirs, 0) != self._masked(ours, 1):
                yield place, theirs, ours
                return
            for their_id, our_id in zip(_ID.findall(theirs), _ID.findall(ours)):
                if self._our_ids.setdefault(their_id, our_id) != our_id:
                    yield place, "an id that was seen before", "another id"
        elif isinstance(theirs, float) and isinstance(ours, float):
            # That allows for vectors in single precision, and for two readings of the clock.
            if not math.isclose(theirs, ours, rel_tol=1e-7):
                yield place, theirs, ours
        elif theirs != ours or isinstance(theirs, bool) != isinstance(ours, bool):
            yield place, theirs, ours

    def _masked(self, text, index):
        server = self.servers[index]
        text = text.replace(server.url, "URL").replace(str(server.folder), "FOLDER")
        return _TIME.sub(_masked_time, _ID.sub("ID", text))


def _masked_time(found):
    """A time close to the present is a reading of the clock. Others may differ in spelling only."""
    distance = abs(datetime.fromisoformat(found[0]) - datetime.now(UTC))
    return "TIME" if distance < timedelta(hours=2) else found[0][:19]


def _with_ids_as_values(mapping):
    """A key that holds an id differs between the servers, so such a key is named by its place."""
    return {
        f"#{index}" if _ID.search(key) else key: [key, value] if _ID.search(key) else value
        for index, (key, value) in enumerate(mapping.items())
    }


async def _observe(server, method, request):
    reply = await server.http.request(method, **request)
    headers = {name: value for name, value in reply.headers.items() if _HEADERS.fullmatch(name)}
    kind = headers["content-type"] = headers.get("content-type", "").partition(";")[0]
    seen = {"status": reply.status_code, "headers": headers}
    if kind == "text/event-stream":
        return seen | _events(reply.text)
    return seen | {"body": reply.json() if kind == "application/json" else reply.text}


def _events(text):
    """Return the order of a stream's events, and apart from it the data of each kind of event."""
    order, events = [], {}
    for block in text.replace("\r\n", "\n").split("\n\n"):
        fields = dict(re.findall(r"^(event|data|id): ?([^\n]*)", block, re.MULTILINE))
        if "event" in fields:
            name, data = _ID.sub("ID", fields["event"]), json.loads(fields["data"])
            name = f"events:{data['event']}" if name == "events" else name
            events.setdefault(name, []).append(data)
            order.append(name + " with an id" * ("id" in fields))
    # How LangChain's events fall among the others is a matter of timing, but for the first token.
    tokens = [name for name in order if re.match("messages( |$)|events:on_chat_model_stream", name)]
    orders = {
        "of LangChain's events": [name for name in order if name.startswith("events:")],
        "of the others": [name for name in order if not name.startswith(("events:", "end"))],
        "of the first token": tokens[:1],
    }
    return {"order": orders, "events": events}
