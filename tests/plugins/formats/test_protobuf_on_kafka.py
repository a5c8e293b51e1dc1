"""Protobuf on Kafka, with Confluent's own serializers and OpenTelemetry's own messages."""

import re
import shutil
from pathlib import Path

import pytest
from confluent_kafka.schema_registry.protobuf import ProtobufDeserializer, ProtobufSerializer
from confluent_kafka.serialization import SerializationContext
from google.protobuf.descriptor_pb2 import FieldDescriptorProto
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.metrics.v1 import metrics_pb2

from tests.support.protobuf import message_class, serialized
from tests.support.registry import BY_TOPIC, Registry

SALES = """syntax = "proto3"; package shop; import "google/protobuf/timestamp.proto"; import "common.proto";
message Key { string till_id = 1; }
message Sale { string till_id = 1; google.protobuf.Timestamp sold_at = 2; lib.Money net_price = 3; }"""
POINT = 'edition = "2023"; message Point { string host = 1; double as_double = 2; }'
COMMON = 'syntax = "proto3"; package lib; message Money { float amount = 1; }'


def test_from_init_to_an_output_with_confluents_serializers(app, kafka):
    Key, Sale = (message_class(SALES, name, common=COMMON) for name in ("shop.Key", "shop.Sale"))
    kafka.create(app.input, 1)
    with Registry() as registry:
        app.settings["registry"] = {"url": registry.url}
        client = registry.client
        write_key, write = (ProtobufSerializer(type, client, BY_TOPIC) for type in (Key, Sale))
        for n in range(21):
            sale = Sale(till_id=f"t{n % 3}", sold_at={"seconds": 1740830400 + n}, net_price={"amount": n / 10})
            key = write_key(Key(till_id=sale.till_id), SerializationContext(app.input, "key"))
            app.send([(key, write(sale, SerializationContext(app.input, "value")))])

        app.command("init", "--topic", app.input)
        plan = (app.folder / "plan.rql").read_text()
        declared = "till_id STRING KEY PATH 'till_id', sold_at TIMESTAMP, amount DOUBLE PATH 'net_price.amount' STREAM"
        assert declared in " ".join(plan.split())
        stream = re.search(r"STREAM (\w+)", plan)[1]
        output = f"INTO TOPIC '{app.output}' FORMAT PROTOBUF KEY FORMAT PROTOBUF"
        (app.folder / "plan.rql").write_text(f"{plan}\nSELECT sold_at, amount STREAM copy FROM {stream} {output}")
        app.run_to_end()

        def read(part, payloads):
            [schema] = registry.subjects[f"{app.output}-{part}"]
            type = message_class(schema["schema"], f"tocsin.{part.title()}")
            schema["schema"] = serialized(schema["schema"])  # Confluent's registry does that when its client asks.
            deserialize = ProtobufDeserializer(type, BY_TOPIC, client)
            return [deserialize(payload, SerializationContext(app.output, part)) for payload in payloads]

        outputs = kafka.read(app.output)
        keys, values = read("key", [m.key() for m in outputs]), read("value", [m.value() for m in outputs])
    found = [(key.till_id, value.sold_at.seconds, value.amount) for key, value in zip(keys, values, strict=True)]
    assert found == [(f"t{n % 3}", 1740830400 + n, n / 10) for n in range(21)]


@pytest.mark.long
def test_the_manuals_otlp_plan_runs_and_is_replayed_without_its_files(app, kafka):
    page = (Path(__file__).parents[3] / "docs/reference/protobuf.md").read_text()
    [plan] = [block for block in re.findall(r"```rql\n(.*?)```", page, re.S) if "otlp_metrics" in block]
    output = "SELECT host, asDouble STREAM copy FROM gauges INTO TOPIC '$APP.out' FORMAT PROTOBUF SCHEMA 'out.proto'"
    app.plan(plan.replace("otlp_metrics", "$APP.in") + output, partitions=1)
    (app.folder / "out.proto").write_text(POINT)
    save_as_text(metrics_pb2.DESCRIPTOR, app.folder)

    def request(host, *values):
        points = [{"time_unix_nano": (1740830400 + n) * 10**9, "as_double": v} for n, v in enumerate(values)]
        metrics = [{"name": "load", "sum": {}}, {"name": "disk.used", "gauge": {"data_points": points}}]
        resource = {"attributes": [{"key": "host.name", "value": {"string_value": host}}]}
        batch = {"resource": resource, "scope_metrics": [{"metrics": metrics}]}
        return None, ExportMetricsServiceRequest(resource_metrics=[batch]).SerializeToString()

    app.send([request("db-1", 0.0, 0.96)])
    app.run_to_end()
    [firing] = app.firings()
    assert firing["record"] == {
        "host": "db-1",
        "name": "disk.used",
        "timeUnixNano": "2025-03-01T12:00:01Z",
        "asDouble": 0.96,
    }
    Point = message_class(POINT, "Point")
    written = [Point.FromString(message.value()) for message in kafka.read(app.output)]
    assert written == [Point(host="db-1", as_double=0), Point(host="db-1", as_double=0.96)]

    shutil.rmtree(app.folder / "opentelemetry")
    assert "1 firing" in app.command("verify").output


def save_as_text(file, folder):
    """Writes a generated module's descriptor, and those of its imports, as .proto files."""
    lines = ['syntax = "proto3";', f"package {file.package};", *(f'import "{d.name}";' for d in file.dependencies)]
    lines += [*map(_enum_text, file.enum_types_by_name.values()), *map(_text, file.message_types_by_name.values())]
    (folder / file.name).parent.mkdir(parents=True, exist_ok=True)
    (folder / file.name).write_text("\n".join(lines))
    for dependency in file.dependencies:
        save_as_text(dependency, folder)


def _enum_text(enum):
    return f"enum {enum.name} {{ {' '.join(f'{value.name} = {value.number};' for value in enum.values)} }}"


def _text(message):
    def member(field):
        named = field.message_type or field.enum_type
        type = f".{named.full_name}" if named else FieldDescriptorProto.Type.Name(field.type)[5:].lower()
        return f"{'repeated ' * field.is_repeated}{type} {field.name} = {field.number};"

    parts = [member(field) for field in message.fields if not field.containing_oneof]
    parts += [f"oneof {oneof.name} {{ {' '.join(map(member, oneof.fields))} }}" for oneof in message.oneofs]
    parts += [*map(_enum_text, message.enum_types), *map(_text, message.nested_types)]
    return f"message {message.name} {{ {' '.join(parts)} }}"
