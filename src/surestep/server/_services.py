"""What the routes and the runner share."""

from __future__ import annotations

from typing import Any

import attrs
from langgraph_sdk import Auth

from surestep.server._database import Database
from surestep.server._graphs import Graphs
from surestep.server._runner import Runner
from surestep.server._settings import Settings
from surestep.server._webhooks import WebhookSender
from surestep.store.base import BaseStore


@attrs.define(kw_only=True)
class Services:
    graphs: Graphs
    saver: Any
    store: BaseStore
    db: Database
    auth: Auth | None
    settings: Settings
    webhooks: WebhookSender
    runner: Runner = attrs.field(init=False)
