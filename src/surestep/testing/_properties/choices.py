"""Where the choices of a story come from: Hypothesis, or the script of an earlier story.

A choice has a *place*, such as "model in agent". A script lists the choices by place, so that they
keep their meaning when the graph, or the rest of the script, has changed.
"""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache
from queue import SimpleQueue
from typing import Any, NamedTuple

import hypothesis
from hypothesis import strategies as st
from hypothesis.errors import Flaky, NoSuchExample

Strategy = st.SearchStrategy[Any]
Script = Mapping[str, Sequence[Any]]


class Exhausted(Exception):
    """There is no choice to be had, so the story cannot go on."""


class Choice(NamedTuple):
    place: str
    kind: str | None
    """Equal for choices at one place that can stand in for each other. None if it is optional."""
    value: Any
    strategy: Callable[[], Strategy] = st.none

    def plainest(self, outline: Callable[[Any], object]) -> Choice:
        """Return the simplest choice whose value has the same outline as this one's."""

        def is_alike(value: Any) -> bool:
            return outline(value) == outline(self.value)

        how = hypothesis.settings(database=None, derandomize=True, max_examples=100)
        with suppress(NoSuchExample):
            return self._replace(value=hypothesis.find(self.strategy(), is_alike, settings=how))
        return self


class Choices:
    """Gives the choices of an earlier story again."""

    def __init__(self, choices: Sequence[Choice] = ()) -> None:
        self.made: list[Choice] = []
        self._waiting: dict[tuple[str, str | None], deque[Any]] = {}
        for place, kind, value, _ in choices:
            self._waiting.setdefault((place, kind), deque()).append(value)

    @classmethod
    def of(cls, script: Script) -> Choices:
        return cls([Choice(place, None, it) for place, values in script.items() for it in values])

    def take(self, place: str, kind: str, strategy: Callable[[], Strategy]) -> Any:
        """Make a choice that the story needs. Raises `Exhausted`."""
        self.made.append(Choice(place, kind, self._take(place, kind, strategy), strategy))
        return self.made[-1].value

    def maybe(self, place: str, strategy: Strategy, odds: Sequence[int]) -> Any:
        """Choose something that the story can do without, or None.

        Its chance is one in a number, where 0 means never. For each story, that number is picked
        from ``odds`` once, so that some stories are calm and others are full of trouble.
        """
        self.made.append(Choice(place, None, self._maybe(place, strategy, odds)))
        return self.made[-1].value

    def _take(self, place: str, kind: str, strategy: Callable[[], Strategy]) -> Any:
        if waiting := self._waiting.get((place, kind)) or self._waiting.get((place, None)):
            return waiting.popleft()
        raise Exhausted

    def _maybe(self, place: str, strategy: Strategy, odds: Sequence[int]) -> Any:
        waiting = self._waiting.get((place, None))
        return waiting.popleft() if waiting else None


def script_of(choices: Sequence[Choice]) -> Script:
    """Return choices as the plain data that ``replay=`` takes."""
    script: dict[str, list[Any]] = {}
    for place, kind, value, _ in reversed(choices):
        if kind is not None or value is not None or place in script:
            script.setdefault(place, []).insert(0, value)
    return {it.place: script[it.place] for it in choices if it.place in script}


class _Drawn(Choices):
    def __init__(self, draw: Callable[[Strategy], Any], stubborn: int) -> None:
        super().__init__()
        self._draw = draw
        self._odds: dict[Strategy, int] = {}
        # Chance alone would seldom keep a loop going for long enough to reach its limit.
        self._repeats_itself = cache(lambda: draw(st.integers(1, stubborn)) == stubborn)

    def _take(self, place: str, kind: str, strategy: Callable[[], Strategy]) -> Any:
        earlier = [it.value for it in self.made if (it.place, it.kind) == (place, kind)]
        return earlier[-1] if earlier[1:] and self._repeats_itself() else self._draw(strategy())

    def _maybe(self, place: str, strategy: Strategy, odds: Sequence[int]) -> Any:
        with suppress(Exhausted):
            if strategy not in self._odds:
                self._odds[strategy] = self._draw(st.sampled_from(odds))
            if (sides := self._odds[strategy]) and self._draw(st.integers(1, sides)) == sides:
                return self._draw(strategy)
        return None


class _Failed(Exception):
    pass


class _Closed(BaseException):
    pass


class Search:
    """Hypothesis's search, turned inside out: iterate, run each story, and `report` how it went.

    Hypothesis wants to call its test and to be asked for values in one thread, but a story draws
    from event loops and from workers. So Hypothesis has a thread of its own, and the two sides
    take turns.
    """

    def __init__(self, seed: int, count: int, stubborn: int) -> None:
        """In one story out of ``stubborn``, each choice repeats itself from the third time on."""
        self._stubborn = stubborn
        self._requests: SimpleQueue[Strategy | bool | None] = SimpleQueue()
        """A strategy to draw from, whether the story failed, or None to end the search."""
        self._replies: SimpleQueue[tuple[Any] | None] = SimpleQueue()
        """A value, or None if Hypothesis has none."""
        self._error: BaseException | None = None
        self._tried, self._lock = 0, threading.Lock()
        self.has_dropped = False
        """Whether Hypothesis has given up on the present story, and so will not shrink it."""
        self._has_failed = False
        self._thread = threading.Thread(target=self._run, args=(seed, count), daemon=True)

    def __enter__(self) -> Search:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._requests.put(None)
        self._thread.join()

    def __iter__(self) -> Iterator[Choices]:
        while self._replies.get():
            self.has_dropped = False
            yield _Drawn(self._draw, self._stubborn)
        if self._error:
            raise self._error

    def report(self, failed: bool) -> None:
        self._requests.put(failed)

    def _draw(self, strategy: Strategy) -> Any:
        with self._lock:
            self._requests.put(strategy)
            if reply := self._replies.get():
                return reply[0]
        self.has_dropped = True
        raise Exhausted

    # In Hypothesis's thread

    def _run(self, seed: int, count: int) -> None:
        try:
            while self._tried < count and not self._has_failed:
                # A graph with clocks or threads may not repeat itself, and Hypothesis then gives
                # up. What failed has still failed, and otherwise the search starts again.
                with suppress(Flaky):
                    return self._search(seed + self._tried, count - self._tried)
        except (_Failed, _Closed):
            pass
        except BaseException as error:
            self._error = error
        finally:
            self._replies.put(None)

    def _search(self, seed: int, count: int) -> None:
        @hypothesis.seed(seed)
        @hypothesis.settings(
            max_examples=count,
            database=None,
            deadline=None,
            derandomize=False,
            phases=[hypothesis.Phase.generate, hypothesis.Phase.shrink],
            report_multiple_bugs=False,
            suppress_health_check=list(hypothesis.HealthCheck),
            verbosity=hypothesis.Verbosity.quiet,
        )
        @hypothesis.given(st.data())
        def search(data: st.DataObject) -> None:
            self._serve(data)

        search()

    def _serve(self, data: st.DataObject) -> None:
        """Draw for one story."""
        self._tried += 1
        self._replies.put((None,))
        refusal: BaseException | None = None
        while isinstance(request := self._requests.get(), st.SearchStrategy):
            try:
                self._replies.put(None if refusal else (data.draw(request),))
            except BaseException as error:  # Hypothesis drops this example, once the story is over.
                refusal = error
                self._replies.put(None)
        if request is None:
            raise _Closed
        if refusal:
            raise refusal
        if request:
            self._has_failed = True
            raise _Failed
