"""What the user has said that the model, the tools and the person may do."""

from __future__ import annotations

import inspect
import re
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from typing import Any

import attrs
from hypothesis import strategies as st

from surestep._core.action import annotations_of
from surestep.testing._code import tools_within
from surestep.testing._properties.choices import Strategy
from surestep.testing._properties.replies import ERROR, Request
from surestep.testing._properties.schemas import Stock
from surestep.testing._strategies import strategy_for
from surestep.testing._trials import Subject
from surestep.types import Interrupt

TROUBLES = (
    "parallel calls",
    "malformed calls",
    "model errors",
    "tool errors",
    "reordering",
    "stops",
    "crashes",
)
Options = Sequence[Any] | Strategy


def strategy_of(options: Any, name: str) -> Strategy:
    if isinstance(options, st.SearchStrategy):
        return options
    if not (isinstance(options, list | tuple) and options):
        raise TypeError(
            f"{name} takes a list of the values that are possible, or a Hypothesis strategy, "
            f"not {options!r}."
        )
    return st.sampled_from(options)


@attrs.define(kw_only=True)
class Setting:
    subject: Subject
    answers: Any
    follow_ups: Any
    text: Any
    tool_results: Mapping[str, Any]
    run_tools: Collection[str] | bool
    without: Collection[str]
    ignore: Collection[Any]
    max_turns: int

    played_tools: set[str] = attrs.field(init=False, factory=set)
    """The tools whose results have been made up from nothing."""
    working_tools: set[str] = attrs.field(init=False)
    """The tools that have code to run."""
    _stock: Stock = attrs.field(init=False)
    _replies: dict[str, Strategy] = attrs.field(init=False, factory=dict)
    _results: dict[str, Strategy] = attrs.field(init=False, factory=dict)

    def __attrs_post_init__(self) -> None:
        for name in ("run_tools", "without", "ignore"):
            if isinstance(given := getattr(self, name), str | type):
                raise TypeError(f"{name} must be a list, such as [{given!r}].")
        if unknown := set(self.without) - set(TROUBLES):
            raise ValueError(f"without cannot take {min(unknown)!r}. It takes {list(TROUBLES)}.")
        if self.follow_ups is not None:
            self.follow_ups = strategy_of(self.follow_ups, "follow_ups")
        text = None if self.text is None else strategy_of(self.text, "text")
        self._stock = Stock.of(self.subject.first, self.subject.input, text)
        tools = tools_within(self.subject.first)
        self.working_tools = {it.name for it in tools if not inspect.isclass(_function_of(it))}

    @property
    def is_built_afresh(self) -> bool:
        return self.subject.source is not self.subject.first

    @property
    def ignored_errors(self) -> tuple[type, ...]:
        return tuple(kind for kind in self.ignore if isinstance(kind, type))

    def replies_to(self, request: Request) -> Strategy:
        if (key := repr(request)) not in self._replies:
            self._replies[key] = request.replies(self._stock, self.without)
        return self._replies[key]

    def answers_to(self, question: Interrupt[Any]) -> Options:
        if self.answers is not None:
            return self.answers(question.value) if callable(self.answers) else self.answers  # type: ignore[no-any-return]
        if question.response_schema:
            return self._stock.fitting(question.response_schema)
        raise ValueError(
            f"The graph asks {question.value!r}. Say what a person might answer, as in "
            "answers=[True, False], or give interrupt() a response_schema."
        )

    def runs(self, name: str) -> bool:
        if isinstance(self.run_tools, bool):
            return self.run_tools and name not in self.tool_results
        return name in self.run_tools

    def results_of(self, tool: Any, args: dict[str, Any]) -> Options:
        """Return the results that a call of a tool may have."""
        if self.runs(tool.name):
            return [None]
        if (given := self.tool_results.get(tool.name)) is not None:
            return given(**args) if callable(given) else given  # type: ignore[no-any-return]
        if tool.name not in self._results:
            self.played_tools.add(tool.name)
            self._results[tool.name] = self._made_up_results(tool)
        return self._results[tool.name]

    def _made_up_results(self, tool: Any) -> Strategy:
        returns = annotations_of(_function_of(tool))[1]
        # A made-up Command or ToolMessage would not answer the call. LangChain wraps text properly.
        if returns not in (None, str, Any) and not re.search("Command|Message", repr(returns)):
            with suppress(Exception):  # Hypothesis cannot make every type.
                results = strategy_for(returns)
                results.validate()
                return results
        return self._stock.text

    def outcomes(self, results: Options) -> Strategy:
        result = strategy_of(results, "tool_results").map(lambda value: {"result": value})
        if "tool errors" in self.without:
            return result
        return st.builds(lambda it, roll: ERROR if roll == 9 else it, result, st.integers(0, 9))


def _function_of(tool: Any) -> Any:
    return getattr(tool, "func", None) or getattr(tool, "coroutine", None) or tool._run
