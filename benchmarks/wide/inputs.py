"""The wide table's records, in each of their forms. Each of 1,000 keys has one about every ten seconds."""

import bz2
import json
import lzma
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import duckdb
import fastavro
from pyarrow import feather, orc, parquet

from benchmarks.data.cache import cached_file
from benchmarks.data.messages import as_avro, as_protobuf

TABLES = {
    "items.csv": "item,amount\n" + "".join(f"item-{n},{n}\n" for n in range(200)),
    "roster.csv": "k,amount\n" + "".join(f"key-{n},{n}\n" for n in range(1100)),
    "networks.csv": "network,amount\n10.0.0.0/8,0\n" + "".join(f"10.{n}.0.0/16,{n}\n" for n in range(100)),
    "bands.csv": "band,low,high,amount\n" + "".join(f"band-{n},{10 * n},{10 * n + 9},{n}\n" for n in range(100)),
}

_AVRO_TYPES = {
    "k": "string",
    "ts": {"type": "long", "logicalType": "timestamp-millis"},
    "f": "double",
    "n": "long",
    "d": {"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2},
    "t": "string",
}
SCHEMA = {"type": "record", "name": "Row", "fields": [{"name": k, "type": v} for k, v in _AVRO_TYPES.items()]}
PROTOBUF_SCHEMA = """syntax = "proto3";
import "google/protobuf/timestamp.proto";
message Row { string k = 1; google.protobuf.Timestamp ts = 2; double f = 3; int64 n = 4; string d = 5; string t = 6; }
"""
"""The registry has this second, after `SCHEMA`."""

_ROWS = """
SELECT 'key-' || hash(i || 'k') % 1000 AS k, 1700000000000 + 10 * i AS ts,
    hash(i || 'f') % 10000 / 100 AS f, (hash(i || 'n') % 1000)::BIGINT AS n,
    (hash(i || 'd') % 100000 / 100)::DECIMAL(9, 2) AS d,
    'item-' || hash(i || 't') % 200 AS t, 'group-' || hash(i || 'k') % 1000 % 20 AS g,
    concat_ws('.', 10, hash(i || 'a') % 120, hash(i || 'b') % 10, hash(i || 'c') % 50) AS ip,
    '/api/' || ['cart', 'search', 'users'][i % 3 + 1] || '/' || i AS url,
    CASE WHEN hash(i || 'gap') % 5 > 0 THEN f END AS gappy
FROM range({records}) numbers(i)
"""

_LISTS = "[t, g, ip] AS tags, [f, gappy, n] AS loads, MAP {'item': t, 'group': g, 'ip': ip} AS labels"

# For each form: what it holds of the rows, and how DuckDB writes that.
_FORMS = {
    "parquet": ("* REPLACE (epoch_ms(ts) AS ts)", "FORMAT parquet"),
    "disordered": ("* REPLACE (epoch_ms(ts - n * 30) AS ts)", "FORMAT parquet"),
    "parquet in hourly folders": (
        "* REPLACE (epoch_ms(ts) AS ts), ts // 3600000 AS hour",
        "FORMAT parquet, PARTITION_BY hour",
    ),
    "parquet in folders that overlap": ("* REPLACE (epoch_ms(ts) AS ts)", "FORMAT parquet, PARTITION_BY g"),
    "csv": ("*", "FORMAT csv"),
    "csv.gz": ("*", "FORMAT csv, COMPRESSION gzip"),
    "json": ("*", "FORMAT json"),
    "json.zst": ("*", "FORMAT json, COMPRESSION zstd"),
    "kcat": (
        "'t' AS topic, 0 AS partition, 0 AS offset, ts, k AS key, "
        "to_json({'ts': ts, 'f': f, 'n': n, 'd': d, 't': t, 'g': g, 'ip': ip, 'url': url})::TEXT AS payload",
        "FORMAT json",
    ),
    "json with local times": ("* REPLACE (strftime(epoch_ms(ts), '%Y-%m-%d %H:%M:%S.%g') AS ts)", "FORMAT json"),
    "csv with local times": ("* REPLACE (strftime(epoch_ms(ts), '%d/%m/%Y %H:%M:%S.%g') AS ts)", "FORMAT csv"),
    "json with text times": ("* REPLACE (strftime(epoch_ms(ts), '%Y-%m-%dT%H:%M:%S.%gZ') AS ts)", "FORMAT json"),
    "json with lists": (f"k, ts, t, {_LISTS}", "FORMAT json"),
    "parquet with lists": (f"k, epoch_ms(ts) AS ts, t, {_LISTS}", "FORMAT parquet"),
    "nested json": ("k, ts, {'values': [f, gappy], 't': t} AS inner, [{'f': f}] AS items", "FORMAT json"),
}


_PACKERS = {"csv.bz2": bz2.compress, "csv.xz": partial(lzma.compress, preset=1)}
_ARROW_WRITERS = {"feather": feather.write_feather, "orc": orc.write_table}


@cached_file
def file(path: Path, form: str, records: int) -> None:
    rows = _ROWS.format(records=records)
    if form.startswith("avro container"):
        with path.open("wb") as container:
            fastavro.writer(container, SCHEMA, _avro_records(records), form.partition(", ")[2] or "null")
    elif form in _PACKERS:
        path.write_bytes(_PACKERS[form](file("csv", records).read_bytes()))
    elif form in _ARROW_WRITERS:
        _ARROW_WRITERS[form](parquet.read_table(file("parquet", records)), path)
    else:
        columns, options = _FORMS[form]
        duckdb.sql(f"COPY (SELECT {columns} FROM ({rows})) TO $path ({options})", params={"path": str(path)})


def messages(form: str, records: int) -> Iterator[tuple[str, bytes]]:
    if form == "avro":
        rows = _avro_records(records)
        yield from zip((row["k"] for row in rows), as_avro(rows, SCHEMA), strict=True)
    elif form == "protobuf":
        rows = [row | {"d": str(row["d"])} for row in _avro_records(records)]
        yield from zip((row["k"] for row in rows), as_protobuf(rows, PROTOBUF_SCHEMA, "Row", 2), strict=True)
    else:
        for line in file(form, records).read_bytes().splitlines():
            yield json.loads(line[: line.index(b",")] + b"}")["k"], line


def _avro_records(records: int) -> list[dict]:
    rows = duckdb.sql(f"SELECT {', '.join(_AVRO_TYPES)} FROM ({_ROWS.format(records=records)})").fetchall()
    return [dict(zip(_AVRO_TYPES, row, strict=True)) for row in rows]
