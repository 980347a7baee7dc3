"""No header means the user "guest". Each user sees only their own threads."""

from langgraph_sdk import Auth

auth = Auth()
USERS = {"Bearer alice": "alice", "Bearer bob": "bob", None: "guest"}


@auth.authenticate
async def authenticate(headers: dict):
    given = headers.get(b"authorization", b"")
    name = USERS.get(given.decode() or None)
    if name is None:
        raise Auth.exceptions.HTTPException(status_code=401, detail="unknown token")
    permissions = [] if name == "bob" else ["assistants:create"]
    return {"identity": name, "permissions": permissions, "token": "top-secret"}


@auth.on.threads
@auth.on.crons
async def own_threads(ctx, value):
    owner = {"owner": ctx.user.identity}
    if value.get("metadata") is None:  # Some of the servers in the benchmarks pass None.
        value["metadata"] = {}
    value["metadata"].update(owner)
    return owner


@auth.on.assistants.create
async def create_assistants(ctx, value):
    return "assistants:create" in ctx.permissions


@auth.on.store
async def private_store(ctx, value):
    if ctx.user.identity != "guest":
        value["namespace"] = (ctx.user.identity, *(value.get("namespace") or ()))
