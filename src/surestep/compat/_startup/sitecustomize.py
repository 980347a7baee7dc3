"""Installs the alias as Python starts. ``compat.install`` puts this folder on ``PYTHONPATH``."""

import importlib.machinery
import importlib.util
import os
import sys

_HERE = os.path.dirname(os.path.abspath(__file__))
sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != _HERE]

# The program may start tools from another environment, which has no surestep to give them.
if importlib.util.find_spec("surestep"):
    try:
        importlib.import_module("surestep.compat").install()
    except RuntimeError as error:  # Python would print it, and carry on with LangGraph.
        sys.exit(f"surestep: {error}")

# Python runs only one sitecustomize, so run the next on the path, which this file hides.
if (_hidden := importlib.machinery.PathFinder.find_spec(__name__)) and _hidden.loader:
    sys.modules[__name__] = importlib.util.module_from_spec(_hidden)
    _hidden.loader.exec_module(sys.modules[__name__])
