"""This module tells which dead letters can be retried and which have been, and finds their messages."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from typing import Any, NamedTuple

from confluent_kafka import TIMESTAMP_CREATE_TIME, Consumer, Message

from tocsin.kafka.changelog.checkpoints import last_checkpoints
from tocsin.kafka.client.cluster import Cluster, PartitionId
from tocsin.kafka.client.reading import PATIENCE, Offsets, read_range, tp_of
from tocsin.kafka.records.journal import read_journal
from tocsin.kafka.topics.app_topics import Names, app_topic
from tocsin.language.model.plan import Plan
from tocsin.language.model.sources import Source
from tocsin.schemas import avro

OUT_OF_REACH = "neither the input nor the letter has the whole message, or the state of its key can no longer be found"

Place = tuple[int, int]
"""A letter's place is a partition of <app>.dead-letters, and an offset in it."""


class Letter(NamedTuple):
    """One dead letter, which is the record of a message that a stream refused."""

    place: Place
    fields: dict[str, Any]
    """These are as `schemas/dead-letter.avsc` defines them."""

    @staticmethod
    def of(message: Message) -> "Letter":
        return Letter((tp_of(message)[1], message.offset() or 0), avro.decode("dead-letter", message.value() or b""))

    @property
    def origin(self) -> tuple[str, PartitionId]:
        """Returns the stream that refused the message, and the topic partition that the message came from."""
        return self.fields["stream"], (self.fields["topic"], self.fields["partition"])

    @property
    def offset(self) -> int:
        """Returns the offset of the refused message. Only a letter that has no `obstacle` is sure to have one."""
        return int(self.fields["offset"])

    def obstacle(self, plan: Plan) -> str | None:
        """Returns why it can't be retried under this plan, or None. The words follow a count: "3 letters ..."."""
        stream, source = self.fields["stream"], plan.streams.get(self.fields["stream"])
        if self.fields["offset"] is None:
            return "were refused after their stream had taken them, as late records are"
        if stream in plan.tables:
            return "are rows of a table, which each worker reads anew at its start"
        if not isinstance(source, Source) or source.topic != self.fields["topic"]:
            return f"are of the stream {stream}, which no longer reads {self.fields['topic']}"
        if source.interval:
            return "are of a signal, whose records can't change their numbers"
        if self.fields["partly_taken"] or (self.fields["partly_taken"] is None and source.explode):
            return "are messages of which some items may have been judged"
        return None

    def is_of(self, message: Message) -> bool:
        """Whether this letter is about that message. A topic that was re-created has others at the same offsets."""
        fields, value = self.fields, message.value() or b""
        is_alike = (message.timestamp()[1], len(value)) == (fields["timestamp"], fields["size"])
        key = message.key() or b""
        return is_alike and value.startswith(fields["value"]) and key.startswith(fields["key"] or b"")

    def as_message(self, source: Source) -> Message | None:
        """Rebuilds the message from the letter, or returns None if the letter lacks something that the stream reads.

        A letter has only the headers that name schemas, and no bytes at all if a field is masked.
        """
        if self.fields["cut"] or any(declared.header for declared in source.declared):
            return None
        parts = {name: self.fields[name] for name in ("topic", "partition", "offset", "key", "value")}
        headers = list(self.fields["schema_ids"].items()) or None
        return Message(**parts, headers=headers, timestamp=(TIMESTAMP_CREATE_TIME, self.fields["timestamp"]))


def messages_of(cluster: Cluster, reader: Consumer, source: Source, letters: Sequence[Letter]) -> dict[Place, Message]:
    """Returns the messages of letters that have one origin, and offsets close together. Raises KafkaException.

    A message comes from the input or, if that no longer has it, from its letter. One that neither has is left out.
    """
    tp, wanted = letters[0].origin[1], {letter.offset for letter in letters}
    found: dict[int | None, Message] = {}
    if (topic := cluster.topics([tp[0]]).get(tp[0])) and tp in topic.tps:
        start = max(min(wanted), cluster.starts([tp])[tp])
        end = min(max(wanted) + 1, cluster.readable_ends([tp])[tp])
        for messages in read_range(cluster, "", {tp: start}, {tp: end}, PATIENCE, reader, is_input=True):
            found |= {message.offset(): message for message in messages if message.offset() in wanted}

    def message_of(letter: Letter) -> Message | None:
        original = found.get(letter.offset)
        return original if original is not None and letter.is_of(original) else letter.as_message(source)

    return {letter.place: message for letter in letters if (message := message_of(letter)) is not None}


def cursors_of(cluster: Cluster, names: Names) -> dict[int, int]:
    """Returns, for each partition of the dead letters, the offset up to which they have been retried."""
    saved = last_checkpoints(cluster, names.app, app_topic(cluster, names, names.state))
    return {number: each.checkpoint["retried"] for number, each in saved.items()}


def retried(cluster: Cluster, names: Names, cursors: Mapping[int, int]) -> set[Place]:
    """Returns the letters that a retry has dealt with. `cursors` says how far each partition's retries have come."""
    started = [number for number, cursor in cursors.items() if cursor]
    return {(n, offset) for n in started for entry in retries_in(cluster, names, n) for offset in entry["letters"]}


def retries_in(cluster: Cluster, names: Names, partition: int) -> Iterator[Mapping[str, Any]]:
    """Yields the fields of the Retried entries in a partition's journal."""
    with closing(read_journal(cluster, names, partition)) as entries:
        yield from (entry.fields for entry in entries if entry.kind == "Retried")


def read_letters(cluster: Cluster, names: Names, starts: Offsets, ends: Offsets) -> Iterator[Letter]:
    """Yields exactly the letters between the offsets. Those of one partition come in order."""
    for messages in read_range(cluster, names.app, starts, ends):
        yield from (Letter.of(message) for message in messages if (message.offset() or 0) < ends[tp_of(message)])
