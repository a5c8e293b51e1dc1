"""These routes answer a query once, as server-sent events, or over a WebSocket."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from typing import Annotated, Any

from fastapi import APIRouter, Body, Query, Response, WebSocket, WebSocketDisconnect
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import StreamingResponse
from pydantic import BaseModel, Field

from tocsin.common.errors import RunError, UsageError
from tocsin.language.errors import PlanError
from tocsin.server.queries.hub import Hub
from tocsin.server.queries.listeners import Notice
from tocsin.server.queries.silenced import muted_alerts
from tocsin.server.web.backend import AppBackend, as_json

_SECONDS_BETWEEN_HEARTBEATS = 5

Text = Annotated[str, Query(description="The query: `SELECT ... FROM ...`")]
Mode = Annotated[str, Query(description="`sync`, `conflate`, or a plugin's.")]
Interval = Annotated[float, Query(ge=0, description="Seconds to pause after each update.")]

routes = APIRouter(prefix="/api", tags=["queries"])


class Freshness(BaseModel):
    as_of: str = Field(description="All that was committed before this time is in the answer.")
    committed: str | None = Field(description="The time of the newest commit in it.")
    lag: int = Field(description="Input records that the workers have yet to commit.")


class Column(BaseModel):
    name: str
    type: str


class Answer(BaseModel):
    columns: list[Column]
    rows: list[dict[str, Any]]
    freshness: Freshness


@routes.get("/query", response_model=Answer)
def query(backend: AppBackend, q: Text) -> Response:
    """Answer a query from committed state."""
    return as_json(backend.hub.answer(q))


@routes.post("/query", response_model=Answer)
def query_in_body(backend: AppBackend, q: Annotated[str, Body(embed=True)]) -> Response:
    """Answer a query that is given in the body."""
    return as_json(backend.hub.answer(q))


@routes.get("/silences/muted")
def muted(backend: AppBackend) -> Response:
    """By the id of each open alert that is muted now, the id of its silence."""
    return as_json(muted_alerts(backend.hub))


@routes.get("/watch", response_class=StreamingResponse, responses={200: {"content": {"text/event-stream": {}}}})
async def watch(backend: AppBackend, q: Text, mode: Mode = "sync", interval: Interval = 0) -> Response:
    """A `snapshot`, then each `update`, as server-sent events. The same address takes a WebSocket."""
    notices = await _listen(backend.hub, q, mode, interval)

    async def events() -> AsyncGenerator[str, None]:
        async with aclosing(notices):
            async for notice in notices:
                yield f"event: {notice.type}\ndata: {notice.json}\n\n"

    return StreamingResponse(events(), media_type="text/event-stream", headers={"x-accel-buffering": "no"})


@routes.websocket("/watch")
async def watch_on_socket(
    socket: WebSocket, backend: AppBackend, q: Text, mode: Mode = "sync", interval: Interval = 0, ack: bool = False
) -> None:
    """With `ack`, nothing follows an update until the client has sent a message."""
    await socket.accept()
    ready = asyncio.Event()

    async def send_notices() -> None:
        with suppress(WebSocketDisconnect, RuntimeError):  # A socket that has just closed raises RuntimeError.
            try:
                async with aclosing(await _listen(backend.hub, q, mode, interval)) as notices:
                    async for notice in notices:
                        ready.clear()
                        await socket.send_text(notice.json)
                        if ack and notice.type == "update":
                            await ready.wait()
            except (PlanError, UsageError, RunError) as error:
                code = "unavailable" if isinstance(error, RunError) else "query"
                await socket.send_text(Notice.of("error", code=code, message=str(error)).json)
            await socket.close()

    async with asyncio.TaskGroup() as tasks:
        sending = tasks.create_task(send_notices())
        while (await socket.receive())["type"] != "websocket.disconnect":
            ready.set()
        sending.cancel()


async def _listen(hub: Hub, text: str, mode: str, interval: float) -> AsyncGenerator[Notice, None]:
    """Starts listening to a query, and returns its messages, with a heartbeat whenever there is no news for a while.

    A wrong query raises here, before a response has begun.
    """
    if interval >= hub.limits.max_wait:
        raise UsageError(f"the interval must be under the server's max_wait of {hub.limits.max_wait:g} s")
    loop, news = asyncio.get_running_loop(), asyncio.Event()

    def wake() -> None:
        with suppress(RuntimeError):  # The server has stopped.
            loop.call_soon_threadsafe(news.set)

    listener = await run_in_threadpool(hub.listen, text, mode, wake)

    async def notices() -> AsyncGenerator[Notice, None]:
        try:
            while True:
                news.clear()
                if notice := listener.take():
                    yield notice
                    if notice.type == "error":
                        return
                    await asyncio.sleep(interval if notice.type == "update" else 0)
                    continue
                try:
                    async with asyncio.timeout(_SECONDS_BETWEEN_HEARTBEATS):
                        await news.wait()
                except TimeoutError:
                    yield Notice.of("heartbeat", freshness=hub.freshness)
        finally:
            listener.ended = True

    return notices()
