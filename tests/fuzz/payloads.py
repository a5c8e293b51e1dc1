"""A bad value is NULL and a bad message is a dead letter, whatever their neighbours. A bad file is a UsageError.

An input is the name of a case, a line end, and the bytes. The registry answers within this process.
"""

import base64
import gzip
import json
import math
import re
from collections import Counter
from contextlib import suppress
from functools import cache
from io import BufferedReader, BytesIO
from unittest.mock import patch

import httpx

from tests.fuzz.payload_samples import CHANGE, ORDER_ID, SCHEMA, TREE, File, cases
from tests.support import messages
from tests.support.driver import built_in
from tests.support.protobuf import EVERYTHING, serialized
from tocsin.common.errors import UsageError
from tocsin.diagnostics.summary import Summary
from tocsin.engine.inputs.intake import from_file
from tocsin.files.dumps.container import MAGIC, read_dump
from tocsin.files.inputs.opening import read_rows
from tocsin.language.check.plan import check
from tocsin.plugin import TIME_MAX, DocumentFormat, Type, check_value, format_time, to_json

_VALUE = re.compile(rb'"(?:[^"\\]|\\.)*"|[-\w.+:/]+')
_NUMBERS = [
    *(b"0", b"-0", b"-0.0", b"0e999999999", b"1e999", b"1e-999", b"1e99999999999999999999", b"9" * 19, b"9" * 40),
    *(b"-9223372036854775809", b"9" * 5000, b"0." + b"1" * 5000, b"1e37", b"1e38", b"1e-100", b"253402300800000"),
]
_TEXTS = [
    *(
        b"",
        b" ",
        b"NaN",
        b"sNaN",
        b"-inf",
        b"1/0",
        b"1_0",
        b"+-1",
        b"1,234",
        b"01/02/2025",
        b"45352",
        b"\\u0000",
        b"AA==",
    ),
    *(b"\\ud800", b"\\udc00", b"\xed\xa0\x80", b"\xff", "\u00b2".encode(), "\u0661\u0662".encode(), "1\u2003".encode()),
    *(b"0001-01-01T00:00+23:59", b"9999-12-31T23:59:59-23:59", b"2025-W53-7", b"1.1.2025 99:99 PM +1:2:3"),
    *(b"schema", b"payload", b"null", b"long", b"record", b"array", b"map", b"fixed", b"enum", b"error", b"Tree"),
    *(b"decimal", b"date", b"uuid", b"time-millis", b"local-timestamp-micros", b"timestamp-nanos", b"STRING"),
]
_VALUES = [
    *_NUMBERS,
    *(b'"%s"' % text for text in _NUMBERS + _TEXTS),
    *(b"NaN", b"-Infinity"),
    *(b"null", b"true", b"[]", b"{}", b"[1,2]", b'{"scale":99,"value":"fw=="}', b'{"type":"long"}'),
    *(b"[" * depth + b"]" * depth for depth in (300, 900, 5000)),
    *(b'{"o":' * depth + b"1" + b"}" * depth for depth in (300, 900)),
]
_BYTES = [
    *(b"\0", b"\1", b"\2", b"\x7f", b"\x80", b"\xff" * 4, b"\xff" * 11, b"\n", b"\r", b'"', b",", b"\xef\xbb\xbf"),
    *(
        b"\xfe\xff\xff\xff\x0f",
        b"\xfe" + b"\xff" * 8 + b"\1",
        b"\xff" * 9 + b"\1",
        b"\0\0\0\0\0\0\xf8\x7f",
        b"\0\0\2" * 3000,
    ),
]


def seeds():
    return [b"%s\n%s" % (name.encode(), sample) for name, case in cases().items() for sample in case.samples]


def mutate(data, random):
    head, _, body = (random.choice(seeds()) if random.random() < 0.1 else data).partition(b"\n")
    start = random.randint(0, len(body))
    end, values = start + random.choice([0, 1, 1, 2, 8]), list(_VALUE.finditer(body))
    match random.choice("vvvvtbbbffdcg" if body[:40].isascii() and body[:1] > b"\1" else "vtbbbbfffffdcg"):
        case "v" | "t" as kind if values:
            start, end = random.choice(values).span()
            new = random.choice(_VALUES + [value[0] for value in values] if kind == "v" else _NUMBERS + _TEXTS)
            new = new[: end - start].ljust(end - start) if body.startswith(MAGIC) else new  # Its parts have lengths.
        case "f":
            end, new = start + 1, random.randbytes(1)
        case "d":
            end, new = random.randint(start, len(body)), b""
        case "c":
            new = body[(at := random.randint(0, len(body))) : at + random.randrange(60)]
        case "g" if random.random() < 0.3 and isinstance(cases().get(head.decode(errors="replace")), File):
            start, end, new = 0, len(body), gzip.compress(body, mtime=0)
        case _:
            new = random.choice(_BYTES)
    return b"%s\n%s%s%s" % (head, body[:start], new, body[end:])


def run(data):
    head, _, body = data.partition(b"\n")
    if (case := cases().get(name := head.decode(errors="replace"))) is None:
        return
    if isinstance(case, File):
        _read(case, body)
    elif case.part == "descriptor":
        _decode(_decoder(case, {ORDER_ID: base64.b64encode(body).decode()}), case, [case.rest["value"]])
    elif case.part == "schema":
        _decode(_decoder(case, {1: body.decode(errors="replace")}), case, [case.rest["value"]])
    else:
        _compare(_usual_decoder(name), case, body)


def _decoder(case, schemas):
    def answer(request):
        id = request.url.path.rpartition("/")[2]
        id = int(id) if id.isdigit() else None  # It is a GUID.
        kind = "PROTOBUF" if id == ORDER_ID else "AVRO"
        return httpx.Response(200, json={"schema": schemas.get(id, ""), "schemaType": kind})

    client = httpx.Client(base_url="http://registry.invalid", transport=httpx.MockTransport(answer))
    with patch("tocsin_plugins.formats._registry._client", return_value=client):
        # JSON would ask only for a hint, and not wait for the answer, so its reasons would vary.
        is_asked = "AVRO" in case.clauses or "PROTOBUF" in case.clauses
        return messages.decoder(case.fields, case.clauses, {"url": "http://registry.invalid"} if is_asked else None)


@cache
def _usual_decoder(name):
    return _decoder(
        cases()[name],
        {1: json.dumps(SCHEMA), 2: json.dumps(TREE), 77: json.dumps(CHANGE), ORDER_ID: serialized(EVERYTHING)},
    )


def _compare(decoder, case, body):
    good = case.samples[0]
    (rows, refused), (usual, none) = _decode(decoder, case, [body]), _decode(decoder, case, [good])
    assert usual and not none
    together = _decode(decoder, case, [good, body, good])
    assert repr(together) == repr((usual + rows + usual, {1: refused[0]} if refused else {}))
    if case.part == "value":
        # The quick readers skip what isn't declared, so they may accept more. Where both accept, they agree.
        fields, explode = [d.field for d in decoder.source.declared], decoder.source.explode
        quick = decoder._format.decoder(fields, explode) if explode else _quick_reader(decoder)
        slow = DocumentFormat.decoder(decoder._format, fields, explode)([body])
        assert slow.refused or _told(quick([body])) == _told(slow)


def _told(decoded):
    reasons = {(name, n): fault.reason for name, faults in decoded.unreadable.items() for n, fault in faults.items()}
    assert all(0 < len(reason.encode()) < 1000 for reason in reasons.values())
    return repr(list(map(list, decoded.columns))), decoded.refused, decoded.origins, reasons, sorted(decoded.deletes)


@cache
def _quick_reader(decoder):
    return decoder._format.decoder([declared.field for declared in decoder.source.declared])


def _decode(decoder, case, bodies):
    values = [case.rest.get("value", body) for body in bodies]
    headers = [[("h", body), ("__value_schema_id", body)] for body in bodies] if case.part == "header" else None
    rows, refused = messages.decode(decoder, values, bodies if case.part == "key" else None, headers)
    _require_sound(decoder.source.fields, rows, refused)
    return rows, refused


def _read(case, body):
    source = _source(case.fields, case.clauses)
    with suppress(UsageError):
        for rows in read_rows(BufferedReader(BytesIO(body)), case.name, source, Summary()):
            assert len(rows.lines) == len(rows.raw) == len(rows.decoded.columns[0])
            batch = from_file(source, rows.decoded, rows.times or Counter(), TIME_MAX)
            _require_sound(source.fields, zip(*batch.columns, strict=True), rows.decoded.refused)
            list(map(format_time, batch.times))
    if body.startswith(MAGIC):
        with suppress(UsageError):
            dump = read_dump(BytesIO(body), case.name)
            json.dumps([dump.firing.to_json(), *(to_json(dump.fields, record[2:]) for record in dump.records)])


@cache
def _source(fields, clauses):
    return check(f"DECLARE {fields} STREAM s TOPIC 't' {clauses}", built_in()).sources[0]


def _require_sound(fields, rows, refused):
    """The engine trusts each value to be of its field's type."""
    for reason in refused.values():
        assert 0 < len(reason.encode()) < 1000, reason[:200]
    for row in rows:
        for field, value in zip(fields, row, strict=True):
            assert field.length is None or len(value) == field.length
            for item in value if field.length else [value]:
                assert repr(check_value(item, field.type)) == repr(item), (field, item)
                assert item is None or field.type is not Type.STRING or item.encode() is not None
                assert not isinstance(item, float) or math.isfinite(item)
