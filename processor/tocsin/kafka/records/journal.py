"""This module encodes and reads a partition's journal.

The journal has each choice that the input didn't decide, such as a tick or a change of a table, with the offsets at
which it was made. A replay repeats those choices at the same offsets.
"""

from collections.abc import Generator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tocsin.columns import Key
from tocsin.engine.shuffle.merge import Progress
from tocsin.engine.tables.lookup_table import LookupTable, TableRow
from tocsin.engine.time.ticks import Tick
from tocsin.kafka.client.cluster import Cluster, with_retries
from tocsin.kafka.client.reading import read_range
from tocsin.kafka.inputs.gaps import Gap
from tocsin.kafka.topics.app_topics import Names
from tocsin.schemas import avro
from tocsin.schemas.msgpack import pack, unpack

BYTES_AN_ENTRY = 16_384

Merges = Mapping[str, Progress]
Entries = Generator["Entry", None, None]
JournalledRow = tuple[Key, TableRow | None, int | None]
"""This is a key, its row or None, and when that change reached Kafka. Whole copies and version 1 have no time."""


@dataclass(frozen=True)
class Entry:
    """One choice in the journal, and where the partition stood when it was made."""

    offsets: Mapping[str, int]
    """This has the next offset to read of each source topic."""
    merges: Merges | None
    """This is each merge's progress, without the counts that earlier entries have given.

    It is None for a choice that concerns a source alone.
    """
    kind: str
    fields: Mapping[str, Any]
    version: int | None = None
    """The entry was stored in this version of the format."""

    @property
    def tick(self) -> Tick:
        """Returns the tick of an IdleTick entry."""
        return Tick(self.fields["kind"], self.fields["source"], self.fields["clock"])

    def gap(self, partition: int) -> Gap | None:
        """Returns the gap of a Gap entry, and None for an entry of another kind."""
        if self.kind != "Gap":
            return None
        topic, cause, end = (self.fields[name] for name in ("topic", "cause", "offset"))
        if self.fields["partition"] is not None:
            return Gap(topic, self.fields["partition"], cause, self.fields["start"], end)
        return Gap(topic, partition, cause, self.offsets[topic], end)

    def encode(self) -> bytes:
        merges = None if self.merges is None else encode_merges(self.merges)
        return avro.encode("journal", offsets=self.offsets, merges=merges, choice=(f"tocsin.{self.kind}", self.fields))


def encode_merges(merges: Merges) -> dict[str, Any]:
    """Returns the stored form of the merges' progress, in which a watermark is called "clock"."""
    return {
        name: {
            "clock": watermark,
            "taken": {root: list(counts.values()) for root, counts in taken.items()},
            "senders": {root: list(counts) for root, counts in taken.items()},
        }
        for name, (watermark, taken) in merges.items()
    }


def decode_merges(merges: Mapping[str, Any]) -> Merges:
    return {name: Progress(each["clock"], _counts(each["taken"], each["senders"])) for name, each in merges.items()}


def _counts(taken: Mapping[str, list[int]], senders: Mapping[str, list[int]]) -> dict[str, dict[int, int]]:
    """Returns the counts by sender. Version 1 names no senders, and has a count for every one."""
    return {root: dict(zip(senders.get(root, range(len(own))), own, strict=True)) for root, own in taken.items()}


def read_journal(cluster: Cluster, names: Names, partition: int, end: int | None = None) -> Entries:
    """Yields all the entries that Kafka retains, or those of them that lie before the offset `end`."""
    tp = (names.journal, partition)
    ends = with_retries(lambda: cluster.ends([tp])) if end is None else {tp: end}
    starts = with_retries(lambda: cluster.starts([tp]))
    for messages in read_range(cluster, names.app, starts, ends, queued_max_messages_kbytes=1024):
        for message in messages:
            if (message.offset() or 0) < ends[tp]:
                record = avro.decode("journal", message.value() or b"", named_unions=True)
                kind, fields = record["choice"]
                merges = None if record["merges"] is None else decode_merges(record["merges"])
                yield Entry(record["offsets"], merges, kind.removeprefix("tocsin."), fields, record["version"])


def table_parts(table: str, changes: Sequence[JournalledRow], whole: bool, size: int) -> list[dict[str, Any]]:
    """Returns the fields of the TableRows entries for these changes, or for a whole table, cut to `size` bytes."""
    data = pack(changes)
    return [
        {"table": table, "whole": whole, "data": data[at : at + size], "first": at == 0, "last": at + size >= len(data)}
        for at in range(0, len(data), size)
    ]


class TableReplay:
    """A reader of TableRows entries, which brings tables to where the journal says they were."""

    def __init__(self) -> None:
        self._parts: list[bytes] = []

    def apply(self, fields: Mapping[str, Any], lookups: Mapping[str, LookupTable]) -> bool:
        """Applies an entry, and returns whether it completed a change. One whose start has aged out is skipped."""
        if (changes := self.take(fields)) is not None and (lookup := lookups.get(fields["table"])):
            if fields["whole"]:
                lookup.clear()
            for key, row, _ in changes:
                lookup.put(key, row)
        return changes is not None

    def take(self, fields: Mapping[str, Any]) -> list[JournalledRow] | None:
        """Collects an entry, and returns the rows of a change once its last part has come."""
        if fields["first"] or self._parts:
            self._parts.append(fields["data"])
        if not (fields["last"] and self._parts):
            return None
        changes, self._parts = unpack(b"".join(self._parts)), []
        return [(tuple(key) if isinstance(key, list) else key, row, at[0] if at else None) for key, row, *at in changes]
