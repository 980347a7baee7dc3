"""Random requests. Each function makes one, about the records that its user has made so far."""

import random
import uuid

GRAPHS = [
    *("steps", "asking", "failing", "nested", "typed", "untyped", "shaped", "chat", "functional"),
    *("rich", "calling", "opaque"),
]
FACTORIES = ["plain", "optional", "awaited", "managed", "entered", "binding", "changing", "bare"]
MODES = [
    *("values", "updates", "messages", "messages-tuple", "custom", "tasks", "checkpoints"),
    *("debug", "events"),
]
SCHEDULES = [
    *("@yearly", "@monthly", "@weekly", "@daily", "0 9 ? * MON", "0 9 * * SAT-SUN", "0 22-2 1 1 *"),
    *("0 9 * * L5", "0 9 15W * *", "0 9 */2 * 3", "0 9 L * *", "0 9 * * 2#3", "5 4 * jan,jul 7"),
    *("0 9 1 1 * 30", "0 9 1 1 * 0 2040", "61 * * * *", "* * *", "often"),
]
_OF_CHECKPOINTS = ("checkpoints", "debug")
_ACTIONS = []


def action(weight):
    def add(function):
        _ACTIONS.extend([function] * weight)
        return function

    return add


class User(random.Random):
    """A seeded source of choices, and the records that the choices have led to."""

    def __init__(self, client):
        super().__init__(client.name)
        self.send, self.name, self.client = client.send, client.name, client
        self.graph = self.choice(GRAPHS + FACTORIES + ["asking", "nested", "chat"])
        self.assistant = self.graph
        self.threads, self.crons, self.assistants = [], [], []
        self.runs, self.checkpoints = {}, {}

    def some(self, chance=0.3, **options):
        """Return a few of the options. A list stands for one of its items."""
        chosen = (key for key in options if self.random() < chance)
        return {key: self.choice(options[key]) for key in chosen}

    def new_id(self):
        return str(uuid.UUID(int=self.getrandbits(128), version=4))

    def metadata(self):
        return {"user": self.name} | self.some(0.5, colour=["red", "blue"], deep=[{"list": [1, 2]}])

    def settings(self):
        values = {"user": self.name} | self.some(0.5, tone=["warm", "dry"], size=[2], extra=[[1]])
        config = self.some(tags=[["a"], ["b"]], recursion_limit=[30], metadata=[{"in_config": 1}])
        if self.random() < 0.5:
            return {"config": config | {"configurable": values}}
        return {"context": values} | ({"config": config} if config else {})

    def input(self):
        if self.graph == "chat":
            return {"messages": [{"role": "user", "content": self.choice(["add", "hello"])}]}
        return {"text": self.choice(["a", "é"])}

    def nodes(self):
        known = {"chat": ["model", "tools"], "steps": ["first", "last"], "asking": ["last"]}
        return known.get(self.graph, [])

    def run(self):
        body = {"assistant_id": self.assistant, "input": self.input(), **self.settings()}
        body |= self.some(metadata=[self.metadata()], durability=["sync", "async"])
        if nodes := [[name] for name in self.nodes()]:
            body |= self.some(0.15, interrupt_before=[*nodes, "*"], interrupt_after=nodes)
        return body

    def streaming(self):
        modes = self.sample(MODES, self.choice([1, 1, 2, 3]))
        return {"stream_mode": modes} | self.some(stream_subgraphs=[True], stream_resumable=[True])

    def thread(self):
        return self.choice(self.threads) if self.threads and self.random() < 0.97 else self.new_id()

    def paging(self, *sortable):
        order = {"sort_by": self.choice(sortable)} | self.some(sort_order=["asc", "desc"])
        return self.some(limit=[1, 2, 50], offset=[1]) | self.choice([{}, order])


async def act_at_random(client, count):
    user = User(client)
    if user.random() < 0.4:
        user.assistant = await create_assistant(user) or user.graph
        user.assistants.clear()  # It stays as it is, since LangGraph's threads would not follow it.
    await create_thread(user)
    for _ in range(count):
        if not client.has_diverged:
            await user.choice(_ACTIONS)(user)


# Threads


@action(2)
async def create_thread(user):
    body = {"metadata": user.metadata() | user.some(graph_id=[user.graph])}
    body |= user.some(thread_id=[user.new_id(), user.thread()], if_exists=["raise", "do_nothing"])
    if user.graph == "steps" and "graph_id" in body["metadata"] and "thread_id" not in body:
        body["supersteps"] = [{"updates": [{"values": {"log": ["given"]}, "as_node": "first"}]}]
    if (made := await user.send("POST /threads", body)) and made["thread_id"] not in user.threads:
        user.threads.append(made["thread_id"])


@action(5)
async def get_thread(user):
    await user.send("GET /threads/{thread}", thread=user.thread())


@action(1)
async def change_thread(user):
    await user.send("PATCH /threads/{thread}", {"metadata": user.metadata()}, thread=user.thread())


@action(1)
async def copy_thread(user):
    if made := await user.send("POST /threads/{thread}/copy", thread=user.thread()):
        await user.send("GET /threads/{thread}/state", thread=made["thread_id"])
        await user.send("DELETE /threads/{thread}", thread=made["thread_id"])


@action(1)
async def delete_thread(user):
    if len(user.threads) > 1:
        await user.send("DELETE /threads/{thread}", thread=user.threads.pop())


@action(3)
async def search_threads(user):
    body = {"metadata": user.metadata()}
    body |= user.some(0.2, status=["idle", "interrupted", "error"], values=[{"text": "a"}])
    if user.random() < 0.3:
        return await user.send("POST /threads/count", body)
    body |= user.paging("created_at", "updated_at")
    body |= user.some(
        0.2,
        ids=[user.threads[:1]],
        select=[["thread_id", "status"], ["values", "interrupts"]],
        extract=[{"last": "values.log[-1]", "colour": "metadata.colour"}],
    )
    await user.send("POST /threads/search", body)


# Runs


async def _start(user, thread, body):
    how = user.choice(["/wait", "/stream", "/stream", ""])
    body |= user.streaming() if how == "/stream" else {}
    route = f"POST /threads/{{thread}}/runs{how}"
    started = await user.send(route, body, thread=thread, settled=bool(how))
    if started and not how:
        ids = {"thread": thread, "run": started["run_id"]}
        await user.send("GET /threads/{thread}/runs/{run}/join", **ids)


@action(12)
async def run(user):
    """Continue a thread that has work left, and give any other thread new input."""
    thread, body = user.thread(), user.run()
    state = await user.send("GET /threads/{thread}/state", thread=thread)
    if state and state["next"]:
        del body["input"]
        if state["interrupts"]:
            answer = user.choice(["yes", False, {"n": 1}, {state["interrupts"][0]["id"]: "by id"}])
            body["command"] = {"resume": answer} | user.some(update=[{"log": ["updated"]}])
    await _start(user, thread, body)


@action(1)
async def run_on_a_new_thread(user):
    user.threads.append(thread := user.new_id())
    body = user.run() | {"if_not_exists": "create", "metadata": user.metadata()}
    await _start(user, thread, body)
    await user.send("GET /threads/{thread}", thread=thread)
    await user.send("DELETE /threads/{thread}", thread=user.threads.pop())


@action(3)
async def run_without_a_thread(user):
    # LangGraph gives such a run no saver. It then fails under "sync", and has no checkpoints.
    body = user.run() | {"durability": "async", "metadata": user.metadata()}
    if user.random() < 0.5:
        return await user.send("POST /runs/wait", body)
    modes = [mode for mode in user.streaming()["stream_mode"] if mode not in _OF_CHECKPOINTS]
    await user.send("POST /runs/stream", body | {"stream_mode": modes or "values"})


@action(3)
async def look_at_runs(user):
    thread, query = user.thread(), user.some(limit=[1], offset=[1], status=["success", "error"])
    if not (runs := await user.send("GET /threads/{thread}/runs", query=query, thread=thread)):
        return
    route = user.choice(["GET {}", "GET {}", "DELETE {}", "POST {}/cancel"])
    ids = {"thread": thread, "run": user.choice(runs)["run_id"]}
    await user.send(route.format("/threads/{thread}/runs/{run}"), **ids)
    if route.startswith("DELETE"):  # LangGraph has deleted the run's checkpoints too.
        await user.send("DELETE /threads/{thread}", **ids)
        user.threads.remove(thread)
        await create_thread(user)


@action(1)
async def send_a_bad_run(user):
    bad = user.some(
        0.2,
        assistant_id=["unknown", user.new_id()],
        stream_mode=["unknown"],
        multitask_strategy=["unknown"],
        config=[[], {"recursion_limit": "many"}],
        metadata=["text"],
        durability=["never"],
    )
    if bad:
        await user.send("POST /threads/{thread}/runs/wait", user.run() | bad, thread=user.thread())


# State


@action(3)
async def get_state(user):
    query = user.some(subgraphs=["true", "false"])
    await user.send("GET /threads/{thread}/state", query=query, thread=user.thread())


@action(5)
async def use_history(user):
    thread = user.thread()
    body = {"limit": user.choice([2, 10])} | user.some(0.2, metadata=[{"source": "loop"}])
    if not (states := await user.send("POST /threads/{thread}/history", body, thread=thread)):
        return
    state = user.choice(states)
    id, checkpoint = state["checkpoint_id"], state["checkpoint"]
    match user.randrange(5):
        case 0:
            await user.send("GET /threads/{thread}/state/{id}", thread=thread, id=id)
        case 1:
            body = {"checkpoint": checkpoint}
            await user.send("POST /threads/{thread}/state/checkpoint", body, thread=thread)
        case 2:
            body = {"before": {"configurable": {"checkpoint_id": id}}, "limit": 2}
            await user.send("POST /threads/{thread}/history", body, thread=thread)
        case 3:
            await user.send("GET /threads/{thread}/history", query={"limit": 2}, thread=thread)
        case 4 if not state["next"]:
            await _start(user, thread, user.run() | {"checkpoint": checkpoint})


@action(2)
async def update_state(user):
    if user.nodes():
        body = {"values": user.input(), "as_node": user.choice([*user.nodes(), "unknown"])}
        await user.send("POST /threads/{thread}/state", body, thread=user.thread())


# Assistants


@action(2)
async def create_assistant(user):
    body = {"graph_id": user.graph, "metadata": user.metadata(), **user.settings()}
    body |= user.some(name=["Ann's"], description=["It helps."], assistant_id=[user.new_id()])
    if made := await user.send("POST /assistants", body):
        user.assistants.append(made["assistant_id"])
        return made["assistant_id"]


@action(3)
async def manage_assistant(user):
    if not user.assistants:
        return
    id = user.choice(user.assistants)
    change = user.some(name=["Renamed"], metadata=[user.metadata()], description=["Changed."])
    route, body = user.choice(
        [
            ("PATCH /assistants/{id}", change | user.settings()),
            ("PATCH /assistants/{id}", change | {"name": "Other"}),
            ("GET /assistants/{id}", None),
            ("POST /assistants/{id}/versions", user.some(limit=[1], offset=[1])),
            ("POST /assistants/{id}/latest", {"version": user.choice([1, 2])}),
            ("DELETE /assistants/{id}", None),
        ]
    )
    await user.send(route, body, id=id)


@action(1)
async def search_assistants(user):
    body = {"metadata": user.metadata()} | user.some(graph_id=[user.graph], name=["ann"])
    if user.random() < 0.3:
        return await user.send("POST /assistants/count", body)
    body |= user.paging("created_at") | user.some(select=[["name", "version"]])
    await user.send("POST /assistants/search", body)


@action(2)
async def describe_graph(user):
    id = await create_assistant(user)
    part, query = user.choice(
        [("schemas", None), ("graph", user.some(xray=["true", 1])), ("subgraphs", None)]
    )
    await user.send(f"GET /assistants/{{id}}/{part}", query=query, id=id)


# The store and crons


@action(4)
async def use_store(user):
    namespace = [user.name, *user.choice([[], ["a"], ["a", "b"]])]
    item = {"namespace": namespace, "key": user.choice(["one", "two"])}
    match user.randrange(6):
        case 0 | 1:
            await user.send("PUT /store/items", item | {"value": {"n": user.randrange(3)}})
        case 2:
            await user.send("GET /store/items", query=item | {"namespace": ".".join(namespace)})
        case 3:
            await user.send("DELETE /store/items", item)
        case 4:
            body = {"namespace_prefix": namespace} | user.some(filter=[{"n": 1}, {"n": {"$gt": 0}}])
            await user.send("POST /store/items/search", body)
        case 5:
            body = {"prefix": namespace[:1]} | user.some(max_depth=[2], suffix=[["b"]])
            await user.send("POST /store/namespaces", body)


@action(2)
async def create_cron(user):
    body = {"assistant_id": user.assistant, "input": user.input(), "metadata": user.metadata()}
    body |= {"schedule": user.choice(SCHEDULES)}
    body |= user.some(timezone=["Asia/Tokyo"], enabled=[False], end_time=["2099-01-01T00:00:00Z"])
    route = user.choice(["POST /runs/crons", "POST /threads/{thread}/runs/crons"])
    if made := await user.send(route, body, thread=user.thread()):
        user.crons.append(made["cron_id"])


@action(2)
async def manage_cron(user):
    if not user.crons:
        return
    change = user.some(schedule=["@yearly"], enabled=[True, False], input=[user.input()])
    route, body = user.choice(
        [
            ("POST /runs/crons/search", {"metadata": {"user": user.name}}),
            ("POST /runs/crons/count", {"metadata": user.metadata()}),
            ("PATCH /runs/crons/{id}", change | {"metadata": user.metadata()}),
            ("DELETE /runs/crons/{id}", None),
        ]
    )
    await user.send(route, body, id=user.choice(user.crons))
