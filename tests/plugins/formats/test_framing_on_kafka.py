"""Confluent's own serializers and Java's keys on Kafka, from `init` to `INTO TOPIC`."""

import json

import pytest
from confluent_kafka import Producer
from confluent_kafka.schema_registry.json_schema import JSONDeserializer
from confluent_kafka.serialization import SerializationContext

from tests.plugins.formats.test_framing import READING, avro_writer, json_writer, written
from tests.support.driver import built_in
from tests.support.registry import BY_TOPIC, IN_HEADER, Registry
from tocsin.kafka.client.partitioners import PARTITIONERS
from tocsin.starter import samples, texts


@pytest.fixture
def registry(app):
    with Registry() as registry:
        app.settings["registry"] = {"url": registry.url}
        yield registry


def send(kafka, topic, records, write_key, write_value, partitions=1):
    kafka.create(topic, partitions)
    producer = Producer({"bootstrap.servers": kafka.address})
    for key, value in records:
        (key, ours), (value, theirs) = written(write_key, key, "key", topic), written(write_value, value, topic=topic)
        producer.produce(topic, value, key, headers=ours + theirs)
    assert producer.flush(30) == 0


def test_ids_in_headers_are_read_and_framed_json_is_written(app, kafka, registry):
    app.plan(
        """
        DECLARE k STRING KEY, v DOUBLE STREAM s TOPIC '$APP.in' FORMAT AVRO
        DECLARE k STRING KEY, site INTEGER PATH 'v' TABLE sites TOPIC '$APP.sites' FORMAT AVRO
        DECLARE k STRING KEY, n INTEGER, ts TIMESTAMP, d DECIMAL, tags STRING[] STREAM j TOPIC '$APP.json'
        SELECT v, site STREAM copy FROM s LOOKUP sites ON k
            INTO TOPIC '$APP.out' FORMAT JSON_SR KEY FORMAT JSON_SR
        SELECT k AS name, ts, d, tags STREAM by_n FROM j PARTITION BY n
            INTO TOPIC '$APP.ints' FORMAT JSON_SR KEY FORMAT BINARY
        RULE high ON s WHEN v > 1 DO ALERT 'log'
        """
    )
    text, reading = (avro_writer(registry, schema, IN_HEADER) for schema in ({"type": "string"}, READING))
    send(kafka, f"{app.name}.sites", [("a", {"v": 9})], text, reading)
    send(kafka, app.input, [("a", {"v": 1.5})], text, reading, 3)
    rest = {"ts": "2026-03-02T10:00:00Z", "d": 0.25, "tags": ["x", None]}
    writers = json_writer(registry, "string", IN_HEADER), json_writer(registry, "object", BY_TOPIC)
    send(kafka, f"{app.name}.json", [("b", rest | {"n": n}) for n in range(12)], *writers, 3)
    app.run_to_end("--from", "start")

    def read(data, part):
        deserialize = JSONDeserializer(None, schema_registry_client=registry.client, conf=BY_TOPIC)
        return deserialize(data, SerializationContext(app.output, part))

    [output] = kafka.read(app.output)
    assert (read(output.key(), "key"), read(output.value(), "value")) == ({"k": "a"}, {"v": 1.5, "site": 9})
    assert json.loads(registry.subjects[f"{app.output}-value"][0]["schema"])["properties"].keys() == {"v", "site"}
    ints = kafka.read(f"{app.name}.ints")
    assert sorted(message.key() for message in ints) == [bytes([0, 0, 0, n]) for n in range(12)]
    assert all(message.partition() == PARTITIONERS["murmur2"](message.key(), 3) for message in ints)
    assert read(ints[0].value(), "value") == rest | {"name": "b"}
    assert [firing["key"] for firing in app.command("backtest", "plan.rql", "--json").objects] == [{"k": "a"}]
    assert "would be refused" not in app.command("doctor", "plan.rql").output


def test_init_finds_how_keys_and_values_are_encoded(app, kafka, registry):
    plain, reading = lambda value, _: json.dumps(value).encode(), avro_writer(registry, READING, IN_HEADER)
    framed, text = json_writer(registry, "object", BY_TOPIC), avro_writer(registry, {"type": "string"}, IN_HEADER)
    cases = [
        ([7, 8], lambda key, _: key.to_bytes(8), plain, "BIGINT", "KEY FORMAT BINARY"),
        ([7, 200], lambda key, _: key.to_bytes(4), reading, "INTEGER", "FORMAT AVRO KEY FORMAT BINARY"),
        ([2**127, 2**126], lambda key, _: key.to_bytes(16), plain, "STRING", "KEY FORMAT BINARY"),
        (["pump", "1234"], lambda key, _: key.encode(), framed, "STRING", ""),
        (["a", "b"], text, reading, "STRING", "FORMAT AVRO"),
        (["a", "b"], text, plain, "STRING", "KEY FORMAT AVRO"),
        ([7, 8], json_writer(registry, "integer", BY_TOPIC), framed, "BIGINT", "KEY FORMAT JSON"),
    ]
    for n, (keys, write_key, write_value, type, clauses) in enumerate(cases):
        send(kafka, topic := f"{app.name}.{n}", [(key, {"v": 0.5}) for key in keys], write_key, write_value)
        plan = texts.plan_text(samples.of_topic(app.opened()[0], topic, built_in(), {"url": registry.url}))
        assert f"message_key {type} KEY,\n    v DOUBLE\n" in plan
        assert f"TOPIC '{topic}' {clauses}".strip() + "\n" in plan
