"""Whatever a program can import from LangGraph, it can import here."""

import ast
import re
import site
import subprocess
import sys
import warnings
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Annotated, TypedDict

import langgraph
import pytest

from surestep.compat._left_out import ADVICE
from surestep.compat._names import CONSTANTS, HOMES, find
from surestep.graph import StateGraph
from tests.support.fake_services import child_env
from tests.support.graphs import chain, logs

CENSUS = Path(__file__).with_name("census.txt")
IMPORT_EACH = """
import ast, sys, surestep.compat
surestep.compat.install()
for statement in ast.parse(sys.stdin.read()).body:
    try:
        exec(ast.unparse(statement))
    except Exception as error:
        print(repr(error))
"""


def is_public(dotted):
    return not any(part.startswith("_") for part in dotted.split("."))


@pytest.fixture(scope="module")
def exports():
    """Every name without an underscore in LangGraph's public modules, whoever defined it."""
    found = {}
    for root in langgraph.__path__:
        for path in sorted(Path(root).rglob("*.py")):
            inner = ".".join(path.relative_to(root).with_suffix("").parts).removesuffix(".__init__")
            if is_public(inner) and not {"conformance", "mongodb"} & {*inner.split(".")}:
                with warnings.catch_warnings(action="ignore"):
                    module = import_module(f"langgraph.{inner}")
                    names = filter(is_public, {*vars(module), *getattr(module, "__all__", ())})
                    found[inner] = {name: getattr(module, name) for name in names}
    del found["checkpoint.postgres.base"]["major"], found["checkpoint.postgres.base"]["minor"]
    assert {"graph", "prebuilt", "checkpoint.sqlite.aio", "store.postgres"} <= found.keys()
    return found


def imported_from_other_packages(module):
    for node in ast.walk(ast.parse(Path(module.__file__).read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            source = getattr(node, "module", None) or node.names[0].name
            if source.partition(".")[0] != "langgraph" and not getattr(node, "level", 0):
                yield from (alias.asname or alias.name for alias in node.names)


def failures(python, source):
    command = [python, "-c", IMPORT_EACH]
    done = subprocess.run(command, input=source, env=child_env(), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


def statements(package, exports):
    pairs = ((inner, name) for inner, names in exports.items() for name in ("__name__", *names))
    return "\n".join(f"from {package}.{inner} import {name}" for inner, name in pairs)


def test_every_public_name_imports_under_the_alias(exports):
    assert failures(sys.executable, statements("langgraph", exports)) == []


def test_other_packages_names_are_the_very_same_objects(exports):
    compared, different = 0, set()
    for inner, theirs in exports.items():
        with warnings.catch_warnings(action="ignore"):
            ours = vars(import_module(f"surestep.{inner}"))
            for name in imported_from_other_packages(sys.modules[f"langgraph.{inner}"]):
                if name in theirs and name not in ADVICE:
                    compared += 1
                    found = ours[name] if name in ours else find(f"surestep.{inner}", name)
                    different |= set() if found is theirs[name] else {name}
    # BaseUser must not need the SDK. The others come now from typing, now from typing_extensions.
    assert compared > 500 and different == {"BaseUser", "TypeVar", "TypedDict", "Unpack"}


def test_every_listed_name_imports_without_the_alias(exports):
    listed = {inner: getattr(sys.modules[f"langgraph.{inner}"], "__all__", ()) for inner in exports}
    with warnings.catch_warnings(action="ignore"):
        modules = {inner: import_module(f"surestep.{inner}") for inner in listed if listed[inner]}
        missing = [(m, n) for m in modules for n in listed[m] if not hasattr(modules[m], n)]
    assert missing == []


def test_what_published_packages_import_needs_no_langgraph(bare_python):
    census = CENSUS.read_text()
    *others, last = failures(bare_python, census + "from langgraph.graph import CompiledGraph")
    assert others == []
    assert "cannot import name 'CompiledGraph'" in last


def imports_of_installed_packages():
    """Yield ``(module, name)`` for each name that an agent library here imports from LangGraph."""
    for package in Path(site.getsitepackages()[0]).iterdir():
        if re.match("deepagents|langchain|langgraph_|langmem|trustcall", package.name):
            for path in package.rglob("*.py"):
                if re.search(rb"(from|import) langgraph\b", source := path.read_bytes()):
                    yield from imports_of(source)


def imports_of(source):
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.ImportFrom) and not node.level:
            pairs = [(node.module, alias.name) for alias in node.names]
        else:
            pairs = [(a.name, "__name__") for a in node.names] if type(node) is ast.Import else []
        yield from (pair for pair in pairs if pair[0].partition(".")[0] == "langgraph")


def test_what_installed_packages_import_needs_no_langgraph(bare_python):
    def works_on_langgraph(statement):
        with suppress(ImportError), warnings.catch_warnings(action="ignore"):
            exec(statement, {})
            return True

    found = set(imports_of_installed_packages())
    wanted = [*filter(works_on_langgraph, (f"from {m} import {name}" for m, name in found))]
    assert len(wanted) > 50
    assert failures(bare_python, "\n".join(wanted)) == []
    # A package that begins to import a left-out name may well go on to call it.
    known = {name for _, name in imports_of(CENSUS.read_text())}
    assert {name for _, name in found if name in ADVICE} <= known


def test_the_constants_have_langgraphs_values(exports):
    theirs = vars(import_module("langgraph._internal._constants")).copy()
    for names in exports.values():
        theirs |= names
    assert {name: theirs[name] for name in CONSTANTS} == CONSTANTS


def test_each_name_has_one_meaning():
    assert len({*HOMES, *CONSTANTS, *ADVICE}) == len(HOMES) + len(CONSTANTS) + len(ADVICE)
    for home in HOMES.values():
        assert not home.name or home.name in dir(import_module(home.module))


@pytest.mark.parametrize("use", [list, str, len, "{}".format, lambda sql: sql + " LIMIT 1"])
def test_a_left_out_constant_says_so_when_it_is_read(use):
    with pytest.raises(NotImplementedError, match="does not provide SELECT_SQL"):
        use(find("surestep.checkpoint.postgres.base", "SELECT_SQL"))


@pytest.mark.parametrize("name", ["StreamTransformer", "NodeBuilder", "NamedBarrierValue"])
def test_what_is_left_out_can_be_subclassed_and_says_what_to_use(name):
    kind = find("surestep.stream", name)

    class Mine(kind[int]):
        def __init__(self, argument): ...

    assert issubclass(Mine, find("surestep.pregel", name))
    for used in (kind, Mine):
        with pytest.raises(NotImplementedError, match=f"does not provide {name}") as raised:
            used("argument")
        assert ADVICE[name] in str(raised.value)


def test_a_left_out_channel_is_refused_in_a_schema():
    from surestep.channels import LastValueAfterFinish
    from surestep.managed.base import ManagedValue

    class Step(ManagedValue[int]):
        @staticmethod
        def get(scratchpad): ...

    for marker, advice in [(LastValueAfterFinish, "defer=True"), (Step, "RemainingSteps")]:
        with pytest.raises(NotImplementedError, match=advice):
            StateGraph(TypedDict("State", {"key": Annotated[int, marker]}))


@pytest.mark.parametrize("method", ["attach_node", "attach_edge", "attach_branch", "stream_events"])
def test_left_out_methods_say_what_to_use(method):
    with pytest.raises(NotImplementedError, match=r"compile that again|astream_events"):
        getattr(chain(a=logs("a")).compile(), method)("a", version="v3")
