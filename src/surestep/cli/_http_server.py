"""uvicorn, as a task that its caller stops."""

from __future__ import annotations

import asyncio
import logging
import socket
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import Any

from surestep._extras import needs_extra

with needs_extra("server", "surestep serve"):
    import uvicorn

_TO_FINISH_REPLIES = 2
"""The seconds that open replies get once the runs' time is up."""


class HttpServer(uvicorn.Server):
    def __init__(self, app: Any, listener: socket.socket, *, access_log: bool = False) -> None:
        config = uvicorn.Config(
            app,
            lifespan="off",
            log_config=None,
            access_log=access_log,
            server_header=False,
            timeout_keep_alive=75,  # Longer than load balancers keep an idle connection.
            timeout_graceful_shutdown=_TO_FINISH_REPLIES,
        )
        super().__init__(config)
        self._listener = listener
        host, port, *_ = listener.getsockname()
        self.url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"

    @asynccontextmanager
    async def serving(self) -> AsyncIterator[None]:
        """Serve until `stop` or the end of the block, and then wait for the open replies."""
        async with asyncio.TaskGroup() as group:
            group.create_task(self.serve([self._listener]))
            yield
            self.should_exit = True

    def stop(self, *, after: int, within: float) -> None:
        """Close the port ``after`` some seconds. Open replies may go on ``within`` some more.

        Meanwhile each reply closes its connection, so that no client sends on one that is closing.
        """
        self.config.timeout_lame_duck = after
        self.config.timeout_graceful_shutdown = int(within) + _TO_FINISH_REPLIES
        self.should_exit = True
        # A stream is left unfinished on purpose, so that its client reconnects. That is no error.
        logging.getLogger("uvicorn.error").addFilter(
            lambda record: "without completing response" not in str(record.msg)
        )

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # `Process` handles them, since runs must drain before the database is closed.
