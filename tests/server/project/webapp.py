"""A user's own app, with a route and a lifespan."""

from contextlib import asynccontextmanager

from fastapi import FastAPI, Request, Response

STATE = {"started": False}
HOOKS = {}


@asynccontextmanager
async def lifespan(app):
    STATE["started"] = True
    yield


app = FastAPI(lifespan=lifespan)


@app.get("/custom/hello")
async def hello():
    return STATE


@app.post("/hooks/{name}")
async def receive_hook(name: str, request: Request, failures: int = 0):
    calls = HOOKS.setdefault(name, [])
    calls.append({"secret": request.headers.get("x-secret"), "body": await request.json()})
    return Response(status_code=503 if len(calls) <= failures else 200)


@app.get("/hooks/{name}")
async def list_hooks(name: str):
    return HOOKS.get(name, [])
