"""Private helpers of LangGraph's prebuilt agent, which programs call to build agents like it."""

from typing import Any

from surestep.nodes import RunnableCallable
from surestep.prebuilt._agent import read_prompt
from surestep.prebuilt._failures import ErrorHandling, ErrorPolicy
from surestep.prebuilt._inputs import value_of


def prompt_runnable(prompt: Any) -> Any:
    """Return a Runnable that makes a model's input from a state, as ``prompt=`` would."""
    first = read_prompt(prompt)
    if not isinstance(first, list):
        return first
    return RunnableCallable(lambda state: [*first, *value_of(state, "messages")], name="Prompt")


def explain_tool_error(e: Exception, *, flag: ErrorHandling) -> Any:
    """Return what ``handle_tool_errors=flag`` tells the model about an error."""
    return ErrorPolicy(flag).explain(e)
