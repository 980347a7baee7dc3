"""Bugs to plant in the engine. Each replaces a piece of text that occurs once in the source."""

from typing import NamedTuple


class Bug(NamedTuple):
    name: str
    old: str
    new: str
    check: str = "traces/engine"


BUGS = [
    Bug(
        "writes merged in finish order",
        "        outcomes: list[Outcome] = []\n        for task in tasks:\n",
        "        outcomes: list[Outcome] = []\n"
        "        for task in sorted(tasks, key=lambda task: task in self.unshown):\n",
    ),
    Bug(
        "a saved task runs again",
        "            if record and record.done:\n                task.outcome =",
        "            if record and record.writes:\n                task.outcome =",
    ),
    Bug(
        "a restored task forgets its routing",
        'Outcome(node, writes, _load_targets(route.get("goto", ())))',
        "Outcome(node, writes, [])",
    ),
    Bug(
        "a join fires early",
        "if len(joins[name]) == len(join.sources):",
        "if len(joins[name]) >= len(join.sources) - 1:",
    ),
    Bug(
        "a join's progress is lost on resume",
        'if joins := frontier.get("joins"):',
        "if joins := {}:",
    ),
    Bug(
        "a deferred node does not wait for Sends",
        "    if due or state.sends:\n",
        "    if due:\n",
    ),
    Bug(
        "a router's preview leaks into its step",
        "        return merge(topology, *_expendable(topology, values, outcome.writes))[0]\n",
        "        values.update(merge(topology, values, outcome.writes)[0])\n"
        "        return values\n",
    ),
    Bug(
        "an in-place reducer changes what others hold",
        "            current = current.copy()\n",
        "            pass\n",
    ),
    Bug(
        "a subgraph hands back its parent's writes",
        "own = wrote.get(key, [])",
        "own = [value]",
    ),
    Bug(
        "a resumed subgraph forgets its earlier writes",
        "state.wrote = list(stored[WROTE])",
        "state.wrote = []",
    ),
    Bug(
        "a resumed subgraph starts over",
        "if not (remembers or parent.revisit):",
        "if not remembers:",
    ),
    Bug(
        "an answer is reused for a node's next question",
        "?{self.number('question')}",
        "?",
    ),
    Bug(
        "a repeated answer replaces the first",
        "if record.error or not self.answers:",
        "if True:",
    ),
    Bug(
        "a failure reopens a spent question",
        "if i.id in again or i.id not in progress.answers]",
        "if True]",
    ),
    Bug(
        "a task is reported before it is saved",
        "    if run.journal:\n        await run.journal.save(scheduler)\n    if run.watching:",
        "    if run.watching:",
    ),
    Bug(
        "a failed run drops what it had not saved",
        "if journal and not journal.storage.broken and",
        "if journal and error is None and",
    ),
    Bug(
        "the recursion limit allows a step too many",
        "if state.step >= self.stop:",
        "if state.step > self.stop:",
    ),
    Bug(
        "a thread can be claimed twice",
        "if self._holders.setdefault(thread_id, token) != token:",
        "if self._holders.setdefault(thread_id, token) is None:",
    ),
    Bug(
        "an overtaken stream carries on",
        "acquire(self._thread_id, token) != self._writer:",
        "acquire(self._thread_id, token) is False:",
    ),
    Bug(
        "SQLite writes without its fence",
        "    if not tx.change(_FIRST_WRITER if writer is None",
        "    if 2 < tx.change(_FIRST_WRITER if writer is None",
        "traces/savers",
    ),
    Bug(
        "Postgres lets a disconnected owner write",
        'AND NOT {is_dead("owner")} RETURNING 1',
        "RETURNING 1",
        "traces/savers",
    ),
]


def find(bug, source):
    """Return the file under ``source`` that the bug belongs in. Raise if it no longer applies."""
    paths = [p for p in source.rglob("*.py") for _ in range(p.read_text("utf-8").count(bug.old))]
    if len(paths) != 1:
        raise LookupError(
            f"The bug {bug.name!r} no longer applies: {bug.old!r} occurs {len(paths)} times in "
            f"{source}, not once. Bring spec/bugs.py up to date with the source."
        )
    return paths[0]
