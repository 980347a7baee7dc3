"""Tells a real difference between two runs from ids, clocks and chance.

Nothing is guessed from the look of a value. Whatever differs between two undisturbed runs is
noise, and a difference counts only if it comes back while the undisturbed result stays the same.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Collection, Iterator, Sequence
from itertools import pairwise

from surestep.testing._trials import Director, Subject, Trial
from surestep.testing._values import (
    ABSENT,
    Difference,
    Path,
    Picture,
    differences,
    listing,
    shorten,
    words_of,
)

_ROUNDS = 8
_SHUFFLES = 20
"""So many runs that coin tosses will not keep giving the same values by luck."""
_MISSES = 2
"""In how many rounds a difference may stay away. Threads that overlap do not always collide."""
_AFRESH = (
    "pass a function that builds the graph and its fakes afresh, or reset= with a function that "
    "puts them back"
)


class Baseline:
    """The result of running the tasks one at a time, in the usual order, with no crash."""

    def __init__(self, subject: Subject, trial: Trial, ignore: Collection[str]) -> None:
        if isinstance(ignore, str):
            raise TypeError(f"ignore must be a list of keys, such as [{ignore!r}].")
        self.trial = trial
        self._subject = subject
        self._noise: dict[Path, Difference | None] = {(repr(key),): None for key in ignore}

    @property
    def ignored(self) -> tuple[str, ...]:
        """The places that differ between undisturbed runs."""
        return tuple({found.place: None for found in self._noise.values() if found})

    def compare(self, trial: Trial) -> list[Difference]:
        """Return how a trial's result departs from the usual one, noise apart."""
        return [
            found
            for found in differences(self.trial.result, trial.result)
            if not any(found.path[:size] in self._noise for size in range(1, len(found.path) + 1))
        ]

    async def repeat(self) -> Trial:
        """Run once more, to learn what is noise."""
        trial = await self._subject.run(Director())
        for found in self.compare(trial):
            if not found.path:
                error = trial.error or self.trial.error
                raise AssertionError(
                    f"The graph cannot be checked: of two identical runs, one raised {error!r} "
                    f"and the other did not. Does a run use something up? If so, {_AFRESH}."
                ) from error
            self._noise[found.path] = found
        return trial

    async def refuse_drift(self) -> None:
        """Fail if a value counts up from run to run, since ignoring that would hide a fault."""
        results = [self.trial.result, (await self.repeat()).result]
        drifting = [found for found in self._noise.values() if found]
        while drifting := [found for found in drifting if _is_steady(found.path, results)]:
            if len(results) == 5:
                values = "\n      ".join(map(str, _along(drifting[0].path, results[:3])))
                raise AssertionError(
                    f"Each run leaves something behind that changes the next.\n\n"
                    f"  In three runs with the same input, {drifting[0].place} is:\n"
                    f"      {values}\n\n"
                    f"{written_by(self.trial, drifting[:1])}"
                    f"What is kept outside the state is shared by all threads, and lost in a "
                    f"crash. Keep it in the state or a store.\nIf it is a fake that remembers, "
                    f"{_AFRESH}. If the value does not matter, pass ignore=[{drifting[0].key}]."
                )
            results.append((await self.repeat()).result)

    async def refuse_shuffling(self) -> None:
        """Fail if undisturbed runs put the same values in different places.

        Ids and clocks make new values. A race that the check cannot steer only moves values about.
        """
        usual = self.trial.result
        kept = [found for found in self._noise.values() if found and found.before != ABSENT]
        changed: set[Path] = set()
        for _ in range(_SHUFFLES):
            if not kept:
                return
            other = (await self.repeat()).result
            kept = [it for it in kept if _count_in(it, usual) == _count_in(it, other)]
            changed.update(found.path for found in differences(usual, other))
        if moved := [found for found in kept if found.path in changed]:
            before, after = moved[0].sides()
            raise AssertionError(
                "The result depends on timing: identical runs put the same values in different "
                f"places.\n\n  {moved[0].place} is {before} in one run, and {after} in another.\n\n"
                f"{written_by(self.trial, moved[:1])}"
                "Look for results that are collected in the order in which they finish, as by "
                f"as_completed. If the order does not matter, pass ignore=[{moved[0].key}]."
            )

    def refuse_blindness(self) -> None:
        """Fail if all that the nodes wrote is noise, since nothing has then been compared."""
        parts, written = self.trial.result.parts or {}, self.trial.probe.writers
        keys = [key for key in parts if key in written or len(parts) == 1]
        keys = [key for key in keys if self._noise.get((key,), True)]
        if keys and all(self._is_noise((key,), parts[key]) for key in keys):
            raise AssertionError(
                f"The check compared nothing: all that the nodes write, {listing(self.ignored)}, "
                "differs between identical runs.\nUse fakes that give the same results each time. "
                f"To check only that no run fails, pass ignore=[{', '.join(keys)}]."
            )

    def _is_noise(self, path: Path, part: Picture) -> bool:
        if path in self._noise:
            return True
        if part.kind == "str":
            words = [index for index, word in enumerate(words_of(part.leaf)) if word.isalnum()]
            return bool(words) and all((*path, range(index)) in self._noise for index in words)
        inner = (part.parts or {}).items()
        return bool(inner) and all(self._is_noise((*path, key), it) for key, it in inner)

    async def confirm(self, trial: Trial, again: Callable[[], Awaitable[Trial]]) -> bool:
        """Tell whether a trial departs from the usual result, and does so when run ``again``."""
        misses = 0
        for _ in range(_ROUNDS):
            if not self.compare(trial):
                return False
            await self.repeat()
            if self.compare(trial):
                misses += not self.compare(await again())
            if misses > _MISSES:
                if trial.error:  # rare, but no less real
                    raise trial.error
                return False
        return bool(self.compare(trial))


def _count_in(found: Difference, result: Picture) -> int:
    """Count the copies of a difference's first value, within its key of ``result``."""
    todo, count = [(result.parts or {}).get(found.key, ABSENT)], 0
    while todo:
        part = todo.pop()
        count += part == found.before
        todo += (part.parts or {}).values()
    return count


def _along(path: Path, results: Sequence[Picture]) -> Iterator[Picture]:
    for result in results:
        for step in path:
            result = (result.parts or {}).get(step, result)
        yield result


def _is_steady(path: Path, results: Sequence[Picture]) -> bool:
    """Tell whether a number, or the size of a collection, changes by the same in each run."""
    sizes = [part.leaf if part.parts is None else len(part.parts) for part in _along(path, results)]
    if not all(type(size) is int and abs(size) < 1e9 for size in sizes):  # not a clock
        return False
    steps = {after - before for before, after in pairwise(sizes)}
    return len(steps) == 1 and steps != {0}


def contrast(found: Sequence[Difference], *sides: tuple[str, Trial]) -> str:
    """Show how two trials ended, each under its heading."""
    places = list({difference.place: difference for difference in found}.items())
    lines = []
    for index, (heading, trial) in enumerate(sides):
        lines.append(f"  {heading}")
        if trial.error:
            failed = f" in {trial.probe.failed}" if trial.probe.failed else ""
            lines.append(f"      raises {shorten(repr(trial.error))}{failed}")
        elif not found[0].path:
            lines.append(f"      ends with {trial.result}")
        else:
            lines += [f"      {place} is {it.sides()[index]}" for place, it in places[:4]]
            if places[4:]:
                lines.append(f"      and {len(places) - 4} more differences")
    return "\n".join(lines) + "\n"


def written_by(trial: Trial, found: Sequence[Difference]) -> str:
    keys = {difference.key: None for difference in found if difference.path}
    writers = trial.probe.writers
    return "".join(
        f"{k} is written by {listing(sorted(writers[k]))}.\n" for k in keys if k in writers
    )
