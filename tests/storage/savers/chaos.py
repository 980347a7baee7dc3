"""Processes race for threads while they, the pooler and the server fail at random.

    python -m tests.storage.savers.chaos postgres --processes 8 --threads 50 --rounds 10

Each thread takes an order, asks for approval and then acts on the answer. Every worker notes in
a journal what it was told had succeeded, and each action. At the end no such order or answer is
missing or doubled, no order was acted on with two answers, and every thread can be continued.
"""

import argparse
import itertools
import logging
import multiprocessing
import operator
import os
import random
import signal
import tempfile
import time
from collections import Counter, defaultdict
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated, TypedDict

from surestep.errors import StorageError, ThreadBusyError, UnknownInterruptError
from surestep.graph import START, StateGraph
from surestep.types import Command, interrupt
from tests.support.postgres import Cluster, Pooler
from tests.support.savers import open_saver, thread


class State(TypedDict):
    order: str
    answer: str
    log: Annotated[list, operator.add]


def note(journal, *words):
    with open(journal, "a") as file:
        file.write(f"{' '.join(words)}\n")


def build(saver, journal):
    def ask(state):
        return {"answer": interrupt(state["order"])}

    def act(state):
        note(journal, "acted", state["order"], state["answer"])
        time.sleep(0.05)
        return {"log": [f"{state['order']}={state['answer']}"]}

    return StateGraph(State).add_sequence([ask, act]).add_edge(START, "ask").compile(saver)


def work(location, lease, threads, journal):
    logging.getLogger("psycopg").setLevel(logging.ERROR)
    graph = build(open_saver(location, lease=lease), journal)
    for number in itertools.count():
        name, config = f"{os.getpid()}.{number}", thread(str(random.randrange(threads)))
        try:
            state = graph.get_state(config)
            if state.interrupts:
                [question] = state.interrupts
                log = graph.invoke(Command(resume={question.id: name}), config)["log"]
                # An answer that comes after another has no effect, and raises nothing.
                was_first = f"{question.value}={name}" in log
                note(journal, "answered" if was_first else "late", question.value, name)
            elif state.next:
                graph.invoke(None, config)
                note(journal, "continued")
            else:
                graph.invoke({"order": name, "log": [name]}, config)
                note(journal, "ordered", name)
        except (ThreadBusyError, UnknownInterruptError, StorageError) as error:
            # Only a saver that has never connected may give up on so short an outage.
            assert not isinstance(error, StorageError) or "Cannot connect" in str(error)
            note(journal, type(error).__name__)
            time.sleep(0.05)


class Workers:
    def __init__(self, count, lease, *arguments):
        self._context = multiprocessing.get_context("forkserver")
        self._context.set_forkserver_preload(["pytest", "surestep.graph", "psycopg_pool"])
        self._lease, self._arguments = lease, arguments
        self._all = [self._start() for _ in range(count)]

    def _start(self):
        location, *rest = self._arguments
        process = self._context.Process(target=work, args=(location, self._lease, *rest))
        process.start()
        return process

    def kill(self):
        _end(self._all.pop(random.randrange(len(self._all))))
        self._all.append(self._start())

    def freeze(self):
        """Stop one for longer than its lease, and let it wake to whatever has happened."""
        pid = random.choice(self._all).pid
        os.kill(pid, signal.SIGSTOP)
        time.sleep(1.5 * self._lease)
        os.kill(pid, signal.SIGCONT)

    def end(self):
        with ExitStack() as stack:
            while self._all:
                stack.callback(_end, self._all.pop())


def _end(process):
    process.kill()
    process.join()
    assert process.exitcode == -signal.SIGKILL, "A worker met an unexpected error."


def faults_of(cluster, pooler):
    def drop_connections():
        cluster.execute(
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity "
            "WHERE backend_type = 'client backend' AND pid <> pg_backend_pid()"
        )

    def restart_pooler():
        pooler.stop()
        pooler.start()

    return [drop_connections, restart_pooler, cluster.restart]


def run(kind, *, processes, threads, rounds, lease):
    """Bring about each fault ``rounds`` times. Check the outcome, and return a count of events."""
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        location = direct = str(folder / "threads.db")
        journal, faults = folder / "journal", []
        if kind == "postgres":
            cluster = stack.enter_context(Cluster())
            pooler = stack.enter_context(Pooler(cluster))
            direct, location = cluster.url(), pooler.in_front_of(cluster.url())
            faults = faults_of(cluster, pooler)
        journal.touch()
        workers = Workers(processes, lease, location, threads, journal)
        stack.callback(workers.end)
        faults = [*faults, workers.kill, workers.kill, workers.freeze] * rounds
        for fault in random.sample(faults, len(faults)):
            await_answers(journal, processes)
            fault()
        await_answers(journal, processes)
        workers.end()
        graph = build(stack.enter_context(open_saver(direct)), journal)
        log = []
        for config in map(thread, map(str, range(threads))):
            if graph.get_state(config).created_at:
                log += graph.invoke(None, config)["log"]
        events = [line.split() for line in journal.read_text().splitlines()]
    check(log, events)
    return Counter(event for event, *_ in events) + Counter(f.__name__ for f in faults)


def await_answers(journal, more):
    wanted, deadline = journal.read_text().count("answered") + more, time.monotonic() + 90
    while journal.read_text().count("answered") < wanted:
        assert time.monotonic() < deadline, "The workers have stopped making progress."
        time.sleep(random.uniform(0.05, 0.3))


def check(log, events):
    assert len(log) == len(set(log)), "An update was applied twice."
    approved = [entry.partition("=")[0] for entry in log if "=" in entry]
    assert len(approved) == len(set(approved)), "An order was approved twice."
    stored, answers = set(log), defaultdict(set)
    for event, *words in events:
        if event in ("ordered", "answered"):
            assert "=".join(words) in stored, f"An update was lost: {words}"
        elif event == "late":
            assert "=".join(words) not in stored, f"An answer that had no effect acted: {words}"
        elif event == "acted":
            answers[words[0]].add(words[1])
    assert all(len(given) == 1 for given in answers.values()), "Two answers were acted on."


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("kind", choices=["sqlite", "postgres"])
    for option, default in {"processes": 8, "threads": 50, "rounds": 10, "lease": 2.0}.items():
        parser.add_argument(f"--{option}", type=type(default), default=default)
    print(dict(run(**vars(parser.parse_args()))))
