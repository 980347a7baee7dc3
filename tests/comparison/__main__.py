"""Compares `surestep serve` with `langgraph dev`, which is used only as a black box.

Both serve the same projects and get the same requests. Their replies, the order of their events,
and what they give to graphs, factories and handlers must agree, apart from `accepted.RULES`.
It needs uv, with which it installs the pinned `langgraph dev`.
"""

import argparse
import asyncio
import sys
from collections import Counter, defaultdict

from tests.comparison.clients import Client
from tests.comparison.projects import PROJECTS
from tests.comparison.requests import act_at_random
from tests.comparison.servers import install_langgraph_dev, serving

USERS_AT_ONCE = 25
"""`langgraph dev` begins a run up to a second after it was made, so users must overlap."""
REQUESTS_EACH = 30
BRIEF = ["with_auth", "with_every_section"]
SCRIPT = "script"
"""Stands among the seeds of random users for the user who follows the project's script."""


class Report:
    def __init__(self):
        self.comparisons, self.accepted = 0, Counter()
        self.differences = defaultdict(dict)
        """By place and then by user, the first difference that no rule accepts."""

    def add(self, user, difference, rule):
        if rule:
            self.accepted[rule.subject] += 1
        else:
            self.differences[difference.place].setdefault(user, difference)

    def has_difference_for(self, user):
        return any(user in by_user for by_user in self.differences.values())

    def show(self, width):
        for place, by_user in sorted(self.differences.items()):
            user, difference = next(iter(by_user.items()))
            print(f"  {place} (for {len(by_user)} users, first {user})")
            for name in "request", "theirs", "ours":
                print(f"      {name}: {getattr(difference, name)!r:.{width}}")
        print(
            f"  {self.comparisons} comparisons. {self.accepted.total()} differences are accepted. "
            f"Others are in {len(self.differences)} places.",
            flush=True,
        )


async def compare(project, seeds, width):
    """Return the seeds of the users who met a difference."""
    report, places = Report(), asyncio.Semaphore(USERS_AT_ONCE)
    names = {seed: f"{project.name}-{seed}-user" for seed in seeds}

    async def use(seed):
        async with places:
            client = Client(names[seed], servers, report, project.prefix)
            try:
                if seed == SCRIPT:
                    await project.script(client)
                else:
                    await act_at_random(client, REQUESTS_EACH)
            except Exception as error:
                client.compare("The user could not go on", None, repr(error))

    async with serving(project) as servers:
        await asyncio.gather(*map(use, seeds))
    report.show(width)
    return [seed for seed in seeds if report.has_difference_for(names[seed])]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("projects", nargs="*", help=f"of {', '.join(PROJECTS)}; by default, all")
    add("--brief", action="store_true", help="fewer projects and random users, for CI")
    add("--seed", type=int, default=0, help="the first random user's")
    add("--users", type=int, help="how many random users a project gets")
    add("--once", action="store_true", help="also fail on a difference that would not repeat")
    add("--width", type=int, default=300, help="how much of each value is shown")
    arguments = parser.parse_args()
    if unknown := set(arguments.projects) - set(PROJECTS):
        parser.error(f"There is no project {unknown.pop()}.")
    users = (15 if arguments.brief else 60) if arguments.users is None else arguments.users
    install_langgraph_dev()
    failed = []
    for name in arguments.projects or (BRIEF if arguments.brief else PROJECTS):
        project, first = PROJECTS[name], arguments.seed
        seeds = [SCRIPT, *range(first, first + users * project.takes_random_requests)]
        print(name, flush=True)
        seeds = asyncio.run(compare(project, seeds, arguments.width))
        if seeds and not arguments.once:
            # `langgraph dev` has races of its own, and a cron may come due between two requests.
            print(f"{name} again, on new servers, for the users who met a difference", flush=True)
            seeds = asyncio.run(compare(project, seeds, arguments.width))
        failed += [name] if seeds else []
    return f"The servers differ on {', '.join(failed)}." if failed else None


if __name__ == "__main__":
    sys.exit(main())
