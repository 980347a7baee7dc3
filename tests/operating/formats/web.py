"""The project's users, and a receiver of webhooks that refuses them while a fixture is written."""

import os

from langgraph_sdk import Auth
from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Route

auth = Auth()


@auth.authenticate
async def authenticate(authorization):
    return {"identity": authorization.removeprefix("Bearer "), "plan": "gold"}


@auth.on
async def own_records(ctx, value):
    value.setdefault("metadata", {})["owner"] = ctx.user.identity
    return {"owner": ctx.user.identity}


hooks = []


async def hook(request):
    if request.method == "POST":
        hooks.append(await request.json())
    return JSONResponse(hooks, 503 if "WRITING_FIXTURE" in os.environ else 200)


app = Starlette(routes=[Route("/hook", hook, methods=["GET", "POST"])])
