"""JSON as real producers write it."""

import base64
from decimal import Decimal as D

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.driver import built_in
from tests.support.messages import STAMP, arrived, decode, decoder
from tocsin.diagnostics.summary import Summary
from tocsin.language.check.plan import check
from tocsin.language.errors import PlanError

NOON = 1_740_830_400_000_000  # 2025-03-01T12:00:00Z


def change(amount, day=20148):
    return {"before": None, "after": {"id": 7, "amount": amount, "day": day}, "op": "c", "ts_ms": NOON // 1000}


def cents(number):
    return base64.b64encode(number.to_bytes(3, signed=True)).decode()


def wrapped(payload):
    row = [
        {"type": "int32", "field": "id"},
        {"type": "int32", "field": "day", "name": "io.debezium.time.Date"},
        {
            "type": "bytes",
            "field": "amount",
            "name": "org.apache.kafka.connect.data.Decimal",
            "parameters": {"scale": "2", "connect.decimal.precision": "10"},
        },
    ]
    rows = [{"type": "struct", "field": name, "fields": row} for name in ("before", "after")]
    return {"schema": {"type": "struct", "fields": rows}, "payload": payload}


@pytest.mark.parametrize("prefix", ["", "payload."])
def test_p5_debezium_with_its_wrapper(prefix):
    read = decoder(f"id BIGINT KEY, amount DECIMAL PATH '{prefix}after.amount', day TIMESTAMP PATH 'after.day'")
    key = {"schema": {"type": "struct", "fields": []}, "payload": {"id": 7}}
    # The last one's base64 is 1234, which is also a number.
    values = [wrapped(change(cents(n))) for n in (1999, -5, int.from_bytes(base64.b64decode("1234"), signed=True))] + [
        wrapped({"after": None})
    ]
    midnight = NOON - 12 * 3600 * 10**6
    assert decode(read, values, [key] * 4) == (
        [
            (7, D("19.99"), midnight),
            (7, D("-0.05"), midnight),
            (7, D(0xD76DF8 - 2**24) / 100, midnight),
            (7, None, None),
        ],
        {},
    )


def test_p5_debezium_without_its_wrapper():
    values = [change(cents(1999)), change({"scale": 3, "value": cents(1999)}), change(19.99), wrapped(change(cents(1)))]
    summary = Summary()
    rows, _ = decode(decoder("amount DECIMAL PATH 'after.amount'", summary=summary), values)
    assert rows == [(None,), (D("1.999"),), (D("19.99"),), (D("0.01"),)]
    assert "its scale is not in the message: declare amount DECIMAL BASE64 SCALE n" in summary.warnings[0]

    told = decoder("id STRING KEY PATH 'after.id', amount DECIMAL PATH 'after.amount' BASE64 SCALE 2")
    assert decode(told, values[:1], [{"id": 7}]) == ([("7", D("19.99"))], {})


def test_p6_telegraf():
    read = decoder("host STRING KEY PATH 'tags.host', idle DOUBLE PATH 'fields.usage_idle', timestamp TIMESTAMP")
    metric = {"fields": {"usage_idle": 91.5}, "name": "cpu", "tags": {"host": "web"}, "timestamp": NOON // 10**6}
    assert decode(read, [metric, metric | {"fields": None}], [b"web"] * 2)[0] == [
        ("web", 91.5, NOON),
        ("web", None, NOON),
    ]


def test_p6_a_prometheus_adapter():
    read = decoder("timestamp TIMESTAMP, value DOUBLE, n BIGINT PATH 'value', job STRING PATH 'labels.job' DEFAULT '-'")
    sample = {"timestamp": "2025-03-01T12:00:00Z", "value": "9007199254740993", "labels": {"__name__": "up"}}
    assert decode(read, [sample]) == ([(NOON, 2.0**53, 2**53 + 1, "-")], {})


def test_p6_otlp_nanoseconds_never_pass_through_a_float():
    read = decoder(
        "host STRING PATH 'resource.attributes[key=host.name].value.stringValue', name STRING, "
        "timeUnixNano TIMESTAMP, asInt BIGINT",
        "EXPLODE 'resourceMetrics[*].scopeMetrics[*].metrics[*].gauge.dataPoints' TIME timeUnixNano",
    )
    nanoseconds = NOON * 1000 + 999  # As a float, it would round up to the next microsecond.
    points = [{"timeUnixNano": str(nanoseconds), "asInt": "5"}, {"timeUnixNano": nanoseconds + 1, "asInt": "6"}]
    attributes = [{"key": key, "value": {"stringValue": v}} for key, v in (("os", "linux"), ("host.name", "web"))]
    metrics = [{"name": "cpu", "gauge": {"dataPoints": points}}, {"name": "other", "sum": {}}]
    scopes = [{"scope": {"name": "agent"}, "metrics": metrics}]
    export = {"resourceMetrics": [{"resource": {"attributes": attributes}, "scopeMetrics": scopes}]}
    assert decode(read, [export]) == ([("web", "cpu", NOON, 5), ("web", "cpu", NOON + 1, 6)], {})


def test_p6_a_gateways_array_of_readings_and_a_refusal_names_its_message():
    read = decoder(
        "gateway STRING KEY, site STRING, id STRING, outer STRING PATH '$.id', v DOUBLE PATH 'readings.v', "
        "n BIGINT METADATA 'offset'",
        "EXPLODE 'readings'",
    )
    uploads = [
        {"id": "up", "site": "oslo", "readings": [{"id": 1, "v": 1.5}, {"id": 2, "site": "bern"}]},
        {"readings": []},
        b"{",
        {"readings": [{"v": "x"}, {"v": 3}, {"v": "y"}]},
        {"readings": [{"v": 4}]},
        {"readings": 5},
    ]
    batch, refused, *_ = read.decode(arrived(uploads, [b"a", b"b", b"c", b"d", None, b"f"]))
    assert list(zip(*batch.columns, strict=True)) == [
        ("a", "oslo", "1", "up", 1.5, 0),
        ("a", "bern", "2", "up", None, 0),
        *(("d", None, None, None, v, 3) for v in (None, 3.0, None)),
    ]
    assert list(batch.times) == [(STAMP + n) * 1000 for n in (0, 0, 3, 3, 3)]
    assert list(refused) == [2, 4, 5]
    assert decode(read, uploads[1:2]) == ([], {})

    timed = decoder("t TIMESTAMP", "EXPLODE '$' TIME t")
    rows, refused = decode(timed, [[], [{"t": NOON}, {"t": "x"}, {"t": "y"}]])
    assert (rows, list(refused)) == ([(NOON,)], [1])
    assert refused[1].startswith("item 1: field t: 'x' is not a time")
    assert refused[1].endswith("(and 1 more items)")


def test_a_bare_nan_inside_kafka_connects_wrapper():
    read = decoder("amount DECIMAL PATH 'after.amount', day DOUBLE PATH 'after.day'")
    assert decode(read, [wrapped(change(cents(1999), day=float("nan")))]) == ([(D("19.99"), None)], {})


@pytest.mark.parametrize(
    ("fields", "clauses", "payload", "rows"),
    [
        ("v DOUBLE PATH '$'", "", b"21.5", [(21.5,)]),
        ("v DOUBLE", "EXPLODE '$'", [{"v": 1}, {"v": 2}], [(1.0,), (2.0,)]),
        ("vs DOUBLE", "EXPLODE 'vs'", {"vs": [1, None]}, [(1.0,), (None,)]),
        ("a BIGINT PATH 'v[0]', b BIGINT PATH 'v[-1]', c BIGINT PATH 'v[2]'", "", {"v": [1, 2]}, [(1, 2, None)]),
        ("""v BIGINT PATH 'a."b.c"', "d.e" BIGINT""", "", {"a": {"b.c": 1}, "d.e": 2}, [(1, 2)]),
        ("v BIGINT PATH 'a.b' DEFAULT -1", "", {"a": "text"}, [(-1,)]),
        ("v BIGINT, payload BIGINT", "", {"schema": {"id": 1}, "payload": 2, "v": 3}, [(3, 2)]),
        ("v DECIMAL", "", b'{"v": 1234567890.12345678901234567890}', [(D("1234567890.12345678901234567890"),)]),
        ("t TIMESTAMP UNIT 's', u TIMESTAMP UNIT 'ns'", "", {"t": 1.5, "u": "2000"}, [(1_500_000, 2)]),
    ],
)
def test_paths_and_clauses(fields, clauses, payload, rows):
    assert decode(decoder(fields, clauses), [payload]) == (rows, {})


def test_headers_and_metadata_are_fields():
    read = decoder(
        "trace STRING HEADER 'x-trace', tries INTEGER HEADER DEFAULT 0, "
        "p INTEGER METADATA 'partition', at TIMESTAMP METADATA 'timestamp'"
    )
    headers = [[("x-trace", b"old"), ("x-trace", b"new"), ("tries", b"3")], None, [("tries", b"\xff")]]
    assert decode(read, [{"trace": "not this"}] * 3, headers=headers) == (
        [("new", 3, 2, STAMP * 1000), (None, 0, 2, (STAMP + 1) * 1000), (None, 0, 2, (STAMP + 2) * 1000)],
        {},
    )


@pytest.mark.parametrize(
    "text",
    [
        "2025-03-01T13:00:00.000000999+01:00",
        "2025-03-01 12:00:00 UTC",
        "20250301T120000Z",
        "2025-03-01 13:00:00 +0100 CET",
        "2025-03-01T13:00+01:00[Europe/Paris]",
        "2025-03-01T12:00Z[UTC]",
        "Sat, 01 Mar 2025 12:00:00 GMT",
        "01/Mar/2025:07:00:00 -0500",
        "Sat Mar  1 12:00:00 UTC 2025",
        "Sat Mar 01 2025 13:00:00 GMT+0100 (Central European Standard Time)",
        "Mar 1, 2025 12:00 PM",
        "1740830400",
    ],
)
def test_the_usual_spellings_of_a_time(text):
    assert decode(decoder("t TIMESTAMP"), [{"t": text}]) == ([(NOON,)], {})


@pytest.mark.parametrize("text", ["2025-03-01 13:00:00 CET", "2025-03-01T13:00[Europe/Paris]", "01/03/2025", "13:00"])
def test_a_time_in_doubt_is_refused(text):
    assert list(decode(decoder("t TIMESTAMP", "TIME t"), [{"t": text}])[1]) == [0]


_SCALARS = st.sampled_from([None, True, 0, 7, -1.5, 2**63, 1_700_000_000, NOON // 1000, "7", "0.10", "x", [1], {}])
_MIXED = decoder("t TIMESTAMP, x DOUBLE PATH 'a.x', n BIGINT PATH 'a.n', s STRING, d DECIMAL, b BOOLEAN")
_ONE_BY_ONE = decoder(
    "t TIMESTAMP, x DOUBLE PATH 'a.x', n BIGINT PATH 'a.n', s STRING, d DECIMAL, b BOOLEAN", "EXPLODE '$'"
)


@settings(derandomize=True, deadline=None, max_examples=150)
@given(
    st.lists(
        st.dictionaries(
            st.sampled_from("tsdba"), _SCALARS | st.dictionaries(st.sampled_from("xn"), _SCALARS), max_size=2
        ),
        min_size=1,
        max_size=4,
    )
)
def test_the_quick_ways_to_read_agree_with_the_slow_one(documents):
    quick, slow = decode(_MIXED, documents), decode(_ONE_BY_ONE, [[document] for document in documents])
    assert (repr(quick[0]), list(quick[1])) == (repr(slow[0]), list(slow[1]))


def test_p7_a_misspelt_field_is_named_with_the_nearest_one_seen(caplog):
    summary = Summary()
    read = decoder("tmep DOUBLE DEFAULT 0, host STRING, error STRING, v DOUBLE", summary=summary)
    for _ in range(3):
        decode(read, [{"temp": 1, "tags": {"host": "a"}, "error": None, "v": 1}] * 50)
    assert summary.warnings == [
        "the field s.tmep is missing from 150 of 150 records; did you mean temp?",
        "the field s.host is missing from 150 of 150 records; did you mean PATH 'tags.host'?",
    ]
    assert caplog.text.count("s.tmep is missing from 100 of 100 records; did you mean temp?") == 1

    decode(read, [{"tmep": 1, "host": "a"}])
    assert summary.warnings == []


def test_p7_a_misspelt_explode_is_named():
    summary = Summary()
    decode(decoder("v DOUBLE", "EXPLODE 'reading'", summary=summary), [{"readings": [{"v": 1}]}])
    assert summary.warnings == ["EXPLODE finds no items in 1 of 1 messages of s; did you mean readings?"]


def test_p7_a_source_that_turns_nearly_all_bad_is_named(caplog):
    summary = Summary()
    read = decoder("v TIMESTAMP", "TIME v", summary=summary)
    decode(read, [{"v": NOON}] * 150 + [{"v": "x"}] * 50)
    assert not caplog.text
    decode(read, [{"v": NOON}] * 5 + [{"v": "warm"}] * 95)
    assert "95 of the last 100 records of s are bad records; for one: field v: 'warm' is not a time" in caplog.text
    decode(read, [b"{"] * 2000)
    assert "warning: 2,145 of 2,300 records of s are bad records" in str(summary)


@pytest.mark.parametrize(
    ("fields", "clauses", "message"),
    [
        ("v DOUBLE PATH 'a..b'", "", "can't be read from '..b'"),
        ("v DOUBLE PATH 'a[*].b'", "", "only for an array that the stream explodes"),
        ("v DOUBLE DEFAULT 'x'", "", "v is a DOUBLE, but this is a STRING"),
        ("k STRING KEY DEFAULT 'x'", "", "both DEFAULT and KEY"),
        ("v DOUBLE UNIT 's'", "", "UNIT needs a TIMESTAMP"),
        ("t TIMESTAMP UNIT 'sec'", "", "there is no unit 'sec'"),
        ("v STRING METADATA 'offset'", "", "needs a BIGINT"),
        ("v DECIMAL(10, 2)", "", "keeps the digits"),
        ("v DOUBLE", "FORMAT JSON SCHEMA 'f'", "JSON takes no SCHEMA"),
        ("v DOUBLE", "KEY FORMAT AVRO", "no KEY field"),
    ],
)
def test_mistakes_in_a_declare(fields, clauses, message):
    with pytest.raises(PlanError) as caught:
        check(f"DECLARE {fields} STREAM s TOPIC 't' {clauses}", built_in())
    assert message in str(caught.value)
