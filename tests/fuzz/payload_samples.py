"""Good messages and files, each with the DECLARE that reads it."""

import bz2
import json
import lzma
from dataclasses import dataclass, field
from datetime import UTC, date, datetime
from decimal import Decimal
from functools import cache, partial
from io import BytesIO
from uuid import UUID

import fastavro
import pyarrow.orc
import pyarrow.parquet

from tests.support import protobuf
from tests.support.driver import Driver
from tests.support.messages import avro, record
from tocsin.files.dumps.container import write_dump

FIELDS = "k STRING KEY, ts TIMESTAMP, n BIGINT, x DOUBLE, w STRING, b BOOLEAN"
_ALL = f"{FIELDS}, d DECIMAL, q RATIONAL, t TIMESTAMP UNIT 's' DEFAULT '2025-01-01'"
_DEEP = "deep DOUBLE PATH 'o.p.x', own STRING PATH 'o.p.w' DEFAULT 'none'"
_LISTS = "a INTEGER[2], last DECIMAL PATH 'items[-1].x', found STRING PATH 'items[w=b].x'"
_LISTS += (
    ", wholes BIGINT[] PATH 'a', texts STRING[] PATH 'items', inner MAP PATH 'o.p', tags MAP, lone DECIMAL[] PATH 'd'"
)
_ITEMS = "k STRING KEY, ts TIMESTAMP, w STRING DEFAULT 'none', x DECIMAL, n BIGINT PATH '$.n'"

_NOON = datetime(2025, 3, 1, 12, tzinfo=UTC)
_TIMES = """k STRING KEY, ts TIMESTAMP ZONE 'Europe/London', a TIMESTAMP FORMAT '%Y%m%d%H%M',
    c TIMESTAMP FORMAT '%b %e %T',
    b TIMESTAMP FORMAT 'spreadsheet' ZONE 'Pacific/Apia', d TIMESTAMP FORMAT '%a %y-%j %I:%M:%S.%f %p %z %Z'"""
_SPELT_TIMES = {"k": "a", "ts": "2024-10-27 01:30:00", "a": 202503021000, "b": 45717.5, "c": "Feb 29 10:00:00"}
_SPELT_TIMES["d"] = "Sat 25-060 11:00:00.25 PM +01:00 CET"
_FLAT = {"k": "a", "ts": 1740830400000, "n": 7, "x": 1.5, "w": "text", "b": True, "d": 0.25, "q": "1/3", "t": 5}
_NESTED = _FLAT | {"o": {"p": {"x": 2.5, "w": "c"}}, "a": [1, 2], "items": [{"w": "a", "x": 1}, {"w": "b", "x": 2.5}]}
_DECIMAL = "org.apache.kafka.connect.data.Decimal"
_CONNECT = {
    "schema": {
        "type": "struct",
        "fields": [
            {"field": "d", "type": "bytes", "name": _DECIMAL, "parameters": {"scale": "2"}},
            {"field": "a", "type": "array", "items": {"type": "int32", "name": "io.debezium.time.Date"}},
        ],
    },
    "payload": _FLAT | {"d": "BNI=", "q": {"scale": 1, "value": "BNI="}, "a": [1, 20000], "e": "BNI="},
}


def _logical(type, kind, **more):
    return {"type": type, "logicalType": kind, **more}


SCHEMA = record(
    "Reading",
    k="string",
    ts=_logical("long", "timestamp-millis"),
    n=["null", "long", "string"],
    x=["null", "double", "float"],
    w=[{"type": "enum", "name": "E", "symbols": ["a", "b"]}, _logical("string", "uuid"), "bytes"],
    b="boolean",
    d=_logical("bytes", "decimal", precision=10, scale=2),
    q=_logical("fixed", "decimal", name="F", size=4, precision=8, scale=1),
    t=["long", _logical("int", "date"), "string"],
    o=record("O", p=["null", record("P", x="int", w=_logical("long", "time-micros"))]),
    a={"type": "array", "items": "int"},
    items={"type": "array", "items": record("Item", w="string", x="double")},
    tags={"type": "map", "values": ["null", "string"]},
    gaps={"type": "array", "items": "null"},
)
_HELD = {"x": {"$numberDecimal": "2.5"}, "t": {"$date": {"$numberLong": "5"}}, "o": json.dumps({"p.w": "c"})}
_CHANGE = (
    "k STRING KEY, ts_ms TIMESTAMP, x DECIMAL PATH 'after.x', t TIMESTAMP PATH 'after.t', w STRING PATH 'after.o.p.w'"
)
_CHANGES = [
    {"op": "c", "ts_ms": 1740830400000, "before": None, "after": json.dumps(_HELD), "day": 20000, "clock": 5},
    {"op": "d", "ts_ms": 1740830400000, "before": json.dumps(_HELD), "after": None, "day": 1, "clock": -1},
]
_DOTTED = {"ts_ms": 1740830400000, "after.x": 1, "after": {"o.p": {"w": "c"}}, "__deleted": "true"}
CHANGE = record(
    "Change",
    op="string",
    ts_ms={"type": "long", "connect.name": "io.debezium.time.Timestamp"},
    before=["null", "string"],
    after=["null", "string"],
    day={"type": "int", "connect.name": "io.debezium.time.Date"},
    clock={"type": "long", "connect.name": "io.debezium.time.MicroTime"},
)
TREE = record("Tree", ts="long", n="long", o=["null", "Tree"], items={"type": "array", "items": "Tree"})
_TYPED = _NESTED | {"ts": _NOON, "w": "a", "d": Decimal("0.25"), "q": Decimal("1.5"), "o": {"p": {"x": 2, "w": 3}}}
_TYPED |= {"tags": {"a": "b"}, "gaps": [None]}
_OTHER = _TYPED | {"n": "12", "x": None, "w": UUID(int=5), "t": date(2025, 3, 1), "o": {"p": None}}
_LEAF = {"ts": 1740830400000, "n": 1, "o": None, "items": []}


ORDER_ID = 3
_ORDER = """orderId STRING, ts TIMESTAMP, i32 BIGINT, u64 DECIMAL, s64 DOUBLE, ratio DOUBLE, raw STRING, state STRING,
    rating BIGINT, card STRING, voucher BIGINT, tip DOUBLE, sku STRING PATH 'first.next.sku'"""
_ORDER_LISTS = "sizes BIGINT[], labels MAP, wait DECIMAL, due TIMESTAMP, amount DECIMAL, e STRING PATH 'extra.a.b[0]'"


@dataclass
class Messages:
    """The first sample is also the neighbour of each fuzzed message."""

    fields: str
    clauses: str
    samples: list[bytes]
    part: str = "value"
    """What is fuzzed: the value, the key, a header, or the schema or descriptor that the registry gives."""
    rest: dict[str, bytes] = field(default_factory=dict)


@dataclass
class File:
    name: str
    fields: str
    clauses: str
    samples: list[bytes]


def _json(*documents):
    return [json.dumps(document).encode() for document in documents]


def _framed(id, schema, *records):
    return [id.to_bytes(5) + avro(schema, value) for value in records]


def _container(schema, records, codec):
    buffer = BytesIO()
    fastavro.writer(buffer, schema, records, codec, sync_marker=bytes(16))
    return buffer.getvalue()


def _table():
    return pyarrow.Table.from_pylist([{name: _TYPED[name] for name in _NESTED}] * 2)


def _parquet(compression):
    buffer = BytesIO()
    pyarrow.parquet.write_table(_table(), buffer, compression=compression, store_schema=False, write_statistics=False)
    return buffer.getvalue()


def _orc():
    pyarrow.orc.write_table(_table(), buffer := BytesIO())
    return buffer.getvalue()


def _arrow(new, compression):
    with new(
        buffer := BytesIO(), _table().schema, options=pyarrow.ipc.IpcWriteOptions(compression=compression)
    ) as file:
        file.write_table(_table())
    return buffer.getvalue()


def _kcat(*messages):
    place = {"topic": "t", "partition": 0, "offset": 5, "tstype": "create", "ts": 1740830400000, "headers": ["h", "1"]}
    return b"\n".join(_json(*(place | {"key": key, "payload": payload} for key, payload in messages)))


def _dump():
    plan = f"DECLARE {_ALL}, a INTEGER[2] STREAM s TOPIC 't' TIME ts RULE r ON s WHEN n DO DUMP -1 TO 1"
    [dump] = Driver(plan).feed([_TYPED | {"q": (1, 3)}] * 2).finish().files.values()
    return write_dump(dump)


def _protobuf_cases():
    order, format = protobuf.full_order(), "FORMAT PROTOBUF"
    orders = [protobuf.framed(ORDER_ID, order), protobuf.framed(ORDER_ID, order.first, b"\4\0\0")]
    descriptor = protobuf.compiled(protobuf.EVERYTHING)[-1].SerializeToString()
    return {
        "protobuf": Messages(_ORDER, format, orders),
        "protobuf lists": Messages(f"{_ORDER}, {_ORDER_LISTS}", format, orders),
        "protobuf exploded": Messages("ts TIMESTAMP, unitPrice DOUBLE", f"{format} EXPLODE 'lines'", orders),
        "protobuf schema": Messages(_ORDER, format, [descriptor], "descriptor", {"value": orders[0]}),
    }


@cache
def cases():
    times = ["2025-03-01T12:00:00.123456789+01:00", "Sat, 01 Mar 2025 11:00:00 GMT", "14/03/2025 1:00 PM", 1740830400.5]
    flat = _json(_FLAT, _FLAT | {"n": "7", "x": "1e3", "w": 5, "b": "yes"}, *(_FLAT | {"ts": time} for time in times))
    nested, framed, value = _json(_NESTED), _framed(1, SCHEMA, _TYPED, _OTHER), {"value": flat[0]}
    tree = _LEAF | {"o": _LEAF, "items": [_LEAF]}
    headers = ", ".join(
        f"h{type} {type} HEADER 'h'" for type in ("STRING", "DOUBLE", "DECIMAL", "RATIONAL", "TIMESTAMP")
    )
    csv = [
        b'k,ts,n,x,w,b,d,q,t,a\na,2025-03-01 12:00,7,1.5,"te\nxt",yes,$0.25,1/3,5,"[1, 2]"\n'
        b"b,14/03/2025,,NaN,,,(1),2,,\n",
        "Report\r\nK;TS;N;X;D\r\na;1.3.2025 11:00;1.234;1,5;1 234,50 \u20ac\r\n".encode(),
    ]
    documents = [b"\n".join(nested * 2), json.dumps([_NESTED] * 2, indent=1).encode(), *_json(_CONNECT)]
    containers = [_container(SCHEMA, [_TYPED, _OTHER], codec) for codec in ("null", "deflate", "snappy", "xz")]
    packers = bz2.compress, lzma.compress, *(partial(pyarrow.compress, codec=c, asbytes=True) for c in ("zstd", "lz4"))
    packed = [*(pack(documents[0]) * 2 for pack in packers), documents[0].decode().encode("utf-16")]
    arrows = [_arrow(new, codec) for new in (pyarrow.ipc.new_file, pyarrow.ipc.new_stream) for codec in (None, "zstd")]
    saved = [_kcat(("a", nested[0].decode()), ("a", None)), _kcat(({"k": "a"}, _NESTED | {"x": {"double": 1.5}}))]
    every = f"{_ALL}, {_DEEP}, {_LISTS}"
    frames = b"\0\0\0\0\7", b"\1" + bytes(range(16))
    binary = [bytes(range(8)), bytes(range(4)), bytes(range(120, 136)), b"123e4567-e89b-42d3-a456-426614174000"]
    return {
        "flat": Messages(FIELDS, "TIME ts", flat),
        "times": Messages(_TIMES, "TIME ts", _json(_SPELT_TIMES)),
        "local times": File("in.json", _TIMES, "TIME ts", [b"\n".join(_json(_SPELT_TIMES) * 3)]),
        "exact": Messages(_ALL, "TIME ts", flat),
        "nested": Messages(f"{FIELDS}, {_DEEP}, {_LISTS}", "TIME ts", nested),
        "bare": Messages("v DECIMAL PATH '$', w STRING PATH '$', t TIMESTAMP PATH '$'", "", [b"1.5", b'"12"']),
        "exploded": Messages(_ITEMS, "EXPLODE 'items' TIME ts", nested),
        "connect": Messages(f"{_ALL}, a TIMESTAMP[2], e DECIMAL BASE64 SCALE 2", "TIME ts", _json(_CONNECT)),
        "changes": Messages(_CHANGE, "TIME ts_ms", _json(*_CHANGES, _DOTTED)),
        "item or message": Messages(_ITEMS, "EXPLODE 'items' OR MESSAGE TIME ts", [*nested, flat[0]]),
        "avro changes": Messages(
            f"{_CHANGE}, day TIMESTAMP, clock STRING", "FORMAT AVRO", _framed(77, CHANGE, *_CHANGES)
        ),
        "changes file": File(
            "in", _CHANGE, "TIME ts_ms", [_container(CHANGE, _CHANGES, "null"), b"\n".join(_json(*_CHANGES))]
        ),
        "avro": Messages(f"{_ALL}, {_DEEP}", "FORMAT AVRO TIME ts", framed),
        "avro lists": Messages(every, "FORMAT AVRO TIME ts", framed),
        "avro exploded": Messages(_ITEMS, "FORMAT AVRO EXPLODE 'items' TIME ts", framed),
        "avro tree": Messages("ts TIMESTAMP, n BIGINT PATH 'o.n'", "FORMAT AVRO", _framed(2, TREE, tree)),
        "avro schema": Messages(f"{_ALL}, {_DEEP}", "FORMAT AVRO", _json(SCHEMA, TREE), "schema", {"value": framed[0]}),
        **_protobuf_cases(),
        "framed json": Messages(_ALL, "TIME ts", [frame + flat[0] for frame in frames]),
        "framed json key": Messages("k STRING KEY, x DOUBLE", "", [f + b'"a"' for f in frames], "key", value),
        "binary key": Messages("k STRING KEY, x DOUBLE", "KEY FORMAT BINARY", binary, "key", value),
        "schema id": Messages(_ALL, "FORMAT AVRO", [framed[0][:5], frames[1]], "header", {"value": framed[0][5:]}),
        "number key": Messages("k BIGINT KEY, x DOUBLE", "", [b"12", b'{"k": 12}'], "key", value),
        "two keys": Messages("k STRING KEY, n BIGINT KEY PATH 'o.n'", "", [flat[0], *_json(_CONNECT)], "key", value),
        "avro key": Messages("k STRING KEY, x DOUBLE", "FORMAT AVRO", [framed[0], b"a"], "key", {"value": framed[0]}),
        "header": Messages(f"x DOUBLE, {headers}", "", [b"1740830400", b"1.5"], "header", value),
        "csv": File("in.csv", f"{_ALL}, a INTEGER[2]", "TIME ts", csv),
        "json file": File("in.json", every, "TIME ts", documents),
        "exploded file": File("in", _ITEMS, "EXPLODE 'items' TIME ts", [*documents[:2], containers[0]]),
        "text": File("in.txt", "n BIGINT, a FLOAT[2], w STRING, t TIMESTAMP", "", [b'1 2.5 NULL "a b" 5\n2 3 4 c 6\n']),
        "numbers": File("in.txt", "n INTEGER, a DOUBLE[2]", "", [b"1 2.5 -3e2\n2 3 4\n"]),
        "container": File("in.avro", every, "TIME ts", [*containers, _container(TREE, [tree], "null")]),
        "dump": File("in.avro", f"{_ALL}, a INTEGER[2]", "TIME ts", [_dump()]),
        "parquet": File("in.parquet", every, "TIME ts", [_parquet("none"), _parquet("snappy")]),
        "orc": File("in.orc", every, "TIME ts", [_orc()]),
        "arrow": File("in.arrow", every, "TIME ts", arrows),
        "packed": File("in", every, "TIME ts", [*packed, nested[0] * 2]),
        "kcat": File("in", f"{every}, h DOUBLE HEADER 'h', sent TIMESTAMP METADATA 'timestamp'", "TIME ts", saved),
        "kcat exploded": File("in", _ITEMS, "EXPLODE 'items'", saved),
    }
