"""Bugs to plant in the engine. Each replaces a piece of text that occurs once in the source."""

from typing import NamedTuple


class Bug(NamedTuple):
    name: str
    old: str
    new: str
    check: str = "traces/engine"
    """The check of verify.py, or the file of tests, that must catch it."""


_STORIES = "tests/stories/test_stories.py"

BUGS = [
    Bug(
        "writes merged in finish order",
        "        outcomes = []\n",
        "        outcomes, tasks = [], sorted(tasks, key=lambda task: task in step.unshown)\n",
    ),
    Bug(
        "a saved task runs again",
        "task.outcome = load_outcome(",
        "task.outcome = None and load_outcome(",
    ),
    Bug("a restored task forgets its routing", '_load_targets(route.get("goto", ()))', "[]"),
    Bug("a join fires early", "== len(join.sources):", ">= len(join.sources) - 1:"),
    Bug("a join's progress is lost on resume", 'if "joins" in self.frontier:', "if False:"),
    Bug("a deferred node does not wait for Sends", "if due or state.sends:", "if due:"),
    Bug(
        "a router's preview leaks into its step",
        "return merge(topology, *_expendable(",
        "values.update(merge(topology, values, outcome.writes)[0]); return values; ((",
    ),
    Bug("an in-place reducer changes what others hold", "current = current.copy()", "pass"),
    Bug("a subgraph hands back its parent's writes", "own = wrote.get(key, [])", "own = [value]"),
    Bug("a resumed subgraph forgets its writes", "state.wrote = list(wrote)", "state.wrote = []"),
    Bug("a resumed subgraph starts over", "(remembers or parent.revisit)", "remembers"),
    Bug("two questions share an id", "{task_id}?{number}", "{task_id}?"),
    Bug(
        "the first answer stands",
        "{id: old for id, old in earlier if id not in answers} | answers",
        "answers | dict(earlier)",
    ),
    Bug("an answer that comes too late is taken", "if is_late:", "if False:"),
    Bug(
        "a resent Command is applied again", "if digest and earlier.has_applied(", "if False and ("
    ),
    Bug(
        "concurrent calls are known only by their order",
        "self._find(call, may_go_by_order)",
        "next((note for note in self._unclaimed.values() if note.name == name), None)",
        "traces/calls",
    ),
    Bug("a failure reopens a spent question", "if i.id not in spent", "if True"),
    Bug(
        "a task is reported before it is saved",
        "await scope.journal.save(scheduler)",
        "pass",
    ),
    Bug(
        "a failed run drops what it had not saved",
        "owner.begin_release() and journal",
        "owner.begin_release() and error is None and journal",
    ),
    Bug("the recursion limit allows a step too many", "step.remaining < 0", "step.remaining < -1"),
    Bug("a stream that was taken over carries on", "self.session.may_have_lapsed()", "False"),
    Bug("new input drops finished results", "keep_finished(topology, state, finished)", "pass"),
    Bug("a failure cancels an approved task", "task.answered and not (", "False and not ("),
    Bug(
        "a node acts before its answer is stored",
        "    opened.progress\n",
        "    False\n",
        "traces/durability",
    ),
    Bug(
        '"async" durability falls far behind',
        "await group.settle()\n        if group.error:\n            raise group.error\n",
        "pass\n",
        "traces/durability",
    ),
    Bug(
        "a probe changes when the engine saves",
        "is_shown = scope.audience",
        "is_shown = scope.probe or scope.audience",
        "tests/spec/test_observing.py",
    ),
    Bug(
        "a saved call runs again", "if call.revisit else None", "if False else None", "traces/calls"
    ),
    Bug(
        "a retry is remembered twice",
        "parent.attempts > 1 and not remembers",
        "parent.attempts > 1",
        "traces/calls",
    ),
    Bug(
        "a subgraph remembers a branch that was left",
        "any(branch.holds(",
        "any(False and branch.holds(",
        "traces/past",
    ),
    Bug("a subgraph's echo competes", "and key in outcome.echoes:", "and False:", "traces/keys"),
    Bug(
        "a subgraph undoes a sibling's edit",
        "and key in topology.by_id and",
        "and False and",
        "traces/keys",
    ),
    Bug(
        "SQLite writes without its fence",
        "if not tx.change(sql, (new,",
        "if 2 < tx.change(sql, (new,",
        "traces/leases",
    ),
    Bug("SQLite lets a displaced owner write", "if displaces:", "if False:", "traces/leases"),
    Bug(
        "Postgres applies a late copy of a write",
        "AND (revision IS NOT DISTINCT FROM $3",
        "AND (TRUE OR revision IS NOT DISTINCT FROM $3",
        "traces/leases",
    ),
    Bug(
        "SQLite commits without waiting for the disk",
        'synchronous = "FULL"',
        'synchronous = "NORMAL"',
        "tests/spec/test_flushing.py",
    ),
    Bug(
        "a renewal leaves Postgres not waiting for the disk",
        "'synchronous_commit', 'off', true",
        "'synchronous_commit', 'off', false",
        "tests/spec/test_flushing.py",
    ),
    Bug(
        "an answer after a Stop is ignored",
        "if not answers:\n            return waiting\n",
        "if True:\n            return waiting\n",
        _STORIES,
    ),
    Bug(
        "a restart goes back to the checkpoint that an answer named",
        "{} if is_applied else run.options.checkpoint",
        "run.options.checkpoint",
        _STORIES,
    ),
    Bug(
        "a restart passes the breakpoint of a Send",
        "names = [*journal.writers, *journal.sent]",
        "names = journal.writers",
        _STORIES,
    ),
    Bug(
        "a change in place is not stored",
        "if type(value) not in (str, bytes):",
        "if False:",
        _STORIES,
    ),
    Bug(
        "the first retry policy that matches is kept",
        "policy = next((p for p in policies",
        "policy = policy if number > 1 else next((p for p in policies",
        _STORIES,
    ),
    Bug(
        "a drain is checked before interrupt_before",
        "        if breaks:\n",
        "        if breaks and scope.control._reason is None:\n",
        _STORIES,
    ),
    Bug(
        "deleting a thread leaves its crons",
        "db.crons.delete(tx, Where(thread_id=thread_id))",
        "pass",
        _STORIES,
    ),
    Bug("the expiry sweep deletes a busy thread", " AND status <> 'busy'", "", _STORIES),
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
