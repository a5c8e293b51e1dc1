import bz2
import gzip
import io
import json
import lzma
import sqlite3
import tarfile
import zipfile
import zlib
from datetime import UTC, datetime

import cramjam
import fastavro
import pyarrow as pa
import pytest

from tests.files.inputs.test_opening import CLEAN, OBJECTS, RECORDS, Trickle, read
from tocsin.common.errors import UsageError
from tocsin.files import compression, limits
from tocsin.files.inputs import lines


class Pipe(Trickle):
    def seekable(self):
        return False


PACKERS = {
    "gzip": gzip.compress,
    "bzip2": bz2.compress,
    "xz": lzma.compress,
    "zstd": lambda data: bytes(cramjam.zstd.compress(data)),
    "lz4": lambda data: bytes(cramjam.lz4.compress(data)),
}
TIME = {"type": "long", "logicalType": "timestamp-micros"}
TYPES = {"device_id": "string", "ts": TIME, "temp": "double"}
SCHEMA = {"type": "record", "name": "r", "fields": [{"name": name, "type": type} for name, type in TYPES.items()]}
AVRO_CODECS = {
    "null": bytes,
    "deflate": lambda data: zlib.compress(data, wbits=-15),
    "bzip2": bz2.compress,
    "xz": lzma.compress,
    "zstandard": PACKERS["zstd"],
    "snappy": lambda data: bytes(cramjam.snappy.compress_raw(data)) + zlib.crc32(data).to_bytes(4),
    "lz4": lambda data: bytes(cramjam.lz4.compress_block(data)),
}


def avro(schema, value):
    fastavro.schemaless_writer(file := io.BytesIO(), schema, value)
    return file.getvalue()


def container(codec, *blocks):
    """Writes a container as the specification lays it out, with one record in each block."""
    metadata = {"avro.schema": json.dumps(SCHEMA).encode(), "avro.codec": codec.encode(), "other": b"\xff"}
    header = b"Obj\x01" + avro({"type": "map", "values": "bytes"}, metadata)
    packed = (b"\2" + avro("bytes", AVRO_CODECS.get(codec, bytes)(block)) for block in blocks)
    return b"".join(part + b"sixteen bytes..." for part in (header, *packed))


BLOCKS = [avro(SCHEMA, record) for record in OBJECTS]


@pytest.mark.parametrize("pipe", [io.BytesIO, Pipe])
@pytest.mark.parametrize("codec", PACKERS)
def test_every_frame_of_a_compressed_file_is_read(codec, pipe):
    pack, data = PACKERS[codec], CLEAN.encode()
    assert read(pack(data[:30]) + pack(b"") + pack(data[30:]), pipe=pipe) == (RECORDS, {})
    assert read(pack(container("null", *BLOCKS)), pipe=pipe) == (RECORDS, {})


def test_padding_and_skippable_frames_are_passed_over():
    first, second = CLEAN.encode()[:30], CLEAN.encode()[30:]
    assert read(lzma.compress(first) + bytes(8) + lzma.compress(second) + bytes(4), pipe=Pipe) == (RECORDS, {})
    assert read(b"\x50\x2a\x4d\x18\4\0\0\0size" + PACKERS["zstd"](first + second)) == (RECORDS, {})


@pytest.mark.parametrize("codec", PACKERS)
def test_a_cut_or_a_damaged_later_frame_is_never_a_short_read(codec):
    first, second = (PACKERS[codec](part.encode()) for part in (CLEAN, "c,2024-03-15,1\n"))
    for rest in [*(second[:size] for size in range(1, len(second))), b"?" + second[1:]]:
        with pytest.raises(UsageError, match=f"f can't be unpacked as {codec}"):
            read(first + rest)


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-16-be", "utf-32"])
def test_wide_text_is_read(encoding):
    assert read(CLEAN.replace(",", "\t").encode(encoding), pipe=Pipe) == (RECORDS, {})
    with pytest.raises(UsageError, match="f can't be read as UTF"):
        read(CLEAN.encode(encoding)[:-1])


@pytest.mark.parametrize("column", ["ORCID", "PAR1", "PARENT", "BZh9", "FEA1"])
def test_a_header_may_start_like_another_kind(column):
    header, *rows = CLEAN.splitlines(keepends=True)
    assert read(f"{column},{header}," + ",".join(rows)) == (RECORDS, {})


@pytest.mark.parametrize("codec", AVRO_CODECS)
def test_avro_is_read_in_every_codec(codec):
    assert read(container(codec, *BLOCKS), pipe=Pipe) == (RECORDS, {})


def test_avro_that_is_cut_within_a_block_or_fails_its_checksum_is_damaged():
    whole = container("snappy", *BLOCKS)
    cuts = [whole[:size] for size in range(len(container("snappy", BLOCKS[0])) + 1, len(whole))]
    for data in [*cuts, whole[:-17] + b"?" + whole[-16:]]:
        with pytest.raises(UsageError, match="f is damaged"):
            read(data)


def test_a_far_time_in_avro_costs_only_its_record():
    far = avro(SCHEMA, OBJECTS[0] | {"ts": 2**63 - 1})
    good, bad = read(container("null", far, avro(SCHEMA, OBJECTS[0] | {"ts": datetime(9999, 12, 31, tzinfo=UTC)})))
    assert (good, list(bad)) == ([("a", 253402214400 * 10**6, 1091.5)], [1])


@pytest.fixture
def small_limits(monkeypatch):
    for module in (compression, limits, lines):
        monkeypatch.setattr(module, "MAX_WHOLE_BYTES", 2 * 2**20)
    monkeypatch.setattr(lines, "MAX_LINE_BYTES", 2**20)


@pytest.mark.parametrize("codec", AVRO_CODECS)
def test_an_avro_block_may_not_unpack_past_the_limit(codec, small_limits):
    with pytest.raises(UsageError, match="f has a block that unpacks to over 2 MiB"):
        read(container(codec, bytes(3 * 2**20)))


@pytest.mark.parametrize("codec", PACKERS)
@pytest.mark.parametrize(
    ("start", "message"),
    [(b"a,b", "line of over 1 MiB"), (b"[{", "line of over 2 MiB"), (b"[\n{", "over"), (b"PAR1\x15", "over 2 MiB")],
)
def test_a_bomb_is_refused_before_its_end_is_reached(codec, start, message, small_limits):
    with pytest.raises(UsageError, match=message):
        read(PACKERS[codec](start) + PACKERS[codec](b"x" * 2**16) * 100 + b"never reached")


def test_a_json_document_on_one_line_has_the_limit_of_an_array(small_limits):
    long = OBJECTS[0] | {"note": "x" * (3 * 2**19)}
    assert read(json.dumps([long, OBJECTS[1]])) == (RECORDS, {})
    assert read(json.dumps(long)) == (RECORDS[:1], {})


def test_objects_that_stand_back_to_back_are_each_a_record():
    text = "".join(json.dumps(each | {"note": "é}{"}, ensure_ascii=False) for each in OBJECTS)
    assert read(gzip.compress(text.encode())) == (RECORDS, {})
    good, bad = read(f"{text}\n{text[:-5]}")
    assert (good, list(bad)) == ([*RECORDS, RECORDS[0]], [2])


def zipped(name):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr(name, CLEAN)
    return file.getvalue()


def tarred(mode):
    with tarfile.open(fileobj=(file := io.BytesIO()), mode=mode) as archive:
        archive.addfile(tarfile.TarInfo("in.csv"))
    return file.getvalue()


def database():
    (connection := sqlite3.connect(":memory:")).execute("CREATE TABLE t (a)")
    return connection.serialize()


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (zipped("in.csv"), "is a zip archive: extract it"),
        (zipped("[Content_Types].xml"), "is an Office workbook: save the sheet as CSV"),
        (tarred("w"), "is a tar archive"),
        (tarred("w:xz"), "is a tar archive"),
        (database(), "is an SQLite database: export"),
        (b"<!DOCTYPE html>\n<title>Sign in</title>", "is XML or a web page"),
        (gzip.compress(bz2.compress(b"a")), "is compressed twice, with bzip2 and then gzip"),
        (bytes(11) + b"\xfe\2", "is binary data of a kind that Tocsin doesn't read"),
        (container("brotli", *BLOCKS), "uses what Tocsin doesn't read: the Avro codec 'brotli'"),
    ],
    ids=lambda part: part if isinstance(part, str) else "",
)
def test_a_sound_file_that_is_not_read_is_named(data, message):
    with pytest.raises(UsageError, match=f"^f {message}"):
        read(data)


def test_an_arrow_stream_is_read_from_a_pipe_and_to_its_very_end():
    def stream(*records):
        with pa.ipc.new_stream(file := io.BytesIO(), pa.Table.from_pylist(OBJECTS).schema) as writer:
            for record in records:
                writer.write_table(pa.Table.from_pylist([record]))
        return file.getvalue()

    whole = stream(*OBJECTS)
    assert read(whole, pipe=Pipe) == read(stream(OBJECTS[0]) + stream(OBJECTS[1])) == (RECORDS, {})
    for size in range(4, len(whole), 4):
        with pytest.raises(UsageError, match="f can't be read as an Arrow stream"):
            read(whole[:size])
