"""Rows on their way through the shuffle: their partitions, and their bytes."""

import json
import zlib
from decimal import Decimal
from importlib.resources import files
from io import BytesIO

import fastavro
import msgspec
import numpy as np
import pytest
from confluent_kafka import murmur2

from tests.support.driver import built_in
from tests.upgrade import story
from tests.upgrade.saved import Saved
from tocsin.columns import Keys, Numbers, Texts
from tocsin.common.errors import RunError
from tocsin.engine.shuffle.batches import ShuffleBatch, decode_shuffle_batch, encode_shuffle_batch
from tocsin.engine.shuffle.message_keys import Partitioner, key_writer
from tocsin.engine.shuffle.rows import TOMBSTONE, Rows, side_by_side
from tocsin.engine.shuffle.sender_reports import SenderReport, as_table
from tocsin.kafka.client.partitioners import PARTITIONERS
from tocsin.language.check.plan import check
from tocsin.schemas import avro

TEXTS = ["", "a", "null", "[]", 'say "hi"\n\\', "ключ", "x" * 31, "x" * 32, "y" * 256, "z" * 70_000]


def stream_with(key):
    declared = "a STRING, b BIGINT, c BOOLEAN, \"é f\" STRING STREAM s TOPIC 's'"
    groups = f"SELECT COUNT(*) AS n STREAM g FROM s GROUP BY {key} EVERY 1m" if key else ""
    return check(f"DECLARE {declared}\n{groups}", built_in()).streams["g" if key else "s"]


def compact(fields):
    return json.dumps(fields, separators=(",", ":"), ensure_ascii=False)


@pytest.mark.parametrize(
    ("declared", "spelt"),
    [
        ("a", {None: None} | {text: text for text in TEXTS}),
        ("b", {None: None, 0: "0", -7: "-7", 2**63 - 1: "9223372036854775807"}),
        ("c", {None: None, True: "true", False: "false"}),
        ('"é f", b', {(a, b): compact({"é f": a, "b": b}) for a in [*TEXTS, None] for b in (5, None)}),
        ("", {(): None}),
    ],
)
def test_a_key_goes_where_a_producer_would_send_its_bytes(declared, spelt):
    stream, wanted = stream_with(declared), [text if text is None else text.encode() for text in spelt.values()]
    assert list(map(key_writer(stream), spelt)) == wanted
    keys = Keys.of([*spelt, *spelt])[len(spelt) :]
    partitioner, expected = Partitioner(stream, 1009), [murmur2(key or b"", 1009) for key in wanted]
    for start in (len(keys) // 2, 0, 0):  # First none of the keys is known, then some, and then all.
        assert partitioner.partitions_of(keys[start:]).tolist() == expected[start:]


def test_the_partitioners_have_their_published_values():
    assert PARTITIONERS["murmur2"](b"foobar", 2**31 - 1) == -790332482 & 0x7FFFFFFF  # From Kafka's own tests.
    assert PARTITIONERS["crc32"](b"foobar", 1009) == zlib.crc32(b"foobar") % 1009
    assert PARTITIONERS["fnv1a"](b"foobar", 1009) == (2**32 - 0xBF9CF968) % 1009


def some_rows():
    nulls = np.array([False, False, True])
    columns = [
        Numbers(np.array([9, -(2**63), 0]), nulls),
        Numbers(np.array([9.0, -0.5, 1e300])),
        Numbers(np.array([False, True, False])),
        Texts(np.array([0, 1, 3, 3]), np.frombuffer("xé".encode(), np.uint8), nulls),
        [9, Decimal("1.50"), [1.5, None]],
    ]
    return Rows(np.array([1, 2, 3]), np.array([4, 5, TOMBSTONE]), Keys.of([("a", 1), ("b", 2), ("c", None)]), columns)


def as_tuples(rows):
    return list(zip(rows.watermarks.tolist(), rows.times.tolist(), rows.keys, *rows.columns, strict=True))


def test_every_kind_of_column_comes_back_from_its_bytes():
    batch = ShuffleBatch("flow", "root", as_table(SenderReport(0, 3)), list("abcde"), some_rows()[1:])
    assert as_tuples(decode_shuffle_batch(encode_shuffle_batch(batch)).rows) == [
        (2, 5, ("b", 2), -(2**63), -0.5, True, "é", Decimal("1.50")),
        (3, TOMBSTONE, ("c", None), None, 1e300, False, None, [1.5, None]),
    ]


@pytest.mark.parametrize(
    "damage",
    [
        {"times": np.array([4, 5])},
        {"keys": Keys.of(["a", "b"])},
        {"columns": []},
        {"columns": [[True, False]]},
        {"columns": [Numbers(np.array([1, 2]))]},
        {"columns": [Texts(np.array([0, 1, 2]), np.zeros(2, np.uint8))]},
        {"columns": [Texts(np.array([0, 1, 2, 10**6]), np.zeros(3, np.uint8))]},
    ],
)
def test_a_batch_whose_sizes_disagree_is_refused(damage):
    parts = {"watermarks": np.arange(3), "times": np.arange(3), "keys": Keys.of(list("abc")), "columns": [[1, 2, 3]]}
    rows = Rows(**parts | damage)
    record = avro.decode(
        "parcel", encode_shuffle_batch(ShuffleBatch("flow", "root", as_table(SenderReport(0, 3)), ["a"], rows))
    )
    with pytest.raises(RunError, match="is damaged"):
        list(decode_shuffle_batch(avro.encode("parcel", **record | {"length": 3})).rows.columns[0])


def test_a_row_has_null_in_the_columns_of_other_roots():
    parts = [Rows.of([(0, 0, ("z", 0), [7, 8])]), some_rows()[1:2], Rows.of([]), Rows.of([(9, 9, ("y", 0))])]
    rows = side_by_side(parts, [[[None, None]], [None] * 5, [None], []])
    assert rows.roots.tolist() == [0, 1, 3]
    assert as_tuples(rows) == [
        (0, 0, ("z", 0), [7, 8], *[None] * 6),
        (2, 5, ("b", 2), [None, None], -(2**63), -0.5, True, "é", Decimal("1.50"), None),
        (9, 9, ("y", 0), [None, None], *[None] * 6),
    ]


def test_batches_of_version_1_open():
    partitions = Saved.read().topics[f"{story.APP}.shuffle"].partitions
    opened = 0
    for data in (data for messages in partitions for _, _, data in messages):
        written = fastavro.schemaless_reader(
            BytesIO(data), json.loads(files("tocsin.schemas").joinpath("v1/parcel.avsc").read_bytes())
        )
        batch = decode_shuffle_batch(data)
        written["watermark"] = written.pop("clock")
        assert batch.report == SenderReport(**{name: written[name] for name in SenderReport._fields if name in written})
        assert batch.ids == written["ids"]
        assert as_tuples(batch.rows) == list(map(tuple, msgspec.msgpack.decode(written["rows"])))
        opened += len(batch.rows)
    assert opened > 0
