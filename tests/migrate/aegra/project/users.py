"""Auth as it is written for Aegra. No handler keeps the users apart."""

from langgraph_sdk import Auth

auth = Auth()
ORGS = {"alice": "acme", "bob": "acme", "carol": None}


@auth.authenticate
async def authenticate(headers):
    name = headers["authorization"].removeprefix("Bearer ")
    return {"identity": name, "org_id": ORGS[name], "plan": f"{name}'s plan"}


@auth.on.threads.create
async def label_thread(ctx, value):
    return {"metadata": {"plan": ctx.user.plan}}


@auth.on.threads.search
async def hide_archived(ctx, value):
    return {"metadata": {"archived": False}}


@auth.on.threads.create_run
async def set_tier(ctx, value):
    # A cron that Aegra stored has a user without a plan, and must fire all the same.
    return {"context": {"tier": ctx.user.plan}}


@auth.on.threads.delete
async def only_alice_deletes(ctx, value):
    return ctx.user.identity == "alice"


@auth.on.crons
async def label_cron(ctx, value):
    value["metadata"] = {"team": "none"}
    return {"team": "none"}


@auth.on.store.put
async def no_drafts(ctx, value):
    assert "drafts" not in value["namespace"], "No drafts."
