"""What one partition's next commit will write, apart from its state."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import msgspec
from confluent_kafka import Message

from tocsin import avro
from tocsin.delivery.destinations import STORE
from tocsin.delivery.ledger import Ledger
from tocsin.engine.outputs import Outputs
from tocsin.files.container import file_bytes
from tocsin.kafka import keys, messages
from tocsin.kafka.transactions import ANY_PARTITION, Writes
from tocsin.plugin import to_json
from tocsin.runner.app import App


class Outgoing:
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

    def add_outputs(self, outputs: Outputs, ledger: Ledger) -> None:
        names, room = self._app.names, self._app.topics.room
        for fired in outputs.firings:
            effects = [messages.Effect(address, ledger.emit(address), payload) for address, payload in fired.effects]
            self.add(names.firings, messages.encode_firing(fired, effects, room[names.firings]))
        for path, content in outputs.files.items():
            data = None if content is None else file_bytes(content)
            for part in messages.encode_file(ledger.emit(STORE), path, data, room[names.dumps]):
                self.add(names.dumps, part)
        for stream, records in outputs.records.items():
            self._add_records(stream, records)

    def add_failures(self, failures: Sequence[dict[str, Any]]) -> None:
        for failure in failures:
            self.add(self._app.names.failed, avro.encode("failure", **failure))

    def refuse(self, message: Message, stream: str, reason: str) -> None:
        position = {"topic": message.topic(), "offset": message.offset(), "timestamp": message.timestamp()[1]}
        self._dead_letter(reason, message.key(), message.value() or b"", stream, position)

    def _add_records(self, name: str, records: Sequence[tuple[Any, tuple[Any, ...]]]) -> None:
        app = self._app
        stream, encode, topic = app.plan.streams[name], app.encoders[name], app.plan.outputs[name].topic
        room = app.topics.room[topic]
        # With no key, records stay in order by staying in one partition.
        partition = ANY_PARTITION if stream.keys else self._partition % app.topics.written[topic].partitions
        encode_key, position = app.key_encoders[name], {"topic": topic, "offset": None, "timestamp": None}
        for key, record in records:
            try:
                message_key, value = encode_key(key), encode(record)
            except ValueError as error:
                shown = msgspec.json.encode(to_json(stream.fields, record))
                self._dead_letter(f"the output record: {error}", keys.encode_key(stream, key), shown, name, position)
                continue
            if len(value) + len(message_key or b"") <= room:
                self.add(topic, value, message_key, partition)
            else:
                reason = f"the output record has {len(value):,} bytes, which is too large for its topic"
                self._dead_letter(reason, message_key, value, name, position)

    def _dead_letter(self, reason: str, key: bytes | None, value: bytes, stream: str, position: dict[str, Any]) -> None:
        topic = self._app.names.dead_letters
        offset = "" if position["offset"] is None else f" offset {position['offset']}"
        self._app.summary.bad_record(f"{position['topic']} partition {self._partition}{offset}", reason)
        room = self._app.topics.room[topic]
        self.add(
            topic,
            messages.encode_dead_letter(room, reason, key, value, stream=stream, partition=self._partition, **position),
        )
