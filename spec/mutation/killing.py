"""Looks for a test that kills a mutant, trying the likeliest first."""

import re
from collections import Counter
from functools import cache

from spec.mutation.forking import in_fork, run_test, stopwatch
from spec.mutation.reach import cost


def _words(text):
    return set(re.findall("[a-z]{4,}", text.lower()))


@cache
def _words_of_test(test):
    code = test.item.function.__code__
    constants = (each for each in code.co_consts if isinstance(each, (str, tuple)))
    return _words(f"{test.item.nodeid} {code.co_names} {[*constants]}")


def _in_order(tests, function, mutant, killers):
    """Prefer tests that are quick, killed mutants nearby, name what changed, and are unalike."""
    old, _, new = mutant.change.partition("  ->  ")
    words = _words(old) - _words(new) or _words(old)
    uses = Counter(word for test in tests for word in words & _words_of_test(test))
    here, in_file = killers[function.place], killers[function.file]
    names, paths, ranks = Counter(), Counter(), {}
    for test in sorted(tests, key=lambda test: (-here[test.item.nodeid], test.cpu)):
        nodeid, path = test.item.nodeid, test.lines.get(function.place)
        name = nodeid.partition("[")[0]
        names[name] += 1
        paths[path] += 1
        likelihood = 1 + 100 * here[nodeid] + 5 * (nodeid in in_file)
        likelihood += sum(200 / uses[word] for word in words & _words_of_test(test))
        repetition = names[name] * paths[path] ** 0.5
        ranks[test] = cost(test.cpu, test.wall) * repetition / likelihood
    return sorted(ranks, key=ranks.get)


def _try(function, code, tests, budget):
    """Return how many of the tests passed within the budget, and the one that failed, if any."""

    def work(send):
        function.replace(code)
        elapsed = stopwatch()
        for count, test in enumerate(tests, 1):
            run_test(test.item, test.limit, send)
            if cost(*elapsed()) > budget:
                return count
        return len(tests)

    count, failed = in_fork(tests[0].item.config, work)
    if not failed:
        return count, None
    return next((at, test) for at, test in enumerate(tests) if test.item.nodeid == failed)


def try_mutants(function, mutants, tests, killers, budget):
    """Yield a result for each of ``mutants``, which come with the keys of the tests to skip.

    A test kills a mutant only if it fails twice, the second time alone, and passes alone when the
    function is replaced by itself. So neither a flaky test nor the replacing counts as a kill.
    """

    @cache
    def passes_control(test):
        return not _try(function, function.code, [test], budget)[1]

    place, version = function.place, function.version
    for mutant, skipped in mutants:
        lines = function.lines_of(mutant)
        reaching = [test for test in tests if test.reaches(place, version, lines)]
        ordered = _in_order(reaching, function, mutant, killers)
        queue = [test for test in ordered if test.key not in skipped]
        killer, passed, unsure, elapsed = None, [], [], stopwatch()
        while queue and not killer and len(unsure) < 5:
            count, failed = _try(function, mutant.code, queue, budget)
            passed += queue[:count]
            if not failed:
                break
            if _try(function, mutant.code, [failed], budget)[1] and passes_control(failed):
                killer = failed.item.nodeid
                killers[place][killer] += 1
                killers[function.file][killer] += 1
            else:
                unsure.append(failed.item.nodeid)
            queue = queue[count + 1 :]
        yield {
            "id": mutant.id,
            "place": place,
            "killer": killer,
            "passed": [] if killer else [test.key for test in passed],
            "reaching": len(reaching),
            "unsure": unsure,
            "seconds": round(elapsed()[1], 2),
        }
