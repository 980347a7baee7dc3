"""Makes ``import langgraph...`` give surestep, once `install` has been called."""

import importlib
import importlib.util
import sys


class _Alias:
    def find_spec(self, name, path=None, target=None):
        if name.partition(".")[0] != "langgraph":
            return None
        if importlib.util.find_spec("surestep" + name.removeprefix("langgraph")) is None:
            raise ModuleNotFoundError(f"No module named {name!r}", name=name)
        return importlib.util.spec_from_loader(name, self)

    def create_module(self, spec):
        return None

    def exec_module(self, module):
        name = module.__name__
        sys.modules[name] = importlib.import_module("surestep" + name.removeprefix("langgraph"))


def install():
    if not any(isinstance(finder, _Alias) for finder in sys.meta_path):
        sys.meta_path.insert(0, _Alias())
