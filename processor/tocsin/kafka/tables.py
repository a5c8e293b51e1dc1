"""Keeps TABLEs up to date with their topics."""

import logging
from collections import deque
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from itertools import chain, groupby

from confluent_kafka import Message, TopicPartition

from tocsin.clock import Every, wall
from tocsin.compiler.runtime import Key
from tocsin.engine.lookups import LookupTable, TableFull, TableRow
from tocsin.engine.table_history import TableHistory
from tocsin.errors import StartOver
from tocsin.kafka.cluster import Cluster, Slot, patiently
from tocsin.kafka.decoding import Arrived, SourceDecoder
from tocsin.kafka.feeding import Refuse, tombstone_keys
from tocsin.kafka.formats import Registry
from tocsin.kafka.reading import fetch_input, reached, slot_of
from tocsin.kafka.stalls import Reader, Stale
from tocsin.kafka.topics import existing_topics
from tocsin.language import limits
from tocsin.plugin import MILLISECOND

log = logging.getLogger(__name__)

Change = tuple[Key, TableRow | None]

_MOST_PARTITIONS = 2**20


class _LatestChanges:
    """Once a topic has gained partitions, a key has changes in two of them, and those may be read in either order."""

    def __init__(self) -> None:
        self._by_key: dict[Key, int] = {}
        """The arrival and the partition of each key's latest change, in one number to save memory."""

    def admits(self, key: Key, partition: int, arrival: int) -> bool:
        """Notes a change, unless the key has had a later one in another partition."""
        latest = self._by_key.get(key)
        if latest is not None and latest % _MOST_PARTITIONS != partition and arrival < latest // _MOST_PARTITIONS:
            return False
        self._by_key[key] = arrival * _MOST_PARTITIONS + partition
        return True

    def keep_only(self, keys: Collection[Key]) -> None:
        """It waits until the others are as many, so that the work is spread over many changes."""
        if len(self._by_key) > 2 * len(keys):
            self._by_key = {key: latest for key, latest in self._by_key.items() if key in keys}


class TableReader:
    """Every worker reads all of a table's partitions. It commits nothing, and starts from the beginning."""

    def __init__(
        self,
        cluster: Cluster,
        group: str,
        lookups: Mapping[str, LookupTable],
        registry: Registry,
        history: TableHistory | None = None,
        may_be_absent: bool = False,
    ) -> None:
        """With a history of these tables, their changes go through that."""
        self._cluster, self._group, self._history = cluster, group, history
        self._readers: dict[str, list[tuple[SourceDecoder, LookupTable]]] = {}
        for lookup in lookups.values():
            if topic := lookup.table.topic:
                self._readers.setdefault(topic, []).append((SourceDecoder(lookup.table, registry), lookup))
        self.absent: set[str] = set()
        """The topics that have been deleted since they were read."""
        found = existing_topics(cluster, self._readers, self._readers if may_be_absent else ())
        self._ids = {name: topic.id for name, topic in found.items()}
        self._latest = {lookup.table.name: _LatestChanges() for lookup in lookups.values()}
        self._positions: dict[Slot, int] = {}
        self._held: deque[tuple[Slot, bool, list[Message]]] = deque()
        self._consumer = self._open_consumer() if self._readers else None
        patiently(self.find_partitions)

    def find_partitions(self) -> None:
        """A table's topic may gain some at any time. Raises KafkaException in an outage, and StartOver."""
        if self._consumer is not None:
            topics = self._cluster.topics(self._readers)
            for topic in topics.values():
                if topic.id != self._ids[topic.name]:
                    raise StartOver(f"the topic {topic.name} was deleted and re-created")
            for name in sorted(self._readers.keys() - topics.keys() - self.absent):
                log.error("the topic %s was deleted. Its table keeps its rows until it is created again", name)
            self.absent = self._readers.keys() - topics.keys()
            new = [slot for topic in topics.values() for slot in topic.slots if slot not in self._positions]
            self._positions |= (starts := self._cluster.starts(new))
            self._consumer.incremental_assign([TopicPartition(*slot, offset) for slot, offset in starts.items()])

    def load(self, refuse: Refuse, while_waiting: Callable[[], None] = lambda: None) -> None:
        """Until all that is there now has been read."""
        ends, checks = patiently(lambda: self._cluster.ends(self._positions)), Every(5)
        while any(self._positions[slot] < end for slot, end in ends.items() if slot[0] not in self.absent):
            self.poll(refuse, 0.05)
            if checks.due():
                patiently(self.find_partitions)  # Or it would wait for ever for a topic that was deleted meanwhile.
            while_waiting()

    def forget_removed_keys(self) -> None:
        """To be called now and then, once the tables are loaded."""
        for _, lookup in chain(*self._readers.values()):
            self._latest[lookup.table.name].keep_only(lookup.rows)

    def poll(self, refuse: Refuse, timeout: float = 0) -> dict[str, list[Change]]:
        """Applies what has come, and gives the changes of each table."""
        changes: dict[str, list[Change]] = {}
        runs = groupby(self._fetch(timeout), lambda message: (slot_of(message), message.error() is not None))
        self._held += [(*kind, list(run)) for kind, run in runs]
        while self._held:
            slot, is_event, messages = self._held[0]
            if not is_event and not all(decoder.ready(messages) for decoder, _ in self._readers[slot[0]]):
                break  # A schema is awaited.
            self._held.popleft()
            for decoder, lookup in () if is_event else self._readers[slot[0]]:
                changes.setdefault(lookup.table.name, []).extend(self._apply(decoder, lookup, messages, refuse))
            for end in map(reached, messages) if is_event else [(messages[-1].offset() or 0) + 1]:
                if end is not None:
                    self._positions[slot] = max(self._positions[slot], end)
        return changes

    def close(self) -> None:
        if self._consumer is not None:
            self._consumer.close()

    def _open_consumer(self) -> Reader:
        return self._cluster.reader(self._group, [name for name, id in self._ids.items() if id])

    def _apply(
        self, decoder: SourceDecoder, lookup: LookupTable, messages: list[Message], refuse: Refuse
    ) -> Iterator[Change]:
        """Near the table's cap it takes one message at a time, so that it can refuse just those that don't fit."""
        latest, partition = self._latest[lookup.table.name], slot_of(messages[0])[1]
        all_fit = len(lookup.rows) + len(messages) <= limits.TABLE_ROWS
        for run in [messages] if all_fit else ([message] for message in messages):
            try:
                for key, row, at in _changes(decoder, run, refuse):
                    if latest.admits(key, partition, at) and self._put(lookup, key, row, at):
                        yield key, row
            except TableFull as error:
                refuse(run[0], lookup.table.name, str(error))

    def _put(self, lookup: LookupTable, key: Key, row: TableRow | None, arrival: int) -> bool:
        return self._history.put(lookup.table.name, key, row, arrival) if self._history else lookup.put(key, row)

    def _fetch(self, timeout: float) -> list[Message]:
        if self._consumer is None or self._held:
            return []
        try:
            return fetch_input(self._consumer, timeout)
        except Stale:
            self._consumer, old = self._open_consumer(), self._consumer
            self._consumer.assign([TopicPartition(*slot, offset) for slot, offset in self._positions.items()])
            old.close()
            return []


def _changes(
    decoder: SourceDecoder, messages: Sequence[Message], refuse: Refuse
) -> Iterator[tuple[Key, TableRow | None, int]]:
    """Each comes with its arrival, which is now at the latest. A bad record leaves its row as it was."""
    now = wall()
    for gone, group in groupby(messages, lambda message: message.value() is None):
        run = list(group)
        if gone:
            for message in run:
                arrival = stamp * MILLISECOND if (stamp := message.timestamp()[1]) >= 0 else now
                yield from ((key, None, min(arrival, now)) for key in tombstone_keys(decoder, [message]))
            continue
        batch, refused, _ = decoder.decode(Arrived(run, now))
        for n, reason in sorted(refused.items()):
            refuse(run[n], decoder.source.name, reason)
        yield from zip(
            batch.keys, zip(*batch.columns, strict=True), (min(time, now) for time in batch.times), strict=True
        )
