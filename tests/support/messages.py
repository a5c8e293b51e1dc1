"""Decodes messages for a DECLARE as a worker would, with no broker."""

import json
from io import BytesIO

import fastavro
from confluent_kafka import Message

from tests.support.driver import built_in
from tocsin.kafka.inputs.decoding import Arrived, SourceDecoder
from tocsin.language.check.plan import check

STAMP = 1_750_000_000_000
"""Of the first message, in milliseconds."""


def messages(values, keys=None, headers=None):
    """What isn't bytes goes as JSON."""

    def raw(value):
        return value if value is None or isinstance(value, bytes) else json.dumps(value).encode()

    parts = zip(values, keys or [b"a"] * len(values), headers or [None] * len(values), strict=True)
    return [
        Message(topic="t", partition=2, offset=n, key=raw(k), value=raw(v), headers=h, timestamp=(1, STAMP + n))
        for n, (v, k, h) in enumerate(parts)
    ]


def decoder(fields, clauses="", registry=None, summary=None):
    [source] = check(f"DECLARE {fields} STREAM s TOPIC 't' {clauses}", built_in()).sources
    return SourceDecoder(source, registry, summary)


def arrived(values, keys=None, headers=None):
    return Arrived(messages(values, keys, headers), (STAMP + 10**6) * 1000)


def decode(decoder, values, keys=None, headers=None):
    """The good records, and the reason for each refused message."""
    batch, refused, *_ = decoder.decode(arrived(values, keys, headers))
    return list(zip(*batch.columns, strict=True)), refused


def record(name="R", /, **members):
    return {"type": "record", "name": name, "fields": [{"name": n, "type": type} for n, type in members.items()]}


def avro(schema, value):
    fastavro.schemaless_writer(buffer := BytesIO(), schema, value)
    return buffer.getvalue()
