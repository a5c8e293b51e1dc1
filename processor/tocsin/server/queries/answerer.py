"""An answerer answers one query after another, with no server and no thread."""

import sys
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any

from tocsin.common.clock import wall
from tocsin.kafka.client.cluster import Cluster
from tocsin.kafka.inputs.formats import Registry
from tocsin.kafka.topics.app_topics import Names
from tocsin.language.catalog import Catalog
from tocsin.language.check.given_values import Values
from tocsin.plugin import MINUTE
from tocsin.server.queries.follower import Follower, Needs, needs_of
from tocsin.server.queries.hub import Hub
from tocsin.server.queries.listeners import Limits

_KEPT_FOR = 30 * MINUTE
"""After a longer pause, compaction may have removed a tombstone that the follower has yet to see."""


@dataclass
class Answerer:
    """This keeps the rows that each query has read, so that the next one on them reads only the commits since.

    It has no reader open between queries. One thread at a time may call it.
    """

    cluster: Cluster
    names: Names
    catalog: Catalog
    registry: Registry = field(repr=False)
    max_rows: int = sys.maxsize

    def __post_init__(self) -> None:
        self._kept: dict[Needs, tuple[Follower, int]] = {}

    def answer(self, text: str) -> dict[str, Any]:
        """Returns what `Hub.answer` does."""
        return self.hub_for(text, {}).answer(text)

    def hub_for(self, text: str, values: Values) -> Hub:
        """Returns a hub that can answer this query from all that was committed before the call."""
        began = wall()
        follower = self._caught_up(text, values, began)
        if follower is None:
            with closing(Follower(self.cluster, self.names, self.catalog, self.registry, text, values)) as follower:
                follower.load()
        if follower.needs and follower.needs.relation != follower.state.relations.firings.name:  # They are few.
            self._kept[follower.needs] = follower, began
        hub = Hub(self.catalog, Limits(max_rows=self.max_rows), values)
        hub.install(follower.state, follower.freshness)
        return hub

    def _caught_up(self, text: str, values: Values, now: int) -> Follower | None:
        """Returns the kept follower for this query, if it is still of use. One that fails half-way is forgotten."""
        self._kept = {needs: kept for needs, kept in self._kept.items() if now - kept[1] < _KEPT_FOR}
        if any(follower.is_of_another_plan() for follower, _ in self._kept.values()):
            self._kept = {}
        if not self._kept:
            return None
        state = next(iter(self._kept.values()))[0].state
        follower, _ = self._kept.pop(needs_of(state.check(text, values)), (None, 0))
        if follower is None:
            return None
        with closing(follower):
            follower.resume()
        return None if follower.outdated else follower
