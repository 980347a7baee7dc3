"""Tells whether a sync router can block.

A router may call a model, so in an async run it belongs in a worker thread. But the trip
there costs ten times what a step does, and most routers only look at the state. Reading their
bytecode shows that: a function that calls nothing but a few builtins cannot be waiting on I/O.
"""

import builtins
import dis
from types import CodeType, FunctionType
from typing import Any

from surestep.types import Send

_BUILTINS = "abs all any bool enumerate float getattr hasattr int isinstance len max min range str"
_CALLABLES = (Send, KeyError, ValueError, *(getattr(builtins, name) for name in _BUILTINS.split()))
_STRING_METHODS = {"endswith", "lower", "startswith", "strip", "upper"}
_CALLS = {"CALL", "CALL_KW", "CALL_FUNCTION_EX"}

VETTED_MODULES: set[str] = set()
"""Modules whose routers are known only to look at the state, whatever they call to do it."""


def is_harmless(function: Any) -> bool:
    if type(function) is not FunctionType or not function.__code__.co_argcount:
        return False
    code = function.__code__
    vetted = function.__globals__.get("__name__") in VETTED_MODULES
    return vetted or _only_known_calls(code, function, code.co_varnames[0])


def _only_known_calls(code: CodeType, function: FunctionType, state: str) -> bool:
    """Require every call to be accounted for by a callee that is known to be harmless."""
    unknown, previous = 0, None
    for op in dis.get_instructions(code):
        if op.opname in _CALLS:
            unknown += 1
        elif op.opname == "IMPORT_NAME":
            return False
        elif isinstance(op.argval, CodeType):
            if op.argval.co_name == "<lambda>" or not op.argval.co_name.startswith("<"):
                return False
            if not _only_known_calls(op.argval, function, state):
                return False
            unknown -= 1  # a comprehension is called once
        elif op.opname == "LOAD_GLOBAL" and (op.arg or 0) & 1:  # the low bit marks a callee
            callee = function.__globals__.get(op.argval, getattr(builtins, op.argval, None))
            unknown -= any(callee is known for known in _CALLABLES)
        elif op.opname == "LOAD_METHOD" or (op.opname == "LOAD_ATTR" and "NULL" in op.argrepr):
            # `get` only on the state itself: on anything else it may be an HTTP request.
            unknown -= op.argval in _STRING_METHODS or (op.argval == "get" and previous == state)
        previous = op.argval if op.opname.startswith(("LOAD_FAST", "LOAD_DEREF")) else None
    return unknown == 0
