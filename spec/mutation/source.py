"""The functions under test, their mutants, and how one is put in place of its function."""

import __future__

import ast
import gc
import hashlib
import json
import os
from functools import cache
from importlib import import_module
from pathlib import Path
from types import CodeType, FunctionType

import attrs

ROOT = Path(__file__).parents[2]
PACKAGE = ROOT / "src" / "surestep"
FOLDERS = ("_core", "_engine", "_storage/ownership")
CACHE = ROOT / ".cache" / "mutation"


def digest(*texts):
    return hashlib.sha256("\0".join(texts).encode()).hexdigest()[:16]


def cached(path, compute):
    """Return the JSON at ``path`` in the cache, computing it if it is missing."""
    path = CACHE / path
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_suffix(f".{os.getpid()}")
        draft.write_text(json.dumps(compute()))
        draft.replace(path)
    return json.loads(path.read_text())


@attrs.frozen
class Mutant:
    id: str
    code: str
    """The whole function, mutated."""
    first: int
    last: int
    change: str


@attrs.frozen(eq=False)
class Function:
    file: str
    name: str
    first: int
    """The line of its first decorator, or else of its ``def``."""
    last: int
    code: str
    mutants: list[Mutant]

    @property
    def place(self):
        return f"{self.file}:{self.name}"

    @property
    def version(self):
        return digest(self.code)

    def lines_of(self, mutant):
        """The lines to reach for ``mutant`` to matter, as bits counted from ``first``."""
        executable = _executable_lines(self.find().__code__)
        lines = {line for line in executable if mutant.first <= line <= mutant.last}
        lines = lines or {max(line for line in executable if line <= mutant.first)}
        return sum(1 << line - self.first for line in lines)

    def find(self):
        return loaded_functions()[str(PACKAGE / self.file), self.first, self.name]

    def replace(self, code):
        """Change the function in place, so that every reference to it sees ``code``."""
        function = self.find()
        old = function.__code__
        tree = ast.increment_lineno(ast.parse(code), self.first - 1)
        definition = tree.body[0]
        definition.decorator_list = []
        if old.co_freevars:
            # The new code must keep the cell of super(), even if the mutation removed the call.
            definition.body += ast.parse("__class__").body
        owner, _, name = self.name.rpartition(".")
        if owner:
            tree = ast.parse(f"class {owner}: pass")
            tree.body[0].body = [definition]
        flags = old.co_flags & __future__.annotations.compiler_flag
        made = {}
        exec(compile(tree, old.co_filename, "exec", flags), function.__globals__, made)
        new = vars(made[owner])[name] if owner else made[name]
        new = getattr(new, "__func__", new)
        function.__code__ = new.__code__
        function.__defaults__, function.__kwdefaults__ = new.__defaults__, new.__kwdefaults__
        for value in function.__globals__.values():
            if isinstance(value, type(loaded_functions)):
                value.cache_clear()


def files():
    paths = (path for folder in FOLDERS for path in (PACKAGE / folder).rglob("*.py"))
    return sorted(path.relative_to(PACKAGE).as_posix() for path in paths)


@cache
def loaded_functions():
    for file in files():
        import_module("surestep." + file[:-3].removesuffix("/__init__").replace("/", "."))
    return {
        (each.__code__.co_filename, each.__code__.co_firstlineno, each.__code__.co_qualname): each
        for each in gc.get_objects()
        if type(each) is FunctionType and each.__code__.co_filename.startswith(str(PACKAGE))
    }


def _executable_lines(code):
    inner = (_executable_lines(each) for each in code.co_consts if isinstance(each, CodeType))
    return {line for _, _, line in code.co_lines() if line}.union(*inner)


def functions_of(file):
    text = (PACKAGE / file).read_text("utf-8")
    rows = cached(f"mutants/{digest(file, text)}.json", lambda: _mutate(file, text))
    return [Function(file, *row, [Mutant(*each) for each in mutants]) for *row, mutants in rows]


def _mutate(file, text):
    import libcst as cst
    from mutmut.mutation.file_mutation import MutationVisitor
    from mutmut.mutation.mutators import mutation_operators
    from mutmut.mutation.pragma_handling import get_ignored_lines

    class Visitor(MutationVisitor):
        def _skip_node_and_children(self, node):
            # mutmut skips decorated functions only because its runner cannot swap them.
            is_decorated = isinstance(node, cst.FunctionDef) and node.decorators
            return not is_decorated and super()._skip_node_and_children(node)

    wrapper = cst.MetadataWrapper(cst.parse_module(text))
    visitor = Visitor(mutation_operators, get_ignored_lines(file, text, wrapper))
    wrapper.visit(visitor)
    positions, show = wrapper.resolve(cst.metadata.PositionProvider), wrapper.module.code_for_node

    definitions = [("", node) for node in wrapper.module.body]
    for _, node in definitions[:]:
        if isinstance(node, cst.ClassDef):
            definitions += [(f"{node.name.value}.", method) for method in node.body.body]
    rows = []
    for prefix, node in definitions:
        if not isinstance(node, cst.FunctionDef):
            continue
        name, bare = prefix + node.name.value, node.with_changes(leading_lines=())
        code, mutants = show(bare), {}
        for each in visitor.mutations:
            if each.contained_by_top_level_function is node:
                mutated = show(bare.deep_replace(each.original_node, each.mutated_node))
                key, span = digest(file, name, code, mutated), each.source_span
                mutants[key] = key, mutated, span.start_line, span.end_line, _change(code, mutated)
        first = positions[node.decorators[0] if node.decorators else node].start.line
        rows.append((name, first, positions[node].end.line, code, [*mutants.values()]))
    return rows


def _shared(old, new):
    """The length of the prefix that two texts share."""
    return next((at for at, (a, b) in enumerate(zip(old, new)) if a != b), min(len(old), len(new)))


def _change(old, new):
    """Show what differs, with a little of what lies around it."""
    old, new = " ".join(old.split()), " ".join(new.split())
    start = _shared(old, new)
    end = _shared(old[start:][::-1], new[start:][::-1])
    old, new = (text[max(start - 25, 0) : len(text) - end + 15] for text in (old, new))
    return "  ->  ".join(t if len(t) < 120 else f"{t[:75]}...{t[-40:]}" for t in (old, new))
