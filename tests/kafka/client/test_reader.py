"""Reading through librdkafka's C API returns what confluent-kafka's own `consume` does."""

import socket
from contextlib import closing

import pytest
from confluent_kafka import KafkaError, Message, Producer, TopicPartition

from tests.support.waiting import wait_for
from tocsin.kafka.client.clients import Clients
from tocsin.kafka.client.message_columns import Messages

SENT = [
    {"key": b"a", "value": b"{}", "timestamp": 1},
    {"key": None, "value": b"", "headers": [("h", b"1"), ("none", None), ("h", b"")]},
    {"key": b"", "value": None, "timestamp": 2**40},
    *({"key": b"\xff\0", "value": bytes([n]) * 900_000} for n in range(5)),
]


def seen(message):
    place = message.topic(), message.partition(), message.offset()
    if error := message.error():
        return *place, error.code()
    return *place, message.key(), message.value(), message.timestamp()[1], message.headers()


@pytest.mark.parametrize("most", [1, 100])
def test_runs_hold_each_message_and_event_in_its_place(app, kafka, most):
    kafka.create(app.input, 2)
    producer, clients, runs = Producer({"bootstrap.servers": kafka.address}), Clients(kafka.address), []
    for partition, sent in enumerate([SENT, SENT[:3]]):
        for message in sent:
            producer.produce(app.input, partition=partition, **message)
    assert producer.flush(30) == 0

    def read(fetch):
        found = []
        with closing(clients.reader("unused")) as reader:
            reader.list_topics(app.input, 30)
            reader.assign([TopicPartition(app.input, partition, 0) for partition in (0, 1)])
            wait_for(lambda: found.extend(map(seen, fetch(reader))) or len(found) == len(SENT) + 5, "the two ends")
        return sorted(found, key=lambda each: each[1])

    def from_runs(reader):
        runs.extend(new := reader.fetch_runs(most, 0.05))
        return [message for run in new for message in ([run] if isinstance(run, Message) else run)]

    found = read(from_runs)
    assert found == read(lambda reader: reader.consume(100, 0.05))
    assert found[len(SENT)] == (app.input, 0, len(SENT), KafkaError._PARTITION_EOF)
    for run in (run for run in runs if isinstance(run, Messages)):
        assert list(map(seen, run)) == [seen(run[n]) for n in range(len(run))]
        assert len(set(run.partitions)) == 1 and len(run.values.used) < 3_000_000


def test_headers_are_fetched_unasked_for_a_key_that_only_looks_like_text(app, kafka):
    kafka.create(app.input, 1)
    producer, runs, named = Producer({"bootstrap.servers": kafka.address}), [], [("__key_schema_id", b"\0\0\0\0\1")]
    for key in (b'"json"', b"\x08avro", b"\x28" + b"a" * 20, b"text"):
        producer.produce(app.input, b"{}", key, headers=named)
    assert producer.flush(30) == 0
    with closing(Clients(kafka.address).reader("unused")) as reader:
        reader.assign([TopicPartition(app.input, 0, 0)])
        wait_for(lambda: runs.extend(reader.fetch_runs(1, 0.05, with_headers=False)) or len(runs) >= 4, "the keys")
    assert [run.headers for run in runs[:4]] == [[named], [named], [named], None]


def test_a_readers_log_and_errors_arrive_as_any_clients_do():
    errors = []
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        clients = Clients(address := f"127.0.0.1:{unheard.getsockname()[1]}")
        clients._note_error = errors.append
        with closing(clients.reader("unused")) as reader:
            wait_for(lambda: reader.fetch_runs(10, 0.05) or (errors and address in clients.last_failure), "a failure")
    assert errors[0].code() == KafkaError._TRANSPORT
    with pytest.raises(RuntimeError, match="closed"):
        reader.fetch_runs(10, 0)
