"""Looks for results that depend on the order in which parallel tasks run."""

from __future__ import annotations

import random
from collections.abc import Awaitable, Callable, Collection, Iterator, Sequence
from functools import partial
from itertools import takewhile
from operator import itemgetter
from typing import Any

import attrs

from surestep.testing._baseline import Baseline, contrast, written_by
from surestep.testing._conductor import Choose, Schedule, preferring
from surestep.testing._trials import Director, GraphSource, Subject, Trial
from surestep.testing._values import listing

_TOGETHER = "together"


@attrs.frozen
class DeterminismReport:
    """What a `check_determinism` that passed has covered."""

    orders: int
    """How many different orders it ran one task at a time. 1 if nothing was parallel."""
    exhaustive: bool
    """Whether those were all the orders."""
    ignored: tuple[str, ...]
    """The places in the state that differ between any two runs, and so were not compared."""


def check_determinism(
    graph: GraphSource,
    input: Any,
    *,
    answers: Sequence[Any] = (),
    config: Any = None,
    context: Any = None,
    reset: Callable[[], object] | None = None,
    ignore: Collection[str] = (),
    max_orders: int = 120,
    replay: Sequence[str] | None = None,
) -> DeterminismReport:
    """Check that the final state is the same in whatever order parallel tasks run.

    The graph is run many times, so its nodes should call fakes. Its own saver is not used.

    Args:
        graph: A compiled graph, or a function that builds one, which is called for each run.
        input: The input, which is copied for each run.
        answers: What to answer to each ``interrupt()``, in the order of asking.
        config: As for ``invoke``.
        context: As for ``invoke``.
        reset: Called before each run, to put fakes and shared objects back as they were.
            By default that is done for the variables, lists, dicts and sets that the nodes name.
        ignore: State keys that may differ.
        max_orders: With more orders than this, only so many are tried, always the same ones.
        replay: From a failure's message: try only this order, or only ``"together"``.

    Raises:
        AssertionError: Two orders give different results.
    """
    subject = Subject(graph, input, answers, config, context, reset)
    return subject.block_on(partial(_check, subject, ignore, max_orders, replay))


async def acheck_determinism(
    graph: GraphSource,
    input: Any,
    *,
    answers: Sequence[Any] = (),
    config: Any = None,
    context: Any = None,
    reset: Callable[[], object] | None = None,
    ignore: Collection[str] = (),
    max_orders: int = 120,
    replay: Sequence[str] | None = None,
) -> DeterminismReport:
    """Like `check_determinism`, but runs the graph with ``ainvoke`` on the caller's event loop."""
    subject = Subject(graph, input, answers, config, context, reset)
    return await _check(subject, ignore, max_orders, replay)


class _Orders:
    """The tree of the choices made so far, which steers each run to an order not yet tried."""

    def __init__(self) -> None:
        self.options: set[str] = set()
        self.after: dict[str, _Orders] = {}
        self.exhausted = False

    def walk(self, prefer: Choose) -> Schedule:
        path = [self]

        def choose(labels: Sequence[str]) -> str:
            if len(labels) == 1:
                return labels[0]
            here = path[-1]
            here.options.update(labels)
            label = prefer([label for label in labels if here.is_open(label)] or labels)
            path.append(here.after.setdefault(label, _Orders()))
            return label

        self._path = path
        return Schedule(choose)

    def is_open(self, label: str) -> bool:
        return label not in self.after or not self.after[label].exhausted

    def end_walk(self) -> bool:
        """Return whether the run took a new order."""
        new = not self._path[-1].exhausted
        self._path[-1].exhausted = True
        for fork in reversed(self._path[:-1]):
            fork.exhausted = not any(map(fork.is_open, fork.options))
        return new


async def _check(
    subject: Subject, ignore: Collection[str], max_orders: int, replay: Sequence[str] | None
) -> DeterminismReport:
    if max_orders < 2:
        raise ValueError("max_orders must be at least 2, or there is nothing to compare.")
    if isinstance(replay, str) and replay != _TOGETHER:
        raise TypeError(f"replay must be a list of tasks, such as [{replay!r}], or {_TOGETHER!r}.")
    at_once = await subject.run(Director(Schedule(together=True)))
    subject.pace_by(at_once)
    orders = _Orders()
    baseline = Baseline(subject, await subject.run(Director(orders.walk(itemgetter(0)))), ignore)
    tried = int(orders.end_walk())
    if baseline.trial.probe.conductor.rivals:
        await baseline.refuse_drift()

    if replay is None:
        for prefer in _preferences(max_orders - 1):
            if orders.exhausted:
                break
            trial = await subject.run(Director(orders.walk(prefer)))
            tried += orders.end_walk()
            await _judge(subject, baseline, trial)
    elif replay != _TOGETHER:
        if unknown := set(replay) - {*baseline.trial.probe.started, *at_once.probe.started}:
            raise ValueError(
                f"No task is called {min(unknown)!r}. They are {listing(at_once.probe.started)}."
            )
        tried += 1
        await _judge(subject, baseline, await subject.run(Director(Schedule(preferring(replay)))))
    if at_once.probe.conductor.rivals and replay in (None, _TOGETHER):
        await _judge(subject, baseline, at_once, together=True)
        backwards = await subject.run(Director(Schedule(itemgetter(-1), together=True)))
        await _judge(subject, baseline, backwards, together=True)

    if error := baseline.trial.error:
        if not at_once.error:
            error.add_note("The first run did not raise this. Does a run use something up?")
        raise error
    subject.check_answers(baseline.trial)
    if at_once.probe.conductor.rivals or baseline.trial.probe.conductor.rivals:
        await baseline.refuse_shuffling()
        baseline.refuse_blindness()
    return DeterminismReport(tried, orders.exhausted, baseline.ignored)


def _preferences(count: int) -> Iterator[Choose]:
    yield itemgetter(-1)  # Backwards, which reverses every pair of tasks at once.
    chance = random.Random(0)
    for _ in range(count - 1):
        yield chance.choice


async def _judge(
    subject: Subject, baseline: Baseline, trial: Trial, *, together: bool = False
) -> None:
    order = list(trial.probe.conductor.chosen)
    again = partial(subject.run, Director(Schedule(preferring(order), together)))
    if not await baseline.confirm(trial, again):
        return
    if together:
        rivals = listing([label for label in order if label in trial.probe.conductor.rivals])
        sides = ("One at a time:", baseline.trial), (f"With {rivals} at the same time:", trial)
        cause = "whether parallel tasks overlap"
    else:
        order, sides = await _narrow(subject, baseline, trial)
        cause = "the order in which parallel tasks run"
    found = baseline.compare(sides[1][1])
    changes = (await again(watch=True)).probe.changes
    kept = listing([f"`{name}`" for name in subject.memory.changed()])
    suspects = f"A run changes {kept}." if kept else "It may be a global, a client or a store."
    blame = {f"{c.node} changes state[{c.difference.key}] in place.\n": None for c in changes}
    advice = (
        "Tasks of one step are shown the same objects. Return a new value, and leave the old alone."
        if blame
        else f"Look for an object that these tasks share. {suspects}"
    )
    raise AssertionError(
        f"The result depends on {cause}.\n\n{contrast(found, *sides)}\n"
        f"{written_by(trial, found)}{''.join(list(blame)[:4])}{advice}\n"
        f"To run only this case, pass replay={_TOGETHER if together else order!r}."
    ) from (trial.error or baseline.trial.error)


Sides = tuple[tuple[str, Trial], tuple[str, Trial]]


async def _narrow(subject: Subject, baseline: Baseline, trial: Trial) -> tuple[list[str], Sides]:
    """Find two tasks whose swap alone changes the result, and an order that shows it."""
    usual, odd = list(baseline.trial.probe.conductor.chosen), list(trial.probe.conductor.chosen)
    failing = {tuple(odd): trial}

    async def departs(order: list[str]) -> bool:
        attempt = await subject.run(Director(Schedule(preferring(order))))
        if found := bool(baseline.compare(attempt)):
            failing[tuple(order)] = attempt
        return found

    # Find the shortest prefix of the odd order that fails. Its last task has overtaken another.
    size = await _bisect(len(odd), lambda size: departs(odd[:size]))
    *start, early = odd[:size]
    rest = [label for label in takewhile(early.__ne__, usual) if label not in start]
    lead = await _bisect(len(rest), lambda n: departs([*start, *rest[: len(rest) - n], early]))
    order = [*start, *rest[: len(rest) - lead], early]
    if not rest or not await departs(order):  # the two runs do not have the same tasks
        headings = f"In the order {listing(usual)}:", f"In the order {listing(odd)}:"
        return odd, ((headings[0], baseline.trial), (headings[1], trial))
    late, shown = rest[-lead], failing[tuple(order)]
    if await departs([early]) and late in failing[(early,)].probe.started:
        order, shown = [early], failing[(early,)]
    return order, (
        (f"When {late} runs before {early}:", baseline.trial),
        (f"When {early} runs before {late}:", shown),
    )


async def _bisect(high: int, holds: Callable[[int], Awaitable[bool]]) -> int:
    """Return a number at which ``holds`` turns true, given that it is false at 0."""
    low = 0
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (low, middle) if await holds(middle) else (middle, high)
    return high
