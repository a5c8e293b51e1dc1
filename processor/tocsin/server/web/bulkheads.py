"""Keeps the routes that wait for Kafka or the dump store from using up the server's threads.

In an outage such a request holds its thread for up to 30 s, even if its client has left. FastAPI has 40 threads, and
the console's files and the queries need some too. So each kind of request has a *bulkhead*, which is a share of them.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from fastapi import Depends, Request

from tocsin.common.errors import RunError

SECONDS_TO_WAIT = 5.0
THREADS_FOR_READS, THREADS_FOR_CHANGES, THREADS_FOR_DUMPS = 12, 8, 8


class Bulkhead:
    """Lets so many requests run at once. A further one waits with no thread, and then raises RunError."""

    def __init__(self, threads: int, awaited: str) -> None:
        self._free, self._awaited = asyncio.Semaphore(threads), awaited

    @asynccontextmanager
    async def entered(self) -> AsyncIterator[None]:
        try:
            async with asyncio.timeout(SECONDS_TO_WAIT):
                await self._free.acquire()
        except TimeoutError:
            raise RunError(f"{self._awaited} has yet to answer earlier requests: try again") from None
        try:
            yield
        finally:
            self._free.release()


@dataclass
class Bulkheads:
    """Changes have their own, so that the polling of many tabs can't keep an acknowledgement out."""

    reads: Bulkhead = field(default_factory=lambda: Bulkhead(THREADS_FOR_READS, "Kafka"))
    changes: Bulkhead = field(default_factory=lambda: Bulkhead(THREADS_FOR_CHANGES, "Kafka"))
    dumps: Bulkhead = field(default_factory=lambda: Bulkhead(THREADS_FOR_DUMPS, "the dump store"))


async def _asks_kafka(request: Request) -> AsyncIterator[None]:
    bulkheads: Bulkheads = request.app.state.bulkheads
    async with (bulkheads.reads if request.method == "GET" else bulkheads.changes).entered():
        yield


async def _reads_dumps(request: Request) -> AsyncIterator[None]:
    async with request.app.state.bulkheads.dumps.entered():
        yield


ASKS_KAFKA, READS_DUMPS = Depends(_asks_kafka), Depends(_reads_dumps)
"""A route or a router has these among its `dependencies`."""
