"""Looks for what a crash or a pause loses or repeats."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from typing import Any, TypeAlias

import attrs

from surestep.errors import SerializationError
from surestep.testing._baseline import Baseline, contrast, written_by
from surestep.testing._conductor import Schedule
from surestep.testing._crashes import CrashPoint, holds_new_work
from surestep.testing._trials import Director, GraphSource, Subject, Trial
from surestep.testing._values import listing

Effects: TypeAlias = Callable[[], int] | Mapping[str, Callable[[], int]] | None


@attrs.frozen
class RecoveryReport:
    """What a `check_recovery` that passed has covered."""

    crashes: int
    """How many crashes it recovered from."""
    exhaustive: bool
    """Whether those were all the places to crash."""
    repeated: tuple[str, ...]
    """The tasks that run more than once even with no crash, because they pause."""
    repeated_after_crash: tuple[str, ...]
    """The other tasks that some crash made run again."""
    unanswered: tuple[Any, ...]
    """The questions at which the answers ran out. Nothing beyond them was checked."""
    ignored: tuple[str, ...]
    """The places in the state that differ between any two runs, and so were not compared."""


def check_recovery(
    graph: GraphSource,
    input: Any,
    *,
    answers: Sequence[Any] = (),
    once: Effects = None,
    lose_work: bool = True,
    config: Any = None,
    context: Any = None,
    reset: Callable[[], object] | None = None,
    ignore: Collection[str] = (),
    max_crashes: int = 200,
    replay: str | None = None,
) -> RecoveryReport:
    """Check that a thread which crashes at any save, and is continued, ends as if it had not.

    The graph is run many times, so its nodes should call fakes. Of its saver, only the
    serializer is used.

    Args:
        graph: A compiled graph or, better, a function that builds one. That is called for each
            run and again after each crash, so what it creates is lost as in a real restart.
        input: The input, which is copied for each run.
        answers: What to answer to each ``interrupt()``, in the order of asking.
        once: A function that counts an effect, such as ``lambda: len(charges)``, or several by
            name. Each count must rise by exactly one in every run.
        lose_work: Also crash just before each save, so that finished work is done again.
        config: As for ``invoke``.
        context: As for ``invoke``.
        reset: Called before each run, but not after a crash, to put the outside world back.
            By default the variables, lists, dicts and sets that the nodes' code names are put
            back as they were, and are also taken to be lost in a crash.
        ignore: State keys that may differ.
        max_crashes: With more places to crash than this, only so many are tried, evenly spread.
        replay: From a failure's message: try only this crash.

    Raises:
        AssertionError: A value cannot be stored, a node changes the state without returning the
            change, a crash alters the result, or an effect does not happen exactly once.
    """
    subject = Subject(graph, input, answers, config, context, reset, _named(once), True)
    return subject.block_on(partial(_check, subject, lose_work, ignore, max_crashes, replay))


async def acheck_recovery(
    graph: GraphSource,
    input: Any,
    *,
    answers: Sequence[Any] = (),
    once: Effects = None,
    lose_work: bool = True,
    config: Any = None,
    context: Any = None,
    reset: Callable[[], object] | None = None,
    ignore: Collection[str] = (),
    max_crashes: int = 200,
    replay: str | None = None,
) -> RecoveryReport:
    """Like `check_recovery`, but runs the graph with ``ainvoke`` on the caller's event loop."""
    subject = Subject(graph, input, answers, config, context, reset, _named(once), True)
    return await _check(subject, lose_work, ignore, max_crashes, replay)


def _named(once: Effects) -> dict[str, Callable[[], int]]:
    if isinstance(once, Mapping):
        return {f"the effect {name!r}": counter for name, counter in once.items()}
    if once is not None and not callable(once):
        raise TypeError("once must be a function that counts, such as lambda: len(charges).")
    return {"the effect": once} if once else {}


async def _check(
    subject: Subject, lose_work: bool, ignore: Collection[str], limit: int, replay: str | None
) -> RecoveryReport:
    if limit < 1:
        raise ValueError("max_crashes must be at least 1.")
    clean = await subject.run(Director(), watch=True)
    _check_clean(subject, clean, ignore)
    if clean.probe.conductor.rivals:
        subject.pace_by(await subject.run(Director(Schedule(together=True))))
        clean = await subject.run(Director())
    baseline = Baseline(subject, clean, ignore)
    await baseline.refuse_drift()
    kept = subject.memory.changed()

    assert clean.saver
    everywhere = _crash_points(clean.saver.saves, lose_work)
    if replay is None:
        count = min(limit, len(everywhere))
        points = [everywhere[i * len(everywhere) // count] for i in range(count)]
    elif not (points := [point for point in everywhere if str(point) == replay]):
        known = listing([repr(str(point)) for point in everywhere])
        raise ValueError(f"This run has no crash {replay!r}. It has {known}.")
    repeated = _repeated(clean)
    redone: dict[str, None] = {}
    for point in points:
        trial = await _recover(subject, baseline, point, [])
        _check_effects(trial, point)
        if kept and point.stored:  # no effects are counted here, since their ledger is lost too
            await _recover(subject, baseline, point, kept)
        redone |= {label: None for label in _repeated(trial) if label not in repeated}
    if not subject.counters:
        baseline.refuse_blindness()
    questions = tuple(question.value for question in clean.probe.questions)
    exhaustive = len(points) == len(everywhere)
    return RecoveryReport(
        len(points), exhaustive, repeated, tuple(redone), questions, baseline.ignored
    )


async def _recover(
    subject: Subject, baseline: Baseline, point: CrashPoint, lost: list[str]
) -> Trial:
    """Crash, continue and compare. ``lost`` names what the process forgets, if anything."""
    again = partial(subject.run, Director(crash=point, crash_loses_memory=bool(lost)))
    trial = await again()
    if await baseline.confirm(trial, again):
        raise AssertionError(_tell_result(baseline, trial, point, lost)) from trial.error
    return trial


def _crash_points(saves: Sequence[int], lose_work: bool) -> list[CrashPoint]:
    numbers = range(1, len(saves) + 1)
    before = [CrashPoint(n, False) for n in numbers if lose_work and holds_new_work(saves, n)]
    return [CrashPoint(number, True) for number in numbers] + before


def _repeated(trial: Trial) -> tuple[str, ...]:
    return tuple(label for label, count in Counter(trial.probe.started).items() if count > 1)


def _check_clean(subject: Subject, clean: Trial, ignore: Collection[str]) -> None:
    """Report what is wrong even without a crash."""
    if isinstance(clean.error, SerializationError):
        after = f" after {clean.probe.started[-1]}" if clean.probe.started else ""
        raise AssertionError(
            f"The thread cannot be saved{after}. {clean.error}\n"
            "To see it happen, run the graph with InMemorySaver."
        ) from clean.error
    if clean.error:
        raise clean.error
    subject.check_answers(clean)
    for change in clean.probe.changes:
        if not change.returned and change.difference.key not in map(repr, ignore):
            before, after = change.difference.sides()
            raise AssertionError(
                f"{change.node} changes {change.difference.place} in place, and does not return "
                f"it.\n\n  Before it ran: {before}\n  After it ran:  {after}\n\n"
                "Only what a node returns is sure to be saved, so a crash or a pause can undo "
                "this. Return the new value.\nIt happens in every run with this input."
            )
    _check_effects(clean, None)


def _check_effects(trial: Trial, point: CrashPoint | None) -> None:
    for name, count in trial.effects.items():
        if count == 1:
            continue
        repeated = listing(_repeated(trial))
        if count < 1 and point:
            advice = "If it is skipped because an earlier run did it, pass reset= to undo that."
        elif count < 1:
            waiting = [question.value for question in trial.probe.questions]
            advice = f"The run stopped at {waiting}: pass answers=." if waiting else ""
        elif point:
            advice = (
                f"A task whose result was not saved runs again, as {repeated} did here. Give the "
                "effect a key by which its receiver drops repeats, such as "
                "runtime.execution_info.task_id."
            )
        else:
            advice = (
                f"A node starts again from its top when its question is answered, as {repeated} "
                "did here. Move the effect after the interrupt(), or into a node of its own."
            ) * bool(repeated)
        raise AssertionError(
            f"{name[0].upper()}{name[1:]} happens {count} times, not once, "
            f"{f'if the process dies just {point}' if point else 'even with no crash'}.\n\n"
            f"{_tell_tasks(trial)}\n{advice}\n{_tell_replay(point) if point else ''}".rstrip()
        )


def _tell_tasks(trial: Trial) -> str:
    started, cut = trial.probe.started, trial.crashed_after
    if cut is None:
        return f"  Ran: {listing(started)}\n"
    before, after = listing(started[:cut]) or "nothing", listing(started[cut:]) or "nothing"
    return f"  Ran before the crash: {before}\n  Ran after it:         {after}\n"


def _tell_replay(point: CrashPoint) -> str:
    return f"To run only this case, pass replay={str(point)!r}."


def _tell_result(baseline: Baseline, trial: Trial, point: CrashPoint, lost: list[str]) -> str:
    found = baseline.compare(trial)
    sides = ("With no crash:", baseline.trial), ("With the crash:", trial)
    if lost:
        advice = (
            f"The nodes keep data in {listing([f'`{name}`' for name in lost])}, which a crash "
            "loses. Keep it in the state or a store. If it stands for a database, pass reset= "
            "with a function that empties it, and crashes will leave it alone."
        )
    elif trial.crashed_after == len(trial.probe.started):
        advice = "No node ran after the crash, so a value does not load as it was stored."
    elif not point.stored:
        advice = (
            "A task whose result was not saved runs again, and here its second run gave another "
            "result. Look for something outside the state that it both reads and changes."
        )
    else:
        advice = (
            "After a crash only the saved state is left. Look for a value that one node keeps "
            "for another in a global, an object or an UntrackedValue."
        )
    return (
        f"The result changes if the process dies just {point}.\n\n{_tell_tasks(trial)}\n"
        f"{contrast(found, *sides)}\n{written_by(baseline.trial, found)}{advice}\n"
        f"{_tell_replay(point)}"
    )
