"""Carries out a story's moves, and checks the promises after each.

The thread must look like the calm twin's, and the ledger must show no act that the twin's lacks.
"""

import asyncio
from collections import Counter
from itertools import count

from tests.stories.troubles import (
    AtNode,
    AtStatement,
    Crash,
    Drain,
    FullDisk,
    Ledger,
    LostConnection,
    Meanwhile,
    Stop,
)
from tests.stories.twin import Answer, Continue, Edit, Input, calm_twin, request_for
from tests.stories.worlds import Served, until
from tests.support.building import build


class Teller:
    def __init__(self, program, asynchronous, world_class, database):
        self.program, self.is_async, self.ledger = program, asynchronous, Ledger()
        self.world = world_class(
            build(program, asynchronous=asynchronous, log=self.ledger), database
        )
        self._words = (f"w{number}" for number in count())

    def word(self):
        return next(self._words)

    async def begin(self):
        await self.world.start()
        await self._start_over()

    async def _start_over(self):
        self.intents, self.past, self._twins_acts = [], [await self.world.look()], Counter()
        self.ledger.returned.clear()
        assert self.past[0].checkpoint_id is None, "A deleted thread has left checkpoints."
        if isinstance(self.world, Served):
            assert await self.world.crons() == [], "A deleted thread has left crons."
            await self.world.add_cron({"input": {}})

    # Moves

    async def go_on(self, trouble=None, which=0, form="id"):
        """Do what the thread waits for: answer, pass a breakpoint, or give new input."""
        seen = self.past[-1]
        if questions := sorted(seen.questions):
            intent = Answer(questions[which % len(questions)], self.word())
        else:
            intent = Continue() if seen.next else Input(self.word())
        await self.tell(intent, trouble, form)

    async def give_input(self, trouble=None):
        await self.tell(Input(self.word()), trouble)

    async def answer_old_question(self, trouble=None, which=0):
        # An old checkpoint shows only the questions that were asked last at it.
        ids = [seen.checkpoint_id for seen in self.past]
        old = [
            number
            for number, seen in enumerate(self.past[:-1])
            if seen.questions and ids.count(seen.checkpoint_id) == 1
        ]
        if old:
            after = old[which % len(old)]
            await self.tell(Answer(min(self.past[after].questions), self.word(), after), trouble)

    async def edit(self, which):
        intent = Edit(self.word(), self.program.nodes[which % len(self.program.nodes)].name)
        await self.world.edit({"log": [intent.text]}, intent.as_node)
        await self._check([intent])

    async def delete(self):
        await self.world.delete()
        await self._start_over()

    async def fire_cron(self, trouble):
        world, intent = self.world, Input(self.word())
        cron_id = await world.add_cron(request_for(intent, self.past))
        if isinstance(trouble, Crash | LostConnection):
            world.fuse.arm(trouble)
        world.make_due(cron_id)

        async def its_runs():
            return [run for run in await world.runs() if run["metadata"].get("cron_id") == cron_id]

        await until(its_runs, "a cron to fire")
        assert await world.outcome((await its_runs())[0]["run_id"]) == "success"
        await self._calm_down()
        assert len(await its_runs()) == 1
        await self._check([intent], may_repeat=isinstance(trouble, Crash))

    # Troubles

    async def tell(self, intent, trouble, form="id"):
        world, seen, named = self.world, self.past[-1], request_for(intent, self.past)
        request = dict(named)
        if isinstance(intent, Answer) and intent.after is None:
            if form != "id" and len(seen.questions) == 1:
                request["command"] = {"resume": intent.value}
            if form == "checkpoint":
                request["checkpoint"] = {"checkpoint_id": seen.checkpoint_id}
        # To continue a thread by hand is to pass any breakpoint that a subgraph has reached.
        inner_stops = any(graph.before or graph.after for graph in [*self.program.walk()][1:])
        if inner_stops and isinstance(trouble, Stop | FullDisk | Drain):
            trouble = None
        if isinstance(trouble, AtStatement):
            world.fuse.arm(trouble)
        elif isinstance(trouble, AtNode):
            self.ledger.hold_at(trouble.number)
        id = await world.send(request)
        if isinstance(trouble, AtNode) and await self._is_held(id):
            if isinstance(trouble, Stop):
                return await self._stop(intent, named, id, trouble)
            if isinstance(trouble, Meanwhile):
                return await self._meanwhile(intent, request, id, trouble.what)
            await world.drain(self.ledger.release)
        outcome = await world.outcome(id)
        await self._calm_down()
        if outcome != "success" and isinstance(trouble, FullDisk):
            assert "disk is full" in outcome, outcome
            assert max(Counter(self.ledger.returned).values(), default=0) <= self._most_acts(intent)
            outcome = await self._send_what_is_left(named, id)
        assert outcome == "success", outcome
        await self._check([intent], may_repeat=isinstance(trouble, Crash | FullDisk))

    async def _is_held(self, id):
        async def is_held_or_over():
            return self.ledger.held or await self.world.has_ended(id)

        await until(is_held_or_over, "a node")
        return self.ledger.held is not None

    async def _calm_down(self):
        self.ledger.release()
        self.world.fuse.trouble = None
        if self.world.fuse.is_dead:
            await self.world.restart()

    def _most_acts(self, intent):
        acts = calm_twin(self.program, [*self.intents, intent])[1] - self._twins_acts
        return max(acts.values(), default=0)

    async def _run(self, request):
        return await self.world.outcome(await self.world.send(request))

    async def _send_what_is_left(self, request, id):
        now = await self.world.look()
        if now.run_id == id:
            return await self._run({}) if self._has_work(now) else "success"
        return await self._run(request)

    def _has_work(self, seen):
        return bool(seen.next)

    async def _stop(self, intent, request, id, trouble):
        world, then = self.world, trouble.then
        if then == "roll back":
            return await self._roll_back(id, trouble.by_strategy)
        if not (isinstance(intent, Answer) and intent.after is None):
            then = "continue"
        other = intent._replace(value=self.word()) if then == "answer otherwise" else intent
        following = {} if then == "continue" else request_for(other, self.past)
        if trouble.by_strategy:
            second = await world.send(following | {"multitask_strategy": "interrupt"})
        else:
            await world.stop(id, "interrupt")
        await self._let_stop_arrive(id)
        await world.outcome(id)
        acts, answers = len(self.ledger.returned), len(self.ledger.answers)
        if not trouble.by_strategy:
            second = await world.send(following)
        outcome = await world.outcome(second)
        if other is intent:
            assert outcome == "success", outcome
            return await self._check([intent], may_repeat=True)
        is_unfinished = self.is_async and intent.question.startswith(f"{self.ledger.held}?")
        if outcome != "success":  # To refuse an answer is safe, but only a late one may be refused.
            assert "UnknownInterruptError" in outcome and not is_unfinished, outcome
            assert trouble.by_strategy or len(self.ledger.returned) == acts
            assert await self._run({}) == "success"
            return await self._check([intent], may_repeat=True)
        used = self.ledger.answers[answers:]
        assert trouble.by_strategy or (intent.question, intent.value) not in used, (
            "Acted on the old answer."
        )
        await self._check([other], may_repeat=True, first=intent)

    async def _let_stop_arrive(self, id):
        """A sync node cannot be cancelled, so it must return once the Stop has reached its run."""
        if self.is_async:
            await until(lambda: self.world.has_ended(id), "a run to stop")
        else:
            await asyncio.sleep(0.01)
        self.ledger.release()

    async def _roll_back(self, id, by_strategy):
        intents = [Input(self.word())] if by_strategy else []
        if by_strategy:
            request = request_for(intents[0], self.past) | {"multitask_strategy": "rollback"}
            second = await self.world.send(request)
        else:
            await self.world.stop(id, "rollback")
        await self._let_stop_arrive(id)
        assert await self.world.outcome(id) == "stopped"
        assert not by_strategy or await self.world.outcome(second) == "success"
        self.ledger.returned.clear()  # What the run did outside the thread cannot be taken back.
        await self._check(intents)

    async def _meanwhile(self, intent, request, id, what):
        world, extra = self.world, Input(self.word())
        if what == "click twice" and "command" in request and "checkpoint" not in request:
            second = await world.send(request)
            self.ledger.release()
            assert await world.outcome(id) == "success"
            outcome = await world.outcome(second)
            assert outcome == "success" or "UnknownInterruptError" in outcome, outcome
            return await self._check([intent])
        if what in ("delete", "expire"):
            return await self._lose_thread(id, what)
        strategy = "enqueue" if what == "click twice" else what
        second = await world.send(request_for(extra, self.past) | {"multitask_strategy": strategy})
        assert (second is None) == (what == "reject")
        if what == "interrupt":  # How far the first run got is a matter of chance.
            await self._let_stop_arrive(id)
            assert await world.outcome(second) == "success"
            assert (await world.look()).values["log"].count(extra.text) == 1
            return await self.delete()
        self.ledger.release()
        assert await world.outcome(id) == "success"
        if second is None:
            return await self._check([intent])
        assert await world.outcome(second) == "success"
        self.intents.append(intent)
        self.past.append(self.past[0])  # Nobody saw the thread between the two runs.
        await self._check([extra])

    async def _lose_thread(self, id, how):
        world = self.world

        async def is_gone():
            return (await world.request("GET", world.path)).status_code == 404

        if how == "delete":
            deleting = asyncio.create_task(world.delete())
            await until(is_gone_or(deleting, is_gone), "a deletion to begin")
            self.ledger.release()
            await deleting
            return await self._start_over()
        await world.request("PATCH", world.path, {"ttl": {"ttl": 0.001 / 60}}, 200)
        await asyncio.sleep(0.15)  # It is swept a few times in this while.
        assert not await world.has_ended(id), "A busy thread has expired."
        self.ledger.release()
        await until(is_gone, "a thread to expire")

        await until(world.create_thread, "an expired thread to be erased")
        await self._start_over()

    # The promises

    async def _check(self, intents, *, may_repeat=False, first=None):
        """``first`` is an answer that the one in ``intents`` may have come too late to replace."""
        seen = await self.world.look()
        expected, acts = calm_twin(self.program, [*self.intents, *intents])
        if first and seen.without_ids() != expected.without_ids():
            return await self._check_late_answer(first)
        assert seen.without_ids() == expected.without_ids(), (
            f"{seen}\nis not\n{expected}\n{self.intents} {intents}"
        )
        due, done = acts - self._twins_acts, Counter(self.ledger.returned)
        allowed = due + Counter(due.keys()) if may_repeat else due
        assert first or not done - allowed, f"These nodes acted too often: {done - allowed}"
        if isinstance(self.world, Served):
            status = (await self.world.request("GET", self.world.path, None, 200)).json()["status"]
            assert status == ("interrupted" if seen.next else "idle")
        self.ledger.returned.clear()
        self.intents += intents
        self.past[len(self.intents) :], self._twins_acts = [seen], acts

    async def _check_late_answer(self, first):
        held = self.ledger.held
        assert not (self.is_async and first.question.startswith(f"{held}?")), (
            "An answer was ignored."
        )
        # The first run got to its end before the Stop, or else the answer had to be refused.
        await self._check([first], may_repeat=True)


def is_gone_or(task, is_gone):
    async def probe():
        return task.done() or await is_gone()

    return probe
