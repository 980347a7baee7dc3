"""Ordinary agents on a Postgres that is 1 ms away each way, with both engines on their defaults.

Each workload takes ``e.scale``, which is 1 for a usual size and 10 for ten times that. A *cold*
call is made by a saver that has served other threads but has never seen this one, as happens in
a new process or behind a load balancer.
"""

import asyncio
import base64
import multiprocessing
import operator
import random
import statistics
from concurrent.futures import ProcessPoolExecutor
from contextlib import AsyncExitStack
from functools import cache, partial
from itertools import count
from typing import Annotated, TypedDict

from langchain_core.documents import Document
from langchain_core.messages import AIMessage, HumanMessage
from psycopg.rows import dict_row
from psycopg_pool import AsyncConnectionPool
from pydantic import BaseModel

import surestep.compat
from benchmarks import report, storage
from benchmarks.agents import ScriptedModel, look_up, texts
from benchmarks.delay import delayed
from benchmarks.engine import new_threads
from benchmarks.harness import Workload, compare, load

MEAN_TARGET, ROW_TARGET = 2, 0.9
SCALES = (1, 10)
ROUNDS = 7
_USAGE = {"input_tokens": 900, "output_tokens": 100, "total_tokens": 1000}
_THREAD = {"configurable": {"thread_id": "kept"}}


@cache
def _words():
    rng = random.Random(0)
    words = ["".join(rng.choices("etaoinshrdlu", k=rng.randint(2, 9))) for _ in range(3000)]
    return " ".join(rng.choices([*words, *["end.\n"] * 200], k=200_000))


def prose(seed, size):
    """Return text that differs for each seed, and compresses about as well as English."""
    start = random.Random(seed).randrange(len(_words()) - size)
    return f"{seed} {_words()[start : start + size]}"


def past_turns(turns):
    """Return a chat's earlier messages, with the metadata that a provider attaches."""
    metadata = {"model_name": "scripted", "finish_reason": "stop", "token_usage": _USAGE}
    return [
        message
        for n in range(turns)
        for message in (
            HumanMessage(prose(f"q{n}", 200)),
            AIMessage(prose(f"a{n}", 800), response_metadata=metadata, usage_metadata=_USAGE),
        )
    ]


def far_database(e):
    return e.stack.enter_context(delayed(storage.new_database(e, "postgres")))


async def far_saver(e, url=None, *, sync=False):
    return await storage.open_saver(e, "postgres", sync=sync, place=url or far_database(e))


def invoker(e, graph):
    return partial(graph.ainvoke, durability=e.durability)


def chat_graph(e):
    async def reply(state):
        return {"messages": [AIMessage(prose(len(state["messages"]), 800), usage_metadata=_USAGE)]}

    return e.StateGraph(e.MessagesState).add_node(reply).add_edge(e.START, "reply")


def repeated(call, times):
    """Return a function that makes the call several times, each with a number of its own."""
    numbers = count()

    async def run():
        return [await call(next(numbers)) for _ in range(times)]

    return run


async def on_a_thread(e, build, first, call, *, times=1, cold=False, url=None):
    """Give a thread the inputs ``first``, and return a function that makes ``call`` on it."""
    url = url or far_database(e)
    graph = build(await far_saver(e, url))
    for given in first:
        await graph.ainvoke(given, _THREAD)
    graphs = []
    for n in range((ROUNDS + 1) * times if cold else 0):
        graphs.append(build(await far_saver(e, url)))
        await graphs[-1].ainvoke({"messages": ["warm up"]}, {"configurable": {"thread_id": f"{n}"}})
    return repeated(lambda n: call(e, graphs[n] if cold else graph, n), times)


async def take_turn(e, graph, n, thread=_THREAD):
    result = await invoker(e, graph)({"messages": [prose(n, 200)]}, thread)
    return texts(result)[-3:], len(result["messages"])


async def stream_turn(e, graph, n):
    given, modes = {"messages": [prose(n, 200)]}, ["messages", "updates"]
    stream = graph.astream(given, _THREAD, stream_mode=modes, durability=e.durability)
    return [mode async for mode, _ in stream]


async def get_state(e, graph, n):
    return texts((await graph.aget_state(_THREAD)).values)


async def get_history(e, graph, n):
    states = graph.aget_state_history(_THREAD, limit=10)
    return [(len(state.values["messages"]), state.next) async for state in states]


async def update_state(e, graph, n):
    return bool(await graph.aupdate_state(_THREAD, {"messages": [AIMessage(prose(n, 200))]}))


def chat(e, call, turns, **options):
    first = [{"messages": past_turns(turns * e.scale - 4)}, *[{"messages": ["go on"]}] * 4]
    return on_a_thread(e, chat_graph(e).compile, first, call, **options)


async def sync_chat(e):
    graph = e.StateGraph(e.MessagesState).add_edge(e.START, "reply")
    graph.add_node("reply", lambda state: {"messages": [AIMessage(prose(0, 800))]})
    invoke = partial(graph.compile(await far_saver(e, sync=True)).invoke, durability=e.durability)
    invoke({"messages": past_turns(10 * e.scale)}, _THREAD)
    return lambda: [texts(invoke({"messages": [prose(n, 200)]}, _THREAD)) for n in range(2)]


async def first_turns(e):
    invoke, thread = invoker(e, chat_graph(e).compile(await far_saver(e))), new_threads()

    async def call(n):
        return texts(await invoke({"messages": [prose(n, 2000 * e.scale)]}, thread()))

    return repeated(call, 5)


def image_chat(e, **options):
    def picture(seed):
        data = base64.b64encode(random.Random(seed).randbytes(150_000)).decode()
        return HumanMessage([{"type": "image", "base64": data, "mime_type": "image/png"}])

    first = [{"messages": [*past_turns(3), *map(picture, range(2 * e.scale))]}]
    return on_a_thread(e, chat_graph(e).compile, first, take_turn, **options)


async def chats_at_once(e):
    options = {"autocommit": True, "prepare_threshold": 0, "row_factory": dict_row}
    pool = AsyncConnectionPool(far_database(e), min_size=10, kwargs=options, open=False)
    await e.stack.enter_async_context(pool)
    saver = e.module("checkpoint.postgres.aio").AsyncPostgresSaver(pool)
    await saver.setup()
    graph, thread = chat_graph(e).compile(saver), new_threads()
    threads = [thread() for _ in range(50)]
    for config in threads:
        await graph.ainvoke({"messages": past_turns(5 * e.scale)}, config)
    return repeated(lambda n: asyncio.gather(*(take_turn(e, graph, n, t) for t in threads)), 1)


class ToolUser(ScriptedModel):
    """Calls the tool once for each question, and then answers."""

    def _generate(self, messages, stop=None, run_manager=None, **kwargs):
        self.turns = len(messages) if messages[-1].type == "human" else 0
        return super()._generate(messages)


async def _agent_turns(e, url, call=take_turn, latency=0, **options):
    from langchain.agents import create_agent

    def build(saver):
        return create_agent(ToolUser(latency=latency), [look_up], checkpointer=saver)

    first = [{"messages": [*past_turns(5 * e.scale), "go"]}]
    return await on_a_thread(e, build, first, call, url=url, **options)


_child = {}


def _start_child(name, settings, url, options):
    if name == "surestep":
        surestep.compat.install()
    runner, e = asyncio.Runner(), load(name, AsyncExitStack(), **settings)
    _child.update(runner=runner, stack=e.stack, run=runner.run(_agent_turns(e, url, **options)))


def _run_child():
    return _child["runner"].run(_child["run"]())


def _stop_child():
    with _child["runner"] as runner:
        runner.run(_child["stack"].aclose())


def agent(e, **options):
    """LangChain's ``create_agent`` imports its engine, so each engine gets its own process."""
    settings, url = {"scale": e.scale, "durability": e.durability}, far_database(e)
    child = e.stack.enter_context(ProcessPoolExecutor(1, multiprocessing.get_context("spawn")))
    child.submit(_start_child, e.name, settings, url, options).result()
    e.stack.callback(lambda: child.submit(_stop_child).result())
    return lambda: child.submit(_run_child).result()


async def approval(e):
    class Order(TypedDict):
        draft: str
        answer: str

    async def write(state):
        return {"draft": prose(0, 2000 * e.scale)}

    async def ask(state):
        return {"answer": e.interrupt({"send": state["draft"]})}

    builder = e.StateGraph(Order).add_sequence([write, ask]).add_edge(e.START, "write")
    invoke, thread = invoker(e, builder.compile(await far_saver(e))), new_threads()

    async def call(n):
        await invoke({"draft": ""}, config := thread())
        return await invoke(e.Command(resume="yes"), config)

    return repeated(call, 3)


class Page(BaseModel):
    title: str
    body: str
    tags: list[str]


class Work(TypedDict):
    n: int
    files: Annotated[dict, operator.or_]
    found: Annotated[list, operator.add]
    latest: list


async def five_steps(e, update, **given):
    """Each call runs five steps on a new thread, and ``update(n)`` is what a step returns."""
    updates = [{**update(n), "n": n + 1} for n in range(5)]

    async def step(state):
        return updates[state["n"]]

    builder = e.StateGraph(Work).add_node(step).add_edge(e.START, "step")
    builder.add_conditional_edges("step", lambda state: "step" if state["n"] < 5 else e.END)
    invoke, thread = invoker(e, builder.compile(await far_saver(e))), new_threads()
    return repeated(lambda n: invoke({"n": 0, **given}, thread()), 1)


async def edited_files(e):
    def file(seed):
        return {"content": prose(seed, 2000), "modified_at": f"2030-01-01T12:00:{seed}"}

    files = {f"/src/{n}.py": file(n) for n in range(50 * e.scale)}

    async def edit(state):
        return {"n": state["n"] + 1, "files": {f"/src/{state['n'] * 7 % 50}.py": file(-state["n"])}}

    builder = e.StateGraph(Work).add_node(edit).add_edge(e.START, "edit")
    builder.add_conditional_edges("edit", lambda state: "edit" if state["n"] % 5 else e.END)

    def call(e, graph, n):
        return invoker(e, graph)({"n": 5 * n + 5}, _THREAD)

    return await on_a_thread(e, builder.compile, [{"n": 0, "files": files}], call)


def documents(e, key):
    def document(seed):
        return Document(prose(seed, 1000), metadata={"source": f"{seed}.pdf", "page": 3})

    return five_steps(e, lambda n: {key: [document(f"{n}.{i}") for i in range(20 * e.scale)]})


def records(e):
    def record(n):
        return {"id": n, "score": n / 7, "text": prose(n, 100), "tags": ["a", "b"]}

    size = 100 * e.scale
    return five_steps(e, lambda n: {"latest": [*map(record, range(n * size, n * size + size))]})


def unchanged_models(e):
    pages = [Page(title=f"{n}", body=prose(n, 1000), tags=["a"]) for n in range(30 * e.scale)]
    return five_steps(e, lambda n: {}, found=pages)


async def pipeline(e):
    def stage(n):
        return lambda state: {"n": n, "latest": [prose(n, 300)]}

    stages = [(f"stage{n}", stage(n)) for n in range(5 * e.scale)]
    builder = e.StateGraph(Work).add_sequence(stages).add_edge(e.START, "stage0")
    invoke, thread = invoker(e, builder.compile(await far_saver(e))), new_threads()
    return repeated(lambda n: invoke({"n": 0}, thread()), 1)


async def fan_out(e):
    async def summarize(state):
        return {"found": [prose(state["n"], 500)]}

    builder = e.StateGraph(Work).add_node(summarize)
    sends = [e.Send("summarize", {"n": n}) for n in range(10 * e.scale)]
    builder.add_conditional_edges(e.START, lambda state: sends)
    invoke, thread = invoker(e, builder.compile(await far_saver(e))), new_threads()
    return repeated(lambda n: invoke({"n": 0}, thread()), 2)


def supervisor(e):
    builder = e.StateGraph(e.MessagesState).add_edge(e.START, "research")
    builder.add_sequence([(name, chat_graph(e).compile()) for name in ("research", "write")])
    return on_a_thread(e, builder.compile, [{"messages": past_turns(5 * e.scale)}], take_turn)


async def tasks(e):
    @e.task
    async def fetch(n):
        return prose(n, 500)

    @e.entrypoint(checkpointer=await far_saver(e))
    async def flow(size):
        return await asyncio.gather(*map(fetch, range(size)))

    thread = new_threads()
    return repeated(lambda n: invoker(e, flow)(5 * e.scale, thread()), 2)


def _row(name, prepare, times=1, **options):
    """``times`` is the number of calls that one round makes."""
    return Workload(name, partial(prepare, **options), times, "call", ROW_TARGET, ROUNDS)


def _chat_row(name, call, turns, times=1, **options):
    return _row(name, partial(chat, times=times), times, call=call, turns=turns, **options)


WORKLOADS = [
    _row("`create_agent` turn with a tool call, after 5 turns", partial(agent, times=2), 2),
    _row("`create_agent` turn, cold", agent, cold=True),
    _row("`create_agent` turn, streamed", partial(agent, times=2), 2, call=stream_turn),
    _row("First turn of a chat, 2 KB", first_turns, 5),
    _chat_row("Chat after 10 turns", take_turn, 10, 2),
    _row("Chat after 10 turns, sync API", sync_chat, 2),
    _chat_row("Chat after 100 turns", take_turn, 100, 2),
    _chat_row("Chat after 100 turns, cold", take_turn, 100, cold=True),
    _row("Chat with 2 images", partial(image_chat, times=2), 2),
    _row("Chat with 2 images, cold", image_chat, cold=True),
    _row("50 chats of 5 turns at once, on a pool of ten", chats_at_once),
    _row("Two subgraphs in a chat of 5 turns", supervisor),
    _row("Approval of 2 KB: pause and resume", approval, 3),
    _chat_row("`get_state` after 10 turns", get_state, 10, 5),
    _chat_row("`get_state` after 10 turns, cold", get_state, 10, cold=True),
    _chat_row("Ten states of history after 10 turns", get_history, 10, 2),
    _chat_row("Ten states of history after 100 turns, cold", get_history, 100, cold=True),
    _chat_row("`update_state` after 10 turns", update_state, 10, 3),
    _row("Five steps that each edit one of 50 files", edited_files),
    _row("Five steps that each add 20 Documents", documents, key="found"),
    _row("Five steps that each replace 20 Documents", documents, key="latest"),
    _row("Five steps that each replace 100 records", records),
    _row("Five steps beside 30 unchanged models", unchanged_models),
    _row("Pipeline of 5 nodes", pipeline),
    _row("Send to 10 nodes", fan_out, 2),
    _row("Entrypoint with 5 tasks", tasks, 2),
]
SLOW_MODEL = _row("Slow model: `create_agent` turn with two calls of 0.2 s", agent, latency=0.2)


def measure(text="", *, brief=False):
    """Return the table of the rows with ``text`` in their names, and the targets that are missed.

    ``brief`` leaves out the column in which LangGraph has ``durability="sync"`` too.
    """
    columns = [(None, scale) for scale in SCALES] + ([] if brief else [("sync", SCALES[0])])
    results = [
        [compare(workload, durability=mode, scale=scale) for mode, scale in columns]
        for workload in WORKLOADS
        if text in workload.name
    ]
    rows = [
        [row[0].name, *map(report.duration, (row[0].surestep, row[0].langgraph))]
        + [f"{result.ratio:.2f}" for result in row]
        for row in results
    ]
    means = [statistics.geometric_mean(r.ratio for r in column) for column in zip(*results)]
    rows.append(["**Geometric mean**", "", "", *(f"**{mean:.2f}**" for mean in means)])
    titles = ["Times faster", "At ten times the size", 'Both on `"sync"`']
    table = report.table(["Workload", "surestep", "LangGraph", *titles[: len(columns)]], rows)
    missed = [row[0].name for row in results if any(r.missed for r in row[: len(SCALES)])]
    if results:
        mean = statistics.geometric_mean(means[: len(SCALES)])
        table += f"\n\nOn the defaults, the geometric mean over both sizes is {mean:.2f} times."
        if mean < MEAN_TARGET and not text:
            missed.append("the deployed geometric mean")
    if text in SLOW_MODEL.name:
        table += f"\n\n{_slow_model()}"
    return table, missed


def _slow_model():
    """LangGraph's default saves while the model runs, and surestep's waits for each save."""
    waits = "Time beyond the model's"
    rows = []
    for title, mode in ("Defaults", None), ('Both on `"sync"`', "sync"):
        result = compare(SLOW_MODEL, durability=mode, scale=1)
        costs = (report.duration(cost - 0.4e6) for cost in (result.surestep, result.langgraph))
        rows.append([title, *costs, f"{result.ratio:.2f}"])
    header = [SLOW_MODEL.name, f"{waits}: surestep", "LangGraph", "Times faster in all"]
    return report.table(header, rows)
