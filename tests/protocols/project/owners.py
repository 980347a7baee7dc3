"""The users of the server's tests. Here, Bob sees only the graphs' own assistants."""

from access import auth


@auth.on.assistants
async def hide_from_bob(ctx, value):
    return {"created_by": "system"} if ctx.user.identity == "bob" else None
