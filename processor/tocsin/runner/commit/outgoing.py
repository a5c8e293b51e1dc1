"""Gathers what one partition's next commit will write, apart from its state."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import msgspec
from confluent_kafka import Message

from tocsin.delivery.outbox.cursors import OutboxCursors
from tocsin.delivery.sending.attempts import SET_ASIDE
from tocsin.delivery.sending.destinations import STORE
from tocsin.engine.failures import place_of
from tocsin.engine.outputs import Outputs
from tocsin.engine.shuffle.batches import ShuffleBatch, encode_shuffle_batch, halves
from tocsin.engine.shuffle.message_keys import encode_key
from tocsin.files.dumps.container import file_bytes
from tocsin.kafka.client.transactions import ANY_PARTITION, Writes
from tocsin.kafka.inputs.decoding import PartlyTaken
from tocsin.kafka.inputs.schema_ids import schema_ids
from tocsin.kafka.records import messages
from tocsin.kafka.records.timeline import encode_events
from tocsin.plugin import MILLISECOND, to_json
from tocsin.runner.app import App
from tocsin.schemas import avro

_Position = dict[str, Any]
"""The fields of a dead letter that say where its record came from."""


class Outgoing:
    """Holds encoded records by topic partition, until a commit takes them. `size` counts their bytes."""

    def __init__(self, app: App, partition: int) -> None:
        self.size = 0
        self._app = app
        self._partition = partition
        self._records: defaultdict[tuple[str, int], list[tuple[bytes | None, bytes | None]]] = defaultdict(list)

    def add(self, topic: str, value: bytes, key: bytes | None = None, partition: int | None = None) -> None:
        self.size += len(value)
        self._records[topic, self._partition if partition is None else partition].append((key, value))

    def take(self) -> list[Writes]:
        writes = [Writes(topic, partition, records) for (topic, partition), records in self._records.items()]
        self._records.clear()
        self.size = 0
        return writes

    def add_outputs(self, outputs: Outputs, outbox: OutboxCursors) -> None:
        """Encodes what the engine has made, and enters each effect in the outbox."""
        names, room = self._app.names, self._app.topics.room
        for fired in outputs.firings:
            if self._app.relay and fired.listed:
                fired.effects = [*fired.effects, (self._app.relay, None)]
            self.add(names.firings, outbox.enter(fired))
        for path, content in outputs.files.items():
            data = None if content is None else file_bytes(content)
            for part in messages.encode_file(outbox.emit(STORE), path, data, room[names.dumps]):
                self.add(names.dumps, part)
        self._add_failures(messages.failed_action_fields(each, room[names.failed]) for each in outputs.failed_actions)
        self._app.summary.counts[SET_ASIDE] += len(outputs.failed_actions)
        for stream, records in outputs.records.items():
            self._add_records(stream, records)
        for refused in outputs.refused:
            key, value = msgspec.json.encode(refused.key), msgspec.json.encode(refused.record)
            position = {"topic": "", "offset": None, "timestamp": refused.time // MILLISECOND}
            self._write_letter(refused.reason, key, value, refused.stream, position)

    def add_shuffle_batch(self, receiver: int, batch: ShuffleBatch) -> None:
        """Adds a batch, split if it doesn't fit a message. A row that is too large alone becomes a dead letter."""
        topic = self._app.names.shuffle
        if len(data := encode_shuffle_batch(batch)) <= self._app.topics.room[topic]:
            self.add(topic, data, partition=receiver)
        elif len(batch.rows) > 1:
            for part in halves(batch):
                self.add_shuffle_batch(receiver, part)
        else:
            reason = f"the record has {len(data):,} bytes, which is too large for the shuffle"
            value = msgspec.json.encode({id: col[0] for id, col in zip(batch.ids, batch.rows.columns, strict=True)})
            position = {"topic": topic, "offset": None, "timestamp": None}
            key, stream = msgspec.json.encode(batch.rows.keys[0]), batch.root.strip('"')
            self._dead_letter(reason, key, value, stream, position, self._app.plan.has_masks)

    def add_deliveries(self, outbox: OutboxCursors) -> list[dict[str, Any]]:
        """Adds the effects that delivery has given up on or moved, and the timeline. Returns the cursors to save."""
        cursors, failures, counts = outbox.checkpoint()
        self._app.summary.counts.update(counts)
        self._add_failures(failures)
        for message in outbox.forwarded():
            self.add(self._app.names.firings, message)
        # A rescaling leaves this topic as it is, since a reader looks in all its partitions.
        if topic := self._app.topics.written.get(self._app.names.timeline):
            for message in encode_events(outbox.events(), self._app.topics.room[topic.name]):
                self.add(topic.name, message, partition=self._partition % topic.partitions)
        return cursors

    def _add_failures(self, failures: Iterable[dict[str, Any]]) -> None:
        for failure in failures:
            self.add(self._app.names.failed, avro.encode("failure", **failure))

    def refuse(self, message: Message, stream: str, reason: str) -> None:
        """Adds a dead letter for a message that the stream can't take."""
        position: _Position = {"topic": message.topic(), "offset": message.offset()}
        position |= {"partition": message.partition(), "partly_taken": isinstance(reason, PartlyTaken)}
        position |= {"timestamp": message.timestamp()[1], "schema_ids": schema_ids(message.headers())}
        has_secrets = self._app.plan.has_secrets_in(message.topic())
        self._dead_letter(reason, message.key(), message.value() or b"", stream, position, has_secrets)

    def _add_records(self, name: str, records: Sequence[tuple[Any, tuple[Any, ...]]]) -> None:
        app = self._app
        stream, encode, topic = app.plan.streams[name], app.encoders[name], app.plan.outputs[name].topic
        room = app.topics.room[topic]
        # Records stay in order of time, for an app that reads them, by not mixing with another partition's.
        count = app.topics.written[topic].partitions
        key_format = app.plan.outputs[name].format.key
        by_key = count != app.topics.partitions or (key_format and key_format.format.only_keys)
        partition = ANY_PARTITION if stream.keys and by_key else self._partition % count
        encode_its_key, position = app.key_encoders[name], {"topic": topic, "offset": None, "timestamp": None}
        key: Any = None
        written, size = [], 0
        title, has_secrets = f"{name}, partition {self._partition}", bool(stream.masked_names or stream.masked_keys)
        with app.summary.listening(lambda _: place_of(title, app.plan.masker.key(stream, key)), has_secrets):
            for key, record in records:
                try:
                    message_key, value = encode_its_key(key), encode(record)
                except ValueError as error:
                    shown = msgspec.json.encode(to_json(stream.fields, record))
                    reason = "the output record" + (" can't be written in its format" if has_secrets else f": {error}")
                    self._dead_letter(reason, encode_key(stream, key), shown, name, position, has_secrets)
                    continue
                if (length := len(value)) + len(message_key or b"") <= room:
                    written.append((message_key, value))
                    size += length
                else:
                    reason = f"the output record has {len(value):,} bytes, which is too large for its topic"
                    self._dead_letter(reason, message_key, value, name, position, has_secrets)
        if written:
            self._records[topic, partition] += written
            self.size += size

    def _dead_letter(
        self, reason: str, key: bytes | None, value: bytes, stream: str, position: _Position, has_secrets: bool
    ) -> None:
        """Counts and adds a dead letter. Of a record that has a masked field, it keeps only the position."""
        if has_secrets:
            key, value, position = None, b"", position | {"size": len(value), "cut": True}
        offset = "" if position["offset"] is None else f" offset {position['offset']}"
        partition = position.get("partition", self._partition)
        self._app.summary.bad_record(f"{position['topic']} partition {partition}{offset}", reason)
        self._write_letter(reason, key, value, stream, position)

    def _write_letter(self, reason: str, key: bytes | None, value: bytes, stream: str, position: _Position) -> None:
        topic, fields = self._app.names.dead_letters, {"stream": stream, "partition": self._partition} | position
        self.add(topic, messages.encode_dead_letter(self._app.topics.room[topic], reason, key, value, **fields))
