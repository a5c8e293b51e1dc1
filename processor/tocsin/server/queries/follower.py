"""A follower reads what an app has committed, and goes on reading. It joins no group and writes nothing."""

import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

from confluent_kafka import KafkaException, Message, TopicPartition

from tocsin.common.arguments import argument
from tocsin.common.clock import Every, wall
from tocsin.common.errors import RunError
from tocsin.kafka.client.cluster import Cluster, PartitionId, with_retries
from tocsin.kafka.client.reading import fetch, reached, tp_of
from tocsin.kafka.client.stalls import Stale
from tocsin.kafka.inputs.formats import Registry
from tocsin.kafka.logs.deployments import DeploymentLog
from tocsin.kafka.topics.app_topics import Names, app_topic
from tocsin.language.catalog import Catalog
from tocsin.language.check.given_values import Values
from tocsin.language.errors import PlanError
from tocsin.language.model.queries import Query
from tocsin.plugin import MILLISECOND, SECOND, format_time
from tocsin.server.queries.alert_logs import AlertLogs
from tocsin.server.queries.commits import Commits, RowChanges
from tocsin.server.queries.handling import Handling
from tocsin.server.queries.relations import FIRINGS_KEPT
from tocsin.server.queries.state import AppState, Changes
from tocsin.server.queries.tables import Tables

_SECONDS_TO_LOAD_NOTHING = 60


class Needs(NamedTuple):
    """These are the names of what one query reads."""

    relation: str
    tables: frozenset[str]


def needs_of(query: Query) -> Needs:
    return Needs(query.relation, frozenset(joined.table.name for joined in query.rows.lookups))


class Follower:
    """A follower serves one plan. Once it is `outdated`, a new one must take over."""

    def __init__(
        self,
        cluster: Cluster,
        names: Names,
        catalog: Catalog,
        registry: Registry,
        only_for: str | None = None,
        values: Values | None = None,
    ) -> None:
        """With `only_for`, it keeps no more than that query needs, whose `values` these are."""
        self._cluster, self._names, self._registry = cluster, names, registry
        self._topic = app_topic(cluster, names, names.state)
        app_topic(cluster, names, names.plans)
        self._history = with_retries(DeploymentLog(cluster, names).catch_up)
        self.fingerprint, self.outdated = self._history.fingerprint, False
        self._rescalings = self._history.rescalings
        self.state = state = state_of(self._history, catalog)
        self.needs = None if only_for is None else needs_of(state.check(only_for, values))
        wanted = [self.needs.relation] if self.needs else list(state.rows)
        self._wanted_tables = list(self.needs.tables if self.needs else state.tables)
        offers = {name: offer for name, offer in state.relations.from_state.items() if name in wanted}
        self._commits = [Commits(number, offers) for number in range(self._topic.partitions)]
        self._committed = 0
        self._firings: dict[str, None] = {}
        self._positions = with_retries(lambda: cluster.starts(self._topic.tps))
        if state.relations.firings.name in wanted:
            tps = app_topic(cluster, names, names.firings).tps
            starts, ends = with_retries(lambda: cluster.starts(tps)), with_retries(lambda: cluster.ends(tps))
            # A commit's marker takes an offset too.
            self._positions |= {tp: max(starts[tp], ends[tp] - 2 * FIRINGS_KEPT) for tp in tps}
        topics = {source.topic for source in state.plan.sources}
        offsets = {topic: start["offsets"] for topic, start in self._history.starts.items() if topic in topics}
        self._firsts = {(topic, n): offset for topic in offsets for n, offset in enumerate(offsets[topic])}
        self._input_ends: dict[PartitionId, int] = {}
        self._alerts, self._handling = state.relations.alerts.name, Handling(state.relations)
        self._alert_logs = AlertLogs(cluster, names, self._handling) if self._alerts in wanted else None
        self._goal: tuple[int, dict[PartitionId, int]] | None = None
        self._as_of = 0
        self._looks = Every(1)
        self._tables: Tables | None = None
        self._consumer = self._new_consumer()

    def load(self, while_waiting: Callable[[], None] = lambda: None) -> None:
        """Fills `state` with all that was committed before the call. Blocks, and raises RunError if nothing comes."""
        self._read_to_the_end(while_waiting)
        first = self._commits[0].checkpoint or {}
        self._tables = Tables(self._cluster, self._names, self._registry, self.state, self._wanted_tables, first)
        self._tables.load(while_waiting)

    def resume(self) -> None:
        """Does as `load` for a follower that has been closed, and reads only the state that has come since.

        It changes `state` outside any hub's lock, and may find the follower `outdated`.
        """
        assert self._tables
        self._consumer = self._new_consumer()
        self._read_to_the_end(lambda: None)
        self._tables.load_topics(lambda: None)
        with_retries(partial(self._check_outdated, self._tables))

    def is_of_another_plan(self) -> bool:
        """Asks Kafka whether the app has been edited, rescaled or reset since this follower began."""
        return with_retries(self._is_superseded)

    def _read_to_the_end(self, while_waiting: Callable[[], None]) -> None:
        with_retries(self._look)
        firings, deadline = [], time.monotonic() + _SECONDS_TO_LOAD_NOTHING
        while not self._reached_goal():
            for message in self._fetch():
                deadline = time.monotonic() + _SECONDS_TO_LOAD_NOTHING
                if message.topic() == self._names.state:
                    self._add(message)
                else:
                    firings.append(message)
            if time.monotonic() > deadline:
                words = self._cluster.clients.last_failure
                raise RunError(f"nothing comes from {self._names.state}: a transaction stays open, or {words}")
            while_waiting()
        for changes in chain(self._log_changes(), map(self._commit_changes, self._commits)):
            self.state.apply(changes)
        for changes in self._firing_changes(sorted(firings, key=lambda message: message.timestamp()[1])):
            self.state.apply(changes)

    def poll(self) -> Iterator[Changes]:
        """Waits briefly, and yields what has changed. Apply each step before asking for the next."""
        assert self._tables
        firings = []
        for message in self._fetch():
            if message.topic() != self._names.state:
                firings.append(message)
            elif commits := self._add(message):
                yield self._commit_changes(commits)
        yield from self._firing_changes(firings)
        if tables := self._tables.poll():
            yield Changes(tables=tables)
        self._reached_goal()
        if self._looks.due():
            with suppress(KafkaException):  # Answers then show their age.
                self._check_outdated(self._tables)
                if not self.outdated:
                    self._look()
            yield from self._log_changes()

    @property
    def freshness(self) -> dict[str, Any]:
        return {
            "as_of": format_time(self._as_of // MILLISECOND * MILLISECOND),
            "committed": format_time(self._committed) if self._committed else None,
            "lag": sum(self._lags().values()),
        }

    @property
    def unread_inputs(self) -> list[dict[str, Any]]:
        """The input topics in which no commit has come past the app's first offsets."""
        done = self._next_offsets()
        read = {tp[0] for tp, offset in done.items() if offset > self._firsts.get(tp, 0)}
        # A rescaling records the offsets anew, so they no longer tell.
        starts = [self._history.starts.get(topic) for topic in sorted({topic for topic, _ in self._firsts} - read)]
        skips = {start["topic"]: start["skipped_before"] for start in starts if start and not start.get("rescaled")}
        return [
            {"topic": topic, "skipped_before": at and format_time(at // SECOND * SECOND)} for topic, at in skips.items()
        ]

    @property
    def age(self) -> float:
        """The age of `as_of`, in seconds."""
        return (wall() - self._as_of) / 1e6

    def close(self) -> None:
        self._consumer.close()
        if self._tables:
            self._tables.close()

    def _add(self, message: Message) -> Commits | None:
        """Takes a state record. Returns the partition's commits if it ends one."""
        commits = self._commits[message.partition() or 0]
        if not commits.add(message.key() or b"", message.value()):
            return None
        self._committed = max(self._committed, message.timestamp()[1] * MILLISECOND)
        return commits

    def _commit_changes(self, commits: Commits) -> Changes:
        rows = commits.take()
        alerts = self._handling.take_commit(rows.get(self._alerts, {}), commits.take_members())
        return Changes(rows | {self._alerts: alerts}, offsets=self._next_offsets())

    def _log_changes(self) -> Iterator[Changes]:
        if self._alert_logs and (alerts := self._alert_logs.changes()):
            yield Changes({self._alerts: alerts})

    def _firing_changes(self, messages: list[Message]) -> Iterator[Changes]:
        """Yields firings in steps, so that a listener sees each before later ones push it out."""
        relations = self.state.relations
        for start in range(0, len(messages), FIRINGS_KEPT):
            rows: RowChanges = dict(filter(None, map(relations.firing_row, messages[start : start + FIRINGS_KEPT])))
            self._firings |= dict.fromkeys(rows)
            for id in list(self._firings)[:-FIRINGS_KEPT]:
                del self._firings[id]
                rows[id] = None
            yield Changes({relations.firings.name: rows})

    def _fetch(self) -> list[Message]:
        try:
            messages = fetch(self._consumer, 0.1)
        except Stale:
            self._consumer.close()
            self._consumer = self._new_consumer()
            return []
        records, positions = [], self._positions
        for message in messages:
            if message.error() is None:
                records.append(message)
                positions[tp_of(message)] = (message.offset() or 0) + 1
            elif (end := reached(message)) is not None:
                positions[tp_of(message)] = end
        return records

    def _new_consumer(self) -> Any:
        consumer = self._cluster.reader(self._names.app, {topic for topic, _ in self._positions})
        consumer.assign([TopicPartition(*tp, offset) for tp, offset in self._positions.items()])
        return consumer

    def _look(self) -> None:
        """Notes the ends to read up to. They include open transactions, since a commit can wait behind one."""
        now, ends = wall(), self._cluster.ends(self._positions)
        self._goal = self._goal or (now, ends)
        with suppress(KafkaException):  # An input that has gone is the workers' trouble.
            self._input_ends = self._cluster.ends(self._firsts)
        if self._alert_logs:
            self._alert_logs.catch_up()

    def _reached_goal(self) -> bool:
        if self._goal and all(self._positions[tp] >= end for tp, end in self._goal[1].items()):
            self._as_of, self._goal = self._goal[0], None
        return self._goal is None

    def _check_outdated(self, tables: Tables) -> None:
        self.outdated = self._is_superseded() or tables.files_changed(self._commits[0].checkpoint or {})

    def _is_superseded(self) -> bool:
        return (
            self._cluster.topics([self._names.state]).get(self._names.state) != self._topic
            or self._history.catch_up().fingerprint != self.fingerprint
            or self._history.rescalings != self._rescalings
        )

    def _lags(self) -> dict[PartitionId, int]:
        done = self._next_offsets()
        return {tp: max(end - done[tp], 0) for tp, end in self._input_ends.items()}

    def _next_offsets(self) -> dict[PartitionId, int]:
        done = dict(self._firsts)
        for number, commits in enumerate(self._commits):
            done |= {(each["topic"], number): each["offset"] for each in (commits.checkpoint or {}).get("inputs", ())}
        added = (self._commits[0].checkpoint or {}).get("added", ())
        return done | {(each["topic"], each["partition"]): each["offset"] for each in added}


def state_of(history: DeploymentLog, catalog: Catalog) -> AppState:
    """Returns an empty state for the app's present plan. Raises RunError if that can't be had."""
    if not history.number:
        raise RunError(f"the app {history.names.app} has no plan yet: start it with tocsin run")
    try:
        return AppState(history.plan(catalog))
    except PlanError as error:
        reason, keyword = error.mistakes[0].message, argument("--plugin")
        remedy = f"install the workers' plugins, or give them with {keyword}"
        raise RunError(f"the app's plan doesn't check here ({reason}): {remedy}") from None
