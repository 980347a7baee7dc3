"""``surestep check``."""

from __future__ import annotations

import argparse
from functools import partial
from typing import TYPE_CHECKING, Any

from surestep.cli import CommandError
from surestep.cli._load import TARGET_HELP, load_graph

if TYPE_CHECKING:
    from surestep.pregel import Pregel

Rule = tuple[str, str, str]
_RULES = {
    "always-before": "B never starts until A has finished",
    "always-after": "a run in which A finishes does not end until B has followed it",
    "never-both": "no run has both A and B",
}


def register(commands: Any) -> None:
    summary = "find faults in a graph's shape, without running it"
    parser = commands.add_parser(
        "check",
        help=summary,
        description=summary,
        epilog="The exit status is 1 for a fault or a rule that is not proved, and 2 if it "
        "cannot check.",
    )
    parser.add_argument("graph", help=TARGET_HELP)
    rules = parser.add_argument_group("rules", "each may be given several times")
    rules.add_argument("--tlc", action="store_true", help="check the rules on every path, with TLC")
    for name, meaning in _RULES.items():
        rules.add_argument(
            f"--{name}",
            dest="rules",
            action="append",
            type=partial(_rule, name),
            metavar="A:B",
            help=meaning,
        )
    rules.add_argument(
        "--timeout", type=float, default=300, metavar="SECONDS", help="for each rule (default 300)"
    )
    parser.set_defaults(run=_check, rules=[])


def _rule(name: str, text: str) -> Rule:
    a, _, b = text.partition(":")  # no node's name holds a colon
    if not a or not b or a == b:
        raise argparse.ArgumentTypeError(f"name two nodes, such as approve:pay, not {text!r}")
    return name, a, b


def _check(arguments: argparse.Namespace) -> int:
    from surestep.testing import check_graph

    if arguments.tlc and not arguments.rules:
        raise CommandError("--tlc needs a rule to check, such as --always-before approve:pay.")
    if arguments.rules and not arguments.tlc:
        raise CommandError(f"--{arguments.rules[0][0]} is checked by TLC. Add --tlc.")
    graph = load_graph(arguments.graph)
    findings = check_graph(graph)
    for finding in findings:
        print(finding)
    for note in findings.unchecked:
        print(f"not checked: {note}")
    faults = len(findings)
    if arguments.rules:
        faults += _check_rules(graph, arguments.rules, arguments.timeout)
    print(f"{arguments.graph}: {faults or 'no'} fault{'s' * (faults != 1)} found.")
    return 1 if faults else 0


def _check_rules(graph: Pregel[Any, Any, Any, Any], rules: list[Rule], timeout: float) -> int:
    """Print each rule's verdict, and count the rules that are broken or not proved."""
    from surestep.graph.state import CompiledStateGraph
    from surestep.testing._rules import Model
    from surestep.testing._tlc import TlcError
    from surestep.testing._values import listing

    if not isinstance(graph, CompiledStateGraph):
        raise CommandError("An entrypoint declares no edges, so TLC has no paths to check.")
    nodes = [name for name in graph.topology.nodes if name != graph.topology.entry]
    for name in (name for _, *pair in rules for name in pair):
        if name not in nodes:
            raise CommandError(f"The graph has no node {name!r}. It has {listing(nodes, 30)}.")
    model, failed = Model(graph), 0
    for rule, a, b in rules:
        try:
            ruling = model.check(rule, a, b, timeout)
        except TlcError as error:
            raise CommandError(str(error)) from error
        print(f"{rule} {a}:{b} {ruling.text}")
        failed += not ruling.holds
    return failed
