"""The responder carries out what clients ask, against one app. It is used on the event loop's thread."""

import asyncio
import logging
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from tocsin.common.clock import wall
from tocsin.common.errors import UsageError
from tocsin.kafka.client.cluster import Cluster
from tocsin.language.model.sources import sources_of
from tocsin.plugin import SECOND, Type, from_text
from tocsin.server.queries.hub import Unavailable
from tocsin.server.queries.state import AppState
from tocsin.server.riemann.events import Record, why_unreadable
from tocsin.server.riemann.publisher import Outcomes, Publisher
from tocsin.server.riemann.search import Search

log = logging.getLogger(__name__)

SECONDS_TO_CATCH_UP = 10.0
_QUERIES_AT_ONCE = 4
_LONGEST_WITH_NO_COMMIT = 30 * SECOND


class Responder:
    def __init__(
        self, search: Search, is_fresh: Callable[[], bool], cluster: Cluster, publisher: Publisher | None
    ) -> None:
        self._search, self._is_fresh, self._cluster, self._publisher = search, is_fresh, cluster, publisher
        self._threads = ThreadPoolExecutor(_QUERIES_AT_ONCE, "riemann-query")
        self._reviewed: object = None
        """The last plan that was compared with the topic's events."""
        self._misfit: str | None = None

    async def send(self, frames: Sequence[Sequence[Record]]) -> Outcomes:
        """Writes the events of some frames, and returns once Kafka has them, or has failed to take them."""
        if self._publisher is None:
            return ["this server takes no events: set topic in [riemann]"] * len(frames)
        with suppress(Unavailable):  # Events don't wait for an app.
            self._review(self._search.hub.state, self._publisher.topic)
        if self._misfit:
            return [self._misfit] * len(frames)
        return await self._publisher.publish(frames)

    async def query(self, text: str, has_sent: bool) -> bytes:
        """Returns the frame that answers a query. If the client `has_sent` events, the app must read them first.

        Raises UsageError, RunError or KafkaException.
        """
        state = self._search.hub.state
        if not self._is_fresh():
            raise Unavailable("the server has lost touch with Kafka, so its answer would be stale")
        if (has_sent or self._may_have_stopped()) and self._publisher and self._reads(state, self._publisher.topic):
            await self._await_reading(state, self._publisher.topic)
        return await asyncio.get_running_loop().run_in_executor(self._threads, self._search.answer, text)

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        if self._publisher:
            self._publisher.close()

    def _may_have_stopped(self) -> bool:
        """Returns whether records wait for workers that have long been quiet. An answer has no way to say its age."""
        freshness = self._search.hub.freshness
        if not (freshness.get("lag") and (committed := freshness["committed"])):
            return False
        return bool(wall() - from_text(committed, Type.TIMESTAMP) > _LONGEST_WITH_NO_COMMIT)

    async def _await_reading(self, state: AppState, topic: str) -> None:
        deadline, tps = time.monotonic() + SECONDS_TO_CATCH_UP, [tp for tp in state.offsets if tp[0] == topic]
        ends = await asyncio.to_thread(self._cluster.readable_ends, tps)
        while any(self._search.hub.state.offsets.get(tp, end) < end for tp, end in ends.items()):
            if time.monotonic() > deadline:
                wait = f"{SECONDS_TO_CATCH_UP:g} s"
                raise Unavailable(f"the app has not read the latest events in {wait}: its workers lag, or none runs")
            await asyncio.sleep(0.02)

    def _reads(self, state: AppState, topic: str) -> bool:
        return any(source.topic == topic for source in sources_of(self._search.index_in(state)))

    def _review(self, state: AppState, topic: str) -> None:
        """Finds, once for each plan, where it would treat events in a way that their senders don't expect."""
        if state.plan is self._reviewed:
            return
        self._reviewed, self._misfit = state.plan, why_unreadable(state.plan, topic)
        if self._misfit:
            log.warning("Riemann's clients: %s", self._misfit)
        with suppress(UsageError):  # A query will say what is wrong with the choice of index.
            if self._reads(state, topic) and (index := self._search.index_in(state)).ttl_column is None:
                log.warning("the index %s ignores each event's own ttl: to heed it, write TTL ttl", index.name)
