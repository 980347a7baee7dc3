"""The projects that both servers serve. Together they use every key and every variable."""

import itertools

import attrs

from tests.comparison.requests import FACTORIES, GRAPHS, SCHEDULES

_GRAPHS = {name: f"./graphs.py:{name}" for name in [*GRAPHS, "gated"]}
_GRAPHS |= {name: f"./factories.py:{name}" for name in [*FACTORIES, "sparing"]}
_GATES = itertools.count()
PROJECTS = {}


@attrs.frozen
class Project:
    name: str
    config: dict
    script: object
    """Makes the requests that show what the project's settings do."""
    variables: dict = {}
    files: dict = {}
    path: str = "langgraph.json"
    prefix: str = ""
    takes_random_requests: bool = False


def project(config=None, **options):
    def add(script):
        whole = {"dependencies": ["."], "graphs": _GRAPHS} | (config or {})
        PROJECTS[script.__name__] = Project(script.__name__, whole, script, **options)

    return add


async def new_thread(client):
    return (await client.send("POST /threads", {}))["thread_id"]


async def run(client, graph, thread=None, *, headers=None, **body):
    route = "POST /threads/{thread}/runs/wait" if thread else "POST /runs/wait"
    body = {"assistant_id": graph, "input": {"text": client.name}, **body}
    body["metadata"] = {"user": client.name}
    return await client.send(route, body, headers=headers, thread=thread)


async def try_every_group_of_routes(client):
    for route in "POST /assistants/count", "POST /threads/count", "POST /runs/crons/count":
        await client.send(route, {"metadata": {"none": True}})
    await client.send("POST /store/namespaces", {"prefix": ["none"]})
    await client.send("GET /ok")
    await run(client, "steps")


async def try_origins(client):
    for origin in "https://chat.example.test", "https://a.more.example.test", "https://other.test":
        asking = {
            "access-control-request-method": "POST",
            "access-control-request-headers": "x-team",
        }
        await client.send("OPTIONS /threads", headers={"origin": origin, **asking})
    await client.send("POST /threads", {}, headers={"origin": "https://chat.example.test"})


async def with_gated_run(client, act, **body):
    """Call ``act(thread, run)`` while a run waits in a node. Then let that run go on."""
    thread, gate = await new_thread(client), f"gate-{next(_GATES)}"
    body |= {"assistant_id": "gated", "input": {"text": gate}, "durability": "sync"}
    run = await client.send("POST /threads/{thread}/runs", body, thread=thread, settled=False)
    ids = {"thread": thread, "run": run["run_id"]}
    await client.until_noted(gate)
    await act(ids)
    for server in client.servers:
        (server.folder / gate).touch()
    return ids


@project(takes_random_requests=True)
async def open_to_all(client):
    """Requests that meet a run in progress, and others that random users do not make."""
    send = client.send

    async def look(ids):
        await send("GET /threads/{thread}", **ids)
        await send("GET /threads/{thread}/runs/{run}", **ids)
        await send("POST /threads/{thread}/state", {"values": {}}, **ids)
        await run(client, "steps", ids["thread"], multitask_strategy="reject")

    ids = await with_gated_run(client, look, stream_resumable=True, stream_mode=["updates"])
    await send("GET /threads/{thread}/runs/{run}/join", **ids)
    await send("GET /threads/{thread}/runs/{run}/stream", headers={"last-event-id": "-1"}, **ids)

    def replace(strategy):
        body = {"input": {"text": "."}, "multitask_strategy": strategy}  # That file exists.
        return lambda ids: run(client, "gated", ids["thread"], **body)

    def cancel(action):
        query = {"wait": 1, "action": action}
        return lambda ids: send("POST /threads/{thread}/runs/{run}/cancel", query=query, **ids)

    for act in replace("interrupt"), replace("rollback"), cancel("interrupt"), cancel("rollback"):
        ids = await with_gated_run(client, act)
        await send("GET /threads/{thread}/runs", **ids)
        await send("GET /threads/{thread}/state", **ids)

    for graph in GRAPHS + FACTORIES:
        made = await send("POST /assistants", {"graph_id": graph})
        await send("GET /assistants/{id}/schemas", id=made["assistant_id"])
    for graph in "binding", "changing", "sparing":
        await run(client, graph, thread := await new_thread(client))
        await send("GET /threads/{thread}", thread=thread)
        await send("GET /threads/{thread}/state", thread=thread)
        await send("POST /threads/{thread}/history", {"limit": 10}, thread=thread)
    await run(client, "sparing", thread, input=None, command={"resume": "yes"})
    edit = {"values": {"text": "b"}}
    await send("POST /threads/{thread}/state", edit | {"as_node": "confirm"}, thread=thread)
    await run(client, "sparing", thread)
    thread = await new_thread(client)
    made = await send("POST /assistants", {"graph_id": "untyped", "context": {"lingers": True}})
    for assistant in made["assistant_id"], "untyped":
        await run(client, assistant, thread)
    for schedule in *SCHEDULES, "0 9-9 1 1 *", "0 9 LW * *", "0 9 30 2 *":
        await send("POST /runs/crons", {"assistant_id": "steps", "schedule": schedule})
    body = {"assistant_id": "chat", "input": {"messages": ["add"]}}
    body["stream_mode"] = ["events", "values", "updates", "messages-tuple"]  # As CopilotKit asks.
    await send("POST /threads/{thread}/runs/stream", body, thread=await new_thread(client))
    await send("POST /runs/batch", [{"assistant_id": "steps", "input": {}, "after_seconds": 600}])
    await send(
        "OPTIONS /threads",
        headers={"origin": "https://chat.example.test", "access-control-request-method": "POST"},
    )


@project(
    {
        "env": ".env",
        "auth": {
            "path": "./access.py:auth",
            "disable_studio_auth": True,
            "openapi": {"securitySchemes": {"key": {"type": "http", "scheme": "bearer"}}},
            "cache": {"cache_keys": ["authorization"], "ttl_seconds": 1, "max_size": 10},
        },
        "http": {
            "app": "./parts.py:app",
            "configurable_headers": {"includes": ["x-t*"], "excludes": ["x-token"]},
            "logging_headers": {"excludes": ["*"]},
        },
        "webhooks": {
            "env_prefix": "HOOK_",
            "headers": {"x-secret": "${{ env.HOOK_SECRET }}"},
            "url": {"disable_loopback": False, "max_url_length": 100},
        },
    },
    files={".env": "GREETING='from the file'\nHOOK_SECRET=hush\n"},
    variables={"GREETING": "from the process"},
    takes_random_requests=True,
)
async def with_auth(client):
    await client.send("POST /threads", {}, headers={"authorization": None})
    await client.send("GET /custom")
    await run(client, "typed", headers={"x-team": "blue", "x-token": "hush", "x-other": "no"})
    thread = await new_thread(client)
    await run(client, "steps", thread, webhook="/hook?" + "long" * 30)
    body = {"assistant_id": "steps", "input": {}, "webhook": "/hook"}
    await client.send("POST /threads/{thread}/runs/wait", body, thread=thread, settled=False)
    await client.until_noted("webhook")
    await client.send("GET /threads/{thread}", thread=thread)
    stranger = {"authorization": "stranger"}
    for route in "GET /threads/{thread}", "GET /threads/{thread}/state", "DELETE /threads/{thread}":
        await client.send(route, headers=stranger, thread=thread)


@project(
    {
        "$schema": "https://langgra.ph/schema.json",
        "python_version": "3.11",
        "api_version": "0.16",
        "image_distro": "wolfi",
        "dockerfile_lines": ["RUN true"],
        "pip_config_file": "pip.conf",
        "pip_installer": "uv",
        "keep_pkg_tools": True,
        "graphs": {
            "steps": {"path": "graphs:steps", "description": "Two steps."},
            "typed": "./graphs.py:typed",
            "inner": "./src/flow.py:graph",
            "far": "./library/far.py:steps",
        },
        "dependencies": [".", "./library", "httpx"],
        "env": {"GREETING": "from the mapping"},
        "auth": {"path": "./access.py:auth"},
        "http": {
            "app": "./parts.py:app",
            "mount_prefix": "/api",
            "middleware_order": "auth_first",
            "enable_custom_route_auth": True,
            "cors": {
                "allow_origins": ["https://chat.example.test"],
                "allow_origin_regex": r"https://\w+\.more\.example\.test",
                "allow_methods": ["POST"],
                "allow_headers": ["x-team"],
                "allow_credentials": True,
                "expose_headers": ["x-user"],
                "max_age": 60,
            },
        },
        "store": {
            "index": {"dims": 3, "embed": "./parts.py:embed", "fields": ["text"]},
            "ttl": {"default_ttl": 60, "refresh_on_read": False, "sweep_interval_minutes": 1},
        },
        "checkpointer": {
            "ttl": {
                "strategy": "delete",
                "default_ttl": 60,
                "sweep_interval_minutes": 1,
                "sweep_limit": 9,
            },
            "serde": {
                "allowed_json_modules": [],
                "allowed_msgpack_modules": [],
                "pickle_fallback": False,
            },
        },
        "webhooks": {
            "url": {
                "require_https": True,
                "allowed_domains": ["hooks.invalid"],
                "allowed_ports": [443],
            }
        },
    },
    files={
        "library/far.py": "from graphs import steps",
        "src/__init__.py": "",
        "src/dotenv/__init__.py": "",
        "src/tenacity/__init__.py": "",
        "src/flow.py": "from tenacity import retry\nfrom graphs import steps as graph",
    },
    prefix="/api",
)
async def with_every_section(client):
    send = client.send
    later = await send("POST /runs", {"assistant_id": "steps", "input": {}, "after_seconds": 600})
    await send("GET /assistants/{id}", id=later["assistant_id"])
    for graph in "typed", "inner", "far":
        await run(client, graph)
    await send("GET /custom")
    await send("GET /custom", headers={"authorization": None})
    await try_origins(client)
    for text in "cat", "boat boat", "soup cat":
        item = {"namespace": ["notes"], "key": text, "value": {"text": text, "other": "boat"}}
        await send("PUT /store/items", item)
    await send("POST /store/items/search", {"namespace_prefix": ["notes"], "query": "boat"})
    await send("GET /threads/{thread}", query={"include": "ttl"}, thread=await new_thread(client))
    await run(client, "steps", webhook=f"{client.servers[0].url}/api/hook")


@project(
    {
        "base_image": "langchain/langgraph-api",
        "checkpointer": {"backend": "custom", "path": "./parts.py:saver"},
        "store": {"path": "./parts.py:store"},
        "http": {
            "disable_assistants": True,
            "disable_meta": True,
            "disable_mcp": True,
            "disable_a2a": True,
            "disable_ui": True,
        },
    },
    path="deploy/langgraph.json",
    variables={
        "MOUNT_PREFIX": "/behind/proxy",
        "CORS_ALLOW_ORIGINS": "https://chat.example.test,https://a.more.example.test",
        "N_JOBS_PER_WORKER": "5",
        "BG_JOB_TIMEOUT_SECS": "3",
        "BG_JOB_SHUTDOWN_GRACE_PERIOD_SECS": "1",
        "LOG_LEVEL": "WARNING",
        "LOG_JSON": "true",
    },
    prefix="/behind/proxy",
)
async def with_own_storage(client):
    await run(client, "steps", thread := await new_thread(client))
    await client.send("GET /threads/{thread}", thread=thread)
    await client.send("GET /store/items", query={"namespace": "preset", "key": "key"})
    await try_origins(client)
    await try_every_group_of_routes(client)
    await client.send("GET /info")


@project(
    {"http": {"disable_threads": True, "disable_store": True, "disable_webhooks": True}},
    variables={
        "CORS_CONFIG": '{"allow_origins": ["https://chat.example.test"], '
        '"allow_methods": ["*"], "allow_headers": ["*"]}'
    },
)
async def without_threads(client):
    await try_every_group_of_routes(client)
    await run(client, "steps", webhook="/hook")
    await try_origins(client)


@project({"http": {"disable_runs": True}})
async def without_runs(client):
    await try_every_group_of_routes(client)
