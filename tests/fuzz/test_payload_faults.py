"""Messages and files that once ended in a traceback, or took minutes or gigabytes."""

import json
from decimal import Decimal
from io import BufferedReader, BytesIO

import fastavro
import pytest

from tests.fuzz.payload_samples import cases
from tests.support.messages import avro, decode, decoder, record
from tocsin.common.errors import UsageError
from tocsin.diagnostics.summary import Summary
from tocsin.files.inputs.opening import read_rows

DECIMAL = {"type": "bytes", "logicalType": "decimal", "precision": 10, "scale": 2}
NULLS = {"type": "array", "items": "null"}


def read_avro(folder, fields, schema, *payloads):
    (folder / "v.avsc").write_text(json.dumps(schema))
    return decode(decoder(fields, f"FORMAT AVRO SCHEMA '{folder}/v.avsc'"), payloads)


def read_file(data):
    return list(read_rows(BufferedReader(BytesIO(data)), "in", decoder("k STRING, x DOUBLE").source))


@pytest.mark.parametrize("counts", [[2**40], [50_000] * 20_000], ids=["one block", "many blocks"])
def test_avro_that_claims_billions_of_nulls(tmp_path, counts):
    schema = record(n="long", gaps=NULLS)
    good, bad = avro(schema, {"n": 7, "gaps": [None] * 9}), b"\2" + b"".join(avro("long", n) for n in counts) + b"\0"
    rows, refused = read_avro(tmp_path, "n BIGINT", schema, good, bad, good)
    assert (rows, list(refused)) == ([(7,), (7,)], [1])
    assert "far more values than it has bytes" in refused[1]


def test_an_avro_schema_that_doubles_an_empty_record(tmp_path):
    schema = record("R0")
    for n in range(1, 50):
        schema = record(f"R{n}", a=schema, b=f"R{n - 1}")
    assert "far more values" in read_avro(tmp_path, "n BIGINT", schema, b"")[1][0]


def test_an_avro_decimal_of_a_megabyte(tmp_path):
    payloads = avro("bytes", b"\x11" * 10**6) + b"\0", avro("bytes", b"\x1e") + avro("string", "a" * 5000)
    rows, refused = read_avro(tmp_path, "d DECIMAL", record(d=DECIMAL, w="string"), *payloads)
    assert rows == [(Decimal("0.30"),)]
    assert "a decimal has over 4,096 bytes" in refused[0]


def test_the_complaint_about_a_schema_can_be_written(tmp_path):
    with pytest.raises(UsageError) as caught:
        read_avro(tmp_path, "n BIGINT", record(n="\udc00"), b"")
    assert b"\\udc00" in str(caught.value).encode()


@pytest.mark.parametrize(
    ("good", "bad"),
    [
        (b'"index"', b'"other"'),
        (b'"stream": "s"', b'"stream": 123'),
        (b'"type": ["null", "long"]', b'"type": ["null", 1.0000]'),
        (b'"INTEGER", 2', b'"INTEGER", 3'),
        (b"Obj\x01\x12", b"Obj\x01\x12" + avro("long", 2**40)),
        (b'{"text":', b'{"next":'),
    ],
)
def test_a_damaged_dump(good, bad):
    [dump] = cases()["dump"].samples
    assert good in dump
    with pytest.raises(UsageError, match="is damaged"):
        read_file(dump.replace(good, bad))


def test_a_container_that_claims_billions_of_empty_records():
    fastavro.writer(buffer := BytesIO(), record(), [], sync_marker=bytes(16))
    with pytest.raises(UsageError, match="far more values"):
        read_file(buffer.getvalue() + avro("long", 2**40) + b"\0" + bytes(16))


def test_blank_lines_before_the_first_record_are_counted():
    assert [list(rows.lines) for rows in read_file(b" \n" * 300_000 + b'{"k": "a"}')] == [[300_001]]


def test_what_encloses_many_items_is_read_once():
    """It would take an hour if each item searched the array, or converted the number, anew."""
    items = [{}] * 100_000
    message = {"tags": [*items, {"k": "a", "v": 1}], "d": "2." + "0" * 10**6, "items": items}
    read = decoder("v BIGINT PATH 'tags[k=a].v', d DOUBLE", "EXPLODE 'items'", summary=Summary())
    rows, refused = decode(read, [message, message | {"d": message["d"] + "x"}])
    assert (rows, list(refused)) == ([(1, 2.0)] * 100_000 + [(1, None)] * 100_000, [])
