"""Run the benchmarks, and print their tables. The exit status is 1 if a target is missed."""

import argparse
import statistics
import sys
import time

from benchmarks import (
    agents,
    breadth,
    data,
    deployed,
    engine,
    floors,
    limits,
    peers,
    report,
    storage,
    stores,
)
from benchmarks.harness import compare

COMPARED = {
    "engine": engine,
    "agents": agents,
    "storage": storage,
    "breadth": breadth,
    "data": data,
    "stores": stores,
}
SECTIONS = ["deployed", *COMPARED, "floors", "limits", "peers"]

parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
parser.add_argument("sections", nargs="*", metavar="SECTION", help=f"any of {SECTIONS}")
parser.add_argument("-k", default="", metavar="TEXT", help="only workloads with this in their name")
parser.add_argument("--brief", action="store_true", help="deployed: only on the defaults")
parser.add_argument("--publish", action="store_true", help="rewrite the figures in docs/")
options = parser.parse_args()
if set(options.sections) - set(SECTIONS) or ((options.k or options.brief) and options.publish):
    parser.error(f"choose among {SECTIONS}, and publish only whole sections")

missed = []
for section in options.sections or SECTIONS:
    if section == "deployed":
        text, slow = deployed.measure(options.k, brief=options.brief)
        missed += slow
    elif section == "limits":
        measures = [measure for measure in limits.MEASURES if options.k in measure.__name__]
        rows = [row for measure in measures for row in measure()]
        text = report.table(["Measure", "surestep", "LangGraph"], rows)
    elif section == "floors":
        text = report.table(["With no engine", "Time"], floors.measure())
    elif section == "peers":
        rows = [(name, report.duration(cost)) for name, cost in peers.measure().items()]
        text = report.table(["Library", "A step"], rows)
    else:
        # The engine's rows wait for nothing, so their CPU time is their cost, on a noisy host too.
        clock = time.process_time if section == "engine" else time.perf_counter
        results = [compare(w, clock) for w in COMPARED[section].WORKLOADS if options.k in w.name]
        missed += [result.name for result in results if result.missed]
        sizes = not options.k and getattr(COMPARED[section], "SIZES", None)
        text = report.pairs(results, sizes) if sizes else report.comparison(results)
        if section == "engine" and results:
            mean = statistics.geometric_mean(result.ratio for result in results)
            text += f"\n\nThe geometric mean is {mean:.1f} times."
            if mean < engine.MEAN_TARGET and not options.k:
                missed.append("the engine's geometric mean")
            if options.publish:
                (report.DOCS / "benchmarks.svg").write_text(report.chart(results), encoding="utf-8")
    print(f"\n## {section}\n\n{text}", flush=True)
    if options.publish:
        report.publish(section, text)
sys.exit(f"\nMissed: {'; '.join(missed)}" if missed else 0)
