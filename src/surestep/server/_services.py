"""What the routes, the chores and the runs share."""

from __future__ import annotations

import asyncio
from typing import Any

import attrs
from langgraph_sdk import Auth

from surestep._runs.dispatch import Dispatcher
from surestep._runs.events import Events
from surestep.server._database import Database
from surestep.server._graphs import Graphs
from surestep.server._records import Assistant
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
    dispatcher: Dispatcher
    known_assistants: dict[str, Assistant] = attrs.Factory(dict)
    """The graphs' own assistants as last read. A run checks its assistant as it is stored."""
    schedule_changed: asyncio.Event = attrs.Factory(asyncio.Event)
    """Is set when a cron has changed, or a webhook is due."""

    @property
    def events(self) -> Events:
        return self.dispatcher.events
