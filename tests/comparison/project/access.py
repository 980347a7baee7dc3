"""Each user sees only their own records. Every handler notes what it was given."""

import witness
from langgraph_sdk import Auth

auth = Auth()


@auth.authenticate
async def authenticate(authorization, method, path, path_params, query_params):
    if not authorization:
        raise Auth.exceptions.HTTPException(401, "Say who you are.")
    given = {"method": method, "path": path, "path_params": path_params}
    witness.note("authenticate", user=authorization, query=dict(query_params or {}), **given)
    return {"identity": authorization, "permissions": ["write"], "team": "blue"}


@auth.on
async def own_records(ctx, value):
    witness.note(f"{ctx.resource}.{ctx.action}", user=ctx.user, value=value)
    if ctx.resource == "store":
        value["namespace"] = (ctx.user.identity, *(value.get("namespace") or ()))
        return None
    if ctx.resource == "assistants" and ctx.action == "read":
        return None
    owner = {"owner": ctx.user.identity}
    if ctx.action.startswith(("create", "update")):
        value.setdefault("metadata", {}).update(owner)
    return owner
