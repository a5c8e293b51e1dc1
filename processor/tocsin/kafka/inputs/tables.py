"""This module keeps TABLEs up to date with their topics."""

import logging
from collections import deque
from collections.abc import Callable, Collection, Iterator, Mapping
from itertools import chain

from confluent_kafka import Message, TopicPartition

from tocsin.columns import Key
from tocsin.common.clock import Every, wall
from tocsin.common.errors import StartOver
from tocsin.engine.tables.history import TableHistory
from tocsin.engine.tables.lookup_table import LookupTable, TableFull, TableRow
from tocsin.kafka.client.cluster import Cluster, PartitionId, with_retries
from tocsin.kafka.client.message_columns import Messages, Run
from tocsin.kafka.client.reading import BATCH, reached, tp_of
from tocsin.kafka.client.stalls import Reader, Stale
from tocsin.kafka.inputs.decoding import SourceDecoder
from tocsin.kafka.inputs.feeding import Refuse, split_at_tombstones, tombstone_keys
from tocsin.kafka.inputs.formats import Registry
from tocsin.kafka.inputs.tombstones import with_tombstones
from tocsin.kafka.topics.app_topics import existing_topics
from tocsin.language import limits
from tocsin.plugin import MILLISECOND

log = logging.getLogger(__name__)

Change = tuple[Key, TableRow | None]

_MOST_PARTITIONS = 2**20


class _LatestChanges:
    """A record of each key's latest change, which keeps an older one from overwriting it.

    Once a topic has gained partitions, a key has changes in two of them, and those may be read in either order.
    """

    def __init__(self) -> None:
        self._by_key: dict[Key, int] = {}
        """This has the arrival and the partition of each key's latest change, in one number to save memory."""

    def admits(self, key: Key, partition: int, arrival: int) -> bool:
        """Notes a change and returns True, unless the key has had a later one in another partition."""
        latest = self._by_key.get(key)
        if latest is not None and latest % _MOST_PARTITIONS != partition and arrival < latest // _MOST_PARTITIONS:
            return False
        self._by_key[key] = arrival * _MOST_PARTITIONS + partition
        return True

    def keep_only(self, keys: Collection[Key]) -> None:
        """Forgets all other keys, but only once they are as many, so that the work is spread over many changes."""
        if len(self._by_key) > 2 * len(keys):
            self._by_key = {key: latest for key, latest in self._by_key.items() if key in keys}


class TableReader:
    """A reader of all the tables' topics. Every worker reads all partitions from their start, and commits nothing."""

    def __init__(
        self,
        cluster: Cluster,
        group: str,
        lookups: Mapping[str, LookupTable],
        registry: Registry,
        history: TableHistory | None = None,
        may_be_absent: bool = False,
    ) -> None:
        """If there is a `history` of these tables, their changes go through it, and not straight into `lookups`."""
        self._cluster, self._group, self._history = cluster, group, history
        self._readers: dict[str, list[tuple[SourceDecoder, LookupTable]]] = {}
        for lookup in lookups.values():
            if topic := lookup.table.topic:
                self._readers.setdefault(topic, []).append((SourceDecoder(lookup.table, registry), lookup))
        self.absent: set[str] = set()
        """These topics have been deleted since they were read."""
        found = existing_topics(cluster, self._readers, self._readers if may_be_absent else ())
        self._ids = {name: topic.id for name, topic in found.items()}
        self._latest = {lookup.table.name: _LatestChanges() for lookup in lookups.values()}
        self._positions: dict[PartitionId, int] = {}
        self._held: deque[Run] = deque()
        self._consumer = self._open_consumer() if self._readers else None
        with_retries(self.find_partitions)

    def find_partitions(self) -> None:
        """Starts reading any partitions that the topics have gained.

        Raises KafkaException in an outage, and StartOver if a topic was re-created.
        """
        if self._consumer is not None:
            topics = self._cluster.topics(self._readers)
            for topic in topics.values():
                if topic.id != self._ids[topic.name]:
                    raise StartOver(f"the topic {topic.name} was deleted and re-created")
            for name in sorted(self._readers.keys() - topics.keys() - self.absent):
                log.error("the topic %s was deleted. Its table keeps its rows until it is created again", name)
            self.absent = self._readers.keys() - topics.keys()
            new = [tp for topic in topics.values() for tp in topic.tps if tp not in self._positions]
            starts = self._cluster.starts(new)
            self._positions |= starts
            self._consumer.incremental_assign([TopicPartition(*tp, offset) for tp, offset in starts.items()])

    def load(self, refuse: Refuse, while_waiting: Callable[[], None] = lambda: None) -> None:
        """Blocks until all that the topics hold now has been read, and calls `while_waiting` after each poll."""
        ends, checks = with_retries(lambda: self._cluster.ends(self._positions)), Every(5)
        while any(self._positions[tp] < end for tp, end in ends.items() if tp[0] not in self.absent):
            self.poll(refuse, 0.05)
            if checks.due():
                with_retries(self.find_partitions)  # Or it would wait for ever for a topic that was deleted meanwhile.
            while_waiting()

    def forget_removed_keys(self) -> None:
        """Frees what is kept about deleted keys. A worker calls it now and then, once the tables are loaded."""
        for _, lookup in chain(*self._readers.values()):
            self._latest[lookup.table.name].keep_only(lookup.rows)

    def poll(self, refuse: Refuse, timeout: float = 0) -> dict[str, list[Change]]:
        """Applies what has come, and returns the changes of each table."""
        changes: dict[str, list[Change]] = {}
        self._held += self._fetch(timeout)
        while self._held:
            run = self._held.popleft()
            if isinstance(run, Message):
                if (end := reached(run)) is not None:
                    self._positions[tp_of(run)] = max(self._positions[tp_of(run)], end)
            elif all(decoder.ready(run) for decoder, _ in self._readers[run.topic]):
                for decoder, lookup in self._readers[run.topic]:
                    changes.setdefault(lookup.table.name, []).extend(self._apply(decoder, lookup, run, refuse))
                self._positions[run.tp] = max(self._positions[run.tp], run.end)
            else:
                self._held.appendleft(run)  # A schema is awaited.
                break
        return changes

    def close(self) -> None:
        if self._consumer is not None:
            self._consumer.close()

    def _open_consumer(self) -> Reader:
        return self._cluster.reader(self._group, [name for name, id in self._ids.items() if id])

    def _apply(self, decoder: SourceDecoder, lookup: LookupTable, run: Messages, refuse: Refuse) -> Iterator[Change]:
        """Applies a run to a table, and yields the changes.

        Near the table's cap it takes one message at a time, so that it can refuse just those that don't fit.
        """
        latest, partition = self._latest[lookup.table.name], run.tp[1]
        all_fit = len(lookup.rows) + len(run) <= limits.TABLE_ROWS
        parts = [run] if all_fit else [run[n : n + 1] for n in range(len(run))]
        for part in parts:
            try:
                for key, row, at in _changes(decoder, part, refuse):
                    if latest.admits(key, partition, at) and self._put(lookup, key, row, at):
                        yield key, row
            except TableFull as error:
                refuse(part[0], lookup.table.name, str(error))

    def _put(self, lookup: LookupTable, key: Key, row: TableRow | None, arrival: int) -> bool:
        return self._history.put(lookup.table.name, key, row, arrival) if self._history else lookup.put(key, row)

    def _fetch(self, timeout: float) -> list[Run]:
        if self._consumer is None or self._held:
            return []
        try:
            return self._consumer.fetch_runs(BATCH, timeout)
        except Stale:
            self._consumer, old = self._open_consumer(), self._consumer
            self._consumer.assign([TopicPartition(*tp, offset) for tp, offset in self._positions.items()])
            old.close()
            return []


def _changes(decoder: SourceDecoder, messages: Messages, refuse: Refuse) -> Iterator[tuple[Key, TableRow | None, int]]:
    """Yields each key with its row, or None, and its arrival, which is now at the latest. A bad record yields none."""
    now = wall()
    for run in split_at_tombstones(with_tombstones(messages), now):
        if isinstance(run, Messages):
            for n, key in tombstone_keys(decoder, run).items():
                stamp = run.timestamps.item(n)
                yield key, None, min(stamp * MILLISECOND, now) if stamp >= 0 else now
            continue
        batch, refused, _ = decoder.decode(run)
        for n, reason in sorted(refused.items()):
            refuse(run.messages[n], decoder.source.name, reason)
        arrivals = (min(time, now) for time in batch.times)
        yield from zip(batch.keys, batch.rows(), arrivals, strict=True)
