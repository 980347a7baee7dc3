"""A graph that waits for an approval, served to callers who know $API_TOKEN."""

import os
from secrets import compare_digest

from langgraph_sdk import Auth
from typing_extensions import TypedDict

from surestep.graph import START, StateGraph
from surestep.types import interrupt

auth = Auth()
AUTHORIZATION = f"Bearer {os.environ['API_TOKEN']}".encode()


@auth.authenticate
async def authenticate(authorization: str | None) -> str:
    """There is one user, your backend. docs/auth.md shows how to keep many users apart."""
    if not compare_digest((authorization or "").encode(), AUTHORIZATION):
        raise Auth.exceptions.HTTPException(401, "Send the API token as a bearer token.")
    return "backend"


class Order(TypedDict, total=False):
    item: str
    approved: bool


def approve(state: Order):
    return {"approved": interrupt(f"Buy a {state['item']}?")}


graph = StateGraph(Order).add_node(approve).add_edge(START, "approve").compile()
