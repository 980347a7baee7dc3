"""`check_properties`. This module can be imported without Hypothesis."""

from __future__ import annotations

import inspect
import os
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import attrs

from surestep._core.action import is_async
from surestep._extras import needs_extra
from surestep.testing._properties.story import Story
from surestep.testing._trials import GraphSource, Subject
from surestep.testing._values import listing

_STEPS = 500
"""The recursion limit, unless one is given. The usual limit would make each endless loop slow."""
_PATIENCE = 2.0
"""Tasks that overlap make a story hard to repeat, so a slow task is given a long time."""


@attrs.frozen
class PropertyReport:
    """What a `check_properties` that passed has covered."""

    stories: int
    """How many different stories it tried."""
    cut_short: int
    """How many of those it left unfinished at ``max_turns``."""
    unreached_nodes: tuple[str, ...]
    unreached_edges: tuple[str, ...]
    """Declared edges, as ``"a -> b"``, that were never taken although their source ran."""
    uncalled_tools: tuple[str, ...]
    """Tools that no model asked for, or that a property looked for and no story called."""
    played_tools: tuple[str, ...]
    """The tools whose code did not run, and whose results were made up."""
    bypassed_tools: tuple[str, ...]
    """Tools that a model asked for, where no LangChain tool was then called.

    A node may have refused the call or dealt with it itself. `Story.tool_calls` has none of these.
    """

    def __str__(self) -> str:
        lines = [f"The properties held in {self.stories} different stories."]
        for heading, names in (
            ("Nodes never reached", self.unreached_nodes),
            ("Edges never taken", self.unreached_edges),
            ("Tools never called", self.uncalled_tools),
            ("Tools asked for, but not called as LangChain tools", self.bypassed_tools),
            ("Tools that were played, not run", self.played_tools),
        ):
            lines += [f"{heading}: {listing(names, 30)}."] * bool(names)
        lines += [f"Stories cut short at max_turns: {self.cut_short}."] * bool(self.cut_short)
        return "\n".join(lines)


def check_properties(
    graph: GraphSource,
    input: Any,
    *properties: Callable[[Story], Any],
    answers: Any = None,
    follow_ups: Any = None,
    text: Any = None,
    tool_results: Mapping[str, Any] | None = None,
    run_tools: Collection[str] | bool = False,
    allow_hosts: Collection[str] = (),
    without: Collection[str] = (),
    ignore: Collection[str | type[Exception]] = (),
    config: Any = None,
    context: Any = None,
    reset: Callable[[], object] | None = None,
    max_stories: int = 200,
    max_turns: int = 40,
    seed: int = 0,
    replay: Mapping[str, Sequence[Any]] | None = None,
    save: str | os.PathLike[str] | None = None,
) -> PropertyReport:
    """Search for a run that breaks a property, with Hypothesis as the model, tools and person.

    No LangChain chat model or tool is really called, and the network is shut off. It also checks
    that a run raises no error of its own, ends within its limit, leaves no tool call open, writes
    no unknown key, and does not hand a reducer its own list again. It prints its report.

    Below, *options* are a list of the values that are possible, or a Hypothesis strategy.

    Args:
        graph: A compiled graph, or a function that builds one, which is called for each story.
        input: The input, or a strategy for inputs.
        properties: Functions of a `Story`, which assert something or return a bool.
        answers: Options for the answer to an ``interrupt()``, or a function from its question to
            options. By default, whatever fits the question's ``response_schema``.
        follow_ups: Options for more input, which the person may send whenever no run is going on.
        text: Options for the text that the model writes, in its replies and in arguments.
        tool_results: By tool, options for its result, or a function from its arguments to options.
        run_tools: The names of the tools whose own code is to run, or True for all.
        allow_hosts: The hosts that the graph may connect to.
        without: Any of "parallel calls", "malformed calls", "model errors", "tool errors",
            "reordering", "stops" and "crashes".
        ignore: State keys, tools and exception classes for the built-in properties to pass over.
        config: As for ``invoke``.
        context: As for ``invoke``.
        reset: Called before each story, to put fakes and shared objects back as they were.
            By default that is done for the variables, lists, dicts and sets that the nodes name.
        max_stories: How many stories to try.
        max_turns: After so many replies and answers, a story is cut short, which is no failure.
        seed: Another seed tries other stories.
        replay: From a failure's message: try only this story.
        save: A SQLite file in which to keep the story that fails, for ``surestep inspect``.

    Raises:
        AssertionError: With the shortest story that was found to break a property.
    """
    __tracebackhide__ = True
    with needs_extra("testing", "check_properties"):
        from surestep.testing._properties.choices import Choices
        from surestep.testing._properties.search import Stories, tell
        from surestep.testing._properties.setting import Setting

    if not all(map(callable, properties)):
        raise TypeError("Each property must be a function of a story. Give options by keyword.")
    if any(is_async(it) or inspect.isgeneratorfunction(it) for it in properties):
        raise TypeError("A property must be a plain function: not async, and not a generator.")
    if isinstance(allow_hosts, str):
        raise TypeError(f"allow_hosts must be a list, such as [{allow_hosts!r}].")
    if min(max_stories, max_turns) < 1:
        raise ValueError("max_stories and max_turns must be at least 1.")
    subject = Subject(graph, input, (), config, context, reset, patience=_PATIENCE)
    subject.always_saves = subject.first.checkpointer is not False
    limit = min(_STEPS, (subject.first.config or {}).get("recursion_limit", _STEPS))
    subject.config = {"recursion_limit": limit, **(config or {})}
    setting = Setting(
        subject=subject,
        answers=answers,
        follow_ups=follow_ups,
        text=text,
        tool_results=tool_results or {},
        run_tools=run_tools,
        without=without,
        ignore=ignore,
        max_turns=max_turns,
    )
    # A model that repeats itself makes long stories, which are worth most if they reach a limit.
    stubborn = 2 if subject.config["recursion_limit"] < 2 * max_turns else 12
    stories = Stories(setting, properties)
    with stories.staged(allow_hosts):
        if replay is None:
            failure = subject.block_on(lambda: stories.search(seed, max_stories, stubborn))
        else:
            failure = subject.block_on(lambda: stories.play(Choices.of(replay)))
    if failure:
        raise AssertionError(tell(failure, setting, save, seed)) from failure.fault.cause
    if replay is None:
        stories.refuse_emptiness()
    report = PropertyReport(
        len(stories.told),
        len(stories.cut_short),
        stories.coverage.nodes,
        stories.coverage.edges,
        stories.coverage.uncalled_tools,
        tuple(sorted(setting.played_tools)),
        stories.coverage.bypassed_tools,
    )
    print(report)
    return report
