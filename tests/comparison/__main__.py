"""Compares `surestep serve` with `langgraph dev`, which is used only as a black box.

Both serve the same projects and get the same requests. Their replies, the order of their events,
and what they give to graphs, factories and handlers must agree, apart from `accepted.RULES`.
"""

import argparse
import asyncio
import sys
from collections import Counter, defaultdict

from tests.comparison.clients import Client
from tests.comparison.projects import PROJECTS
from tests.comparison.requests import act_at_random
from tests.comparison.servers import LANGGRAPH, SURESTEP, serving

USERS_AT_ONCE = 25
"""`langgraph dev` begins a run up to a second after it was made, so users must overlap."""


class Report:
    def __init__(self):
        self.comparisons, self.sent = 0, defaultdict(list)
        self.accepted, self.counts, self.examples = Counter(), Counter(), {}

    def add(self, user, difference, rule):
        if rule:
            self.accepted[rule] += 1
        else:
            self.counts[difference.place] += 1
            self.examples.setdefault(difference.place, (user, difference, len(self.sent[user])))

    def show(self, width):
        for place, (user, difference, _) in sorted(self.examples.items()):
            print(f"{place} ({self.counts[place]} times, first for {user})")
            for name in "request", "theirs", "ours":
                print(f"    {name}: {getattr(difference, name)!r:.{width}}")
        print(
            f"{self.comparisons} comparisons. {self.accepted.total()} differences are accepted, "
            f"and {self.counts.total()} are not."
        )


async def compare(project, seeds, requests, report):
    places = asyncio.Semaphore(USERS_AT_ONCE)

    async def use(seed, script):
        async with places:
            await script(Client(f"{project.name}-{seed}-user", servers, report, project.prefix))

    async with serving(LANGGRAPH, project) as theirs, serving(SURESTEP, project) as ours:
        servers = theirs, ours
        for server in servers:
            assert server.has_started, f"A server refused {project.name}:\n{server.log[-3000:]}"
        seeds = seeds if project.takes_random_requests else ()
        await asyncio.gather(
            use("script", project.script),
            *(use(seed, lambda client: act_at_random(client, requests)) for seed in seeds),
        )
        open(f"/tmp/team/oracle/scratch/{project.name}.log", "w").write(theirs.log + ours.log)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("projects", nargs="*", help="by default, all")
    add("--brief", action="store_true", help="fewer random users, for CI")
    add("--seed", type=int, default=0, help="the first random user's")
    add("--users", type=int, help="how many random users each project gets")
    add("--width", type=int, default=300, help="how much of each value is shown")
    arguments = parser.parse_args()
    users = (25 if arguments.brief else 300) if arguments.users is None else arguments.users
    seeds, report = range(arguments.seed, arguments.seed + users), Report()
    for project in PROJECTS:
        if project.name in (arguments.projects or [project.name]):
            asyncio.run(compare(project, seeds, 30, report))
    report.show(arguments.width)
    import pickle

    pickle.dump(
        (report.counts, report.examples, report.sent),
        open("/tmp/team/oracle/scratch/report.pkl", "wb"),
    )
    return bool(report.examples)


if __name__ == "__main__":
    sys.exit(main())
