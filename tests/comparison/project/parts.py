"""The other things that a langgraph.json can name."""

import contextlib

import witness
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.store.memory import InMemoryStore
from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.middleware.base import BaseHTTPMiddleware
from starlette.responses import JSONResponse
from starlette.routing import Route

at_start = {}


@contextlib.asynccontextmanager
async def lifespan(app):
    at_start.update(witness.surroundings())
    yield {"ready": True}


async def custom(request):
    user = request.scope.get("user")
    seen = {
        "at_start": at_start,
        "state": request.scope["state"].get("ready"),
        **witness.surroundings(),
    }
    return JSONResponse(seen | {"user": getattr(user, "identity", None)})


async def hook(request):
    headers = {name: request.headers.get(name) for name in ("x-secret", "content-type")}
    witness.note("webhook", headers=headers, body=await request.json())
    return JSONResponse({})


async def name_the_user(request, call_next):
    user = request.scope.get("user")
    response = await call_next(request)
    response.headers["x-user"] = getattr(user, "identity", "unknown")
    return response


app = Starlette(
    routes=[Route("/custom", custom), Route("/hook", hook, methods=["POST"])],
    middleware=[Middleware(BaseHTTPMiddleware, dispatch=name_the_user)],
    lifespan=lifespan,
)


async def embed(texts):
    return [[text.count(word) + 0.5 for word in ("cat", "boat", "soup")] for text in texts]


class Saver(InMemorySaver):
    async def aput(self, config, checkpoint, metadata, *args):
        witness.note("saver", thread=config["configurable"]["thread_id"], step=metadata["step"])
        return await super().aput(config, checkpoint, metadata, *args)


@contextlib.asynccontextmanager
async def saver():
    yield Saver()


@contextlib.asynccontextmanager
async def store():
    own = InMemoryStore()
    await own.aput(("preset",), "key", {"from": "the project's own store"})
    yield own
