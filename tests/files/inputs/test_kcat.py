"""The lines are as `fmt_msg_output_json` in kcat's json.c writes them, and Avro's as libavro's `avro_value_to_json`."""

import io
import json
import uuid
from decimal import Decimal

import pytest

from tests.support.command import objects, tocsin, write
from tests.support.driver import built_in
from tocsin.common.errors import UsageError
from tocsin.files.inputs.opening import read_rows
from tocsin.files.inputs.tables import load_lookups
from tocsin.language.check.plan import check

FIELDS = "k STRING KEY, temp DOUBLE"


def line(key, payload, **rest):
    place = {"topic": "t", "partition": 2, "offset": 7, "tstype": "create", "ts": 1_740_830_400_000, "broker": 1}
    return json.dumps(place | rest | {"key": key, "payload": payload}, ensure_ascii=False)


def all_rows(lines, fields=FIELDS, clauses=""):
    source = check(f"DECLARE {fields} STREAM s TOPIC 't' {clauses}", built_in()).sources[0]
    data = "".join(f"{each}\n" for each in lines).encode(errors="surrogateescape")
    return list(read_rows(io.BufferedReader(io.BytesIO(data)), "f", source))


def read(*arguments):
    [rows] = all_rows(*arguments)
    records = zip(*rows.decoded.columns, strict=True)
    return [
        f"{rows.lines[n]}: {rows.decoded.refused[n]}" if n in rows.decoded.refused else r for n, r in enumerate(records)
    ]


@pytest.mark.parametrize("headers", [["site", "old", "x", None, "site", "é"], {"site": ["old", "é"]}, {"site": "é"}])
def test_each_part_of_a_message_reaches_its_field(headers):
    fields = f"{FIELDS}, site STRING HEADER 'site', p BIGINT METADATA 'partition', offset BIGINT METADATA 'offset'"
    lines = [line("a", '{"k": "other", "temp": 1.5, "ts": 1700000000}', headers=headers)]
    found = read(lines, f"{fields}, sent TIMESTAMP METADATA 'timestamp', ts TIMESTAMP")
    assert found == [("a", 1.5, "é", 2, 7, 1_740_830_400 * 10**6, 17 * 10**14)]


def test_a_stream_with_no_time_has_the_timestamps_and_each_item_has_its_message():
    lines = [line("a", '[{"temp": 1}, {"temp": 2}]', ts=5), line("a", None), line("b", '[{"temp": 3}]', ts=6)]
    [rows] = all_rows(lines, FIELDS, "EXPLODE '$'")
    assert list(zip(*rows.decoded.columns, rows.times, rows.lines, strict=True)) == [
        ("a", 1, 5000, 1),
        ("a", 2, 5000, 1),
        ("b", 3, 6000, 3),
    ]
    assert rows.tombstones == [(5000, 2, "a")]


def test_a_bad_line_costs_only_itself_and_a_failure_to_decode_is_no_tombstone():
    good = line("a", '{"temp": 1}')
    lines = [good, good[:-9], line("a", None, payload_error="no schema"), line(None, "{}"), line("a", "\udcff"), good]
    first, *bad, last = read(lines)
    assert first == last == ("a", 1)
    starts = ["2: not a message as kcat", "3: kcat could not decode", "4: the message key", "5: not readable JSON"]
    assert [reason[: len(start)] for reason, start in zip(bad, starts, strict=True)] == starts


@pytest.mark.parametrize("ids", [{}, {"key_schema_id": 1, "value_schema_id": 2}])
def test_avro_that_kcat_has_decoded_is_read_without_its_unions(ids):
    value = {"temp": {"double": 0.1}, "after": {"Value": {"at": {"string": "x"}}}, "size": {"long": 3}}
    fields = "k STRING KEY, temp DECIMAL, at STRING PATH 'after.at', size BIGINT PATH 'size.long'"
    assert read([line({"k": {"string": "a"}}, value, **ids)], fields, "FORMAT AVRO") == [("a", Decimal("0.1"), "x", 3)]


def test_binary_payloads_are_read_with_a_schema_file_and_refused_if_they_need_the_registry(tmp_path):
    schema = {"type": "record", "name": "r", "fields": [{"name": "temp", "type": "double"}]}
    (path := tmp_path / "r.avsc").write_text(json.dumps(schema))
    value = "\0\0\0\0\0\0\udcf8?"
    assert read([line("a", value)], FIELDS, f"FORMAT AVRO SCHEMA '{path}'") == [("a", 1.5)]
    with pytest.raises(UsageError, match="have kcat decode Avro, with -s avro"):
        read([line("a", "\0\0\0\0\1" + value)], FIELDS, "FORMAT AVRO")


@pytest.mark.parametrize(
    ("text", "fields", "expected"),
    [
        ('{"k": "a", "temp": 1, "payload": "{\\"temp\\": 2}"}', FIELDS, ("a", 1)),
        (line("b", '{"temp": 2}', k="a", temp=1), FIELDS, ("a", 1)),
        (line("a", {"temp": 2, "ts": 1}), "ts BIGINT, temp DOUBLE PATH 'payload.temp'", (1_740_830_400_000, 2)),
        (line("a", "up"), "key STRING KEY, payload STRING", ("a", "up")),
        (line("a", '{"payload": "up"}'), "k STRING KEY, payload STRING", ("a", "up")),
    ],
)
def test_a_member_called_payload_is_not_misread(text, fields, expected):
    assert read([text], fields) == [expected]


def test_two_topics_are_not_mixed():
    with pytest.raises(UsageError, match="f has messages of 't' and 'u'"):
        read([line("a", "{}"), line("a", "{}", topic="u")])


def saved(*messages):
    """Each message is its partition, its key, its second and its temperature, which is None for a tombstone."""
    return "".join(
        line(
            key,
            temp and json.dumps({"ts": 1_740_830_400 + second, "temp": temp}),
            partition=p,
            ts=1_740_830_400_000 + 1000 * second,
        )
        + "\n"
        for p, key, second, temp in messages
    )


FIRST = [(0, "gone", 0, 1), (0, "back", 0, 1), (0, "gone", 1, None), (0, "back", 1, None), (0, "back", 0, 1)]
SECOND = [(1, "late", 2, 1), (1, "clock", 50, 1), (1, "late", 51, None), (1, "clock", 52, 1)]
SILENT = "INDEX live ON s TTL 10s RULE silent ON live WHEN expired DO ALERT 'log'"


@pytest.mark.parametrize(
    ("messages", "time", "order"),
    [(SECOND + FIRST, "TIME ts", "time"), (FIRST + SECOND, "TIME ts", "file"), (SECOND + FIRST, "", "time")],
)
def test_a_tombstone_retires_its_key_in_its_place_among_the_partitions(tmp_path, messages, time, order):
    plan = f"DECLARE {FIELDS}, ts TIMESTAMP STREAM s FILE 'in.json' {time} {SILENT}"
    write(tmp_path, plan_rql=plan, in_json=saved(*messages))
    firings = objects(tocsin(tmp_path, "backtest", "plan.rql", "--json", "--order", order).stdout)
    found = [(each["key"]["k"], each["time"][-3:-1]) for each in firings if each["status"] == "firing"]
    assert found == [("back", "10"), ("late", "12")]


def test_a_tombstone_removes_a_tables_row(tmp_path):
    write(tmp_path, in_json=saved(*FIRST, *SECOND), last_json=saved((0, "clock", 60, None)))
    plan = check(f"DECLARE {FIELDS} TABLE t TOPIC 't' DECLARE x DOUBLE STREAM s TOPIC 's'", built_in())
    assert set(load_lookups(plan, {"t": str(tmp_path / "in.json")})["t"].rows) == {"back", "clock"}
    assert set(load_lookups(plan, {"t": str(tmp_path)})["t"].rows) == {"back"}


def test_init_writes_a_plan_that_reads_the_messages(tmp_path):
    write(tmp_path, in_json=saved(*FIRST, *SECOND))
    tocsin(tmp_path, "init", "--input", "in.json")
    text = (tmp_path / "plan.rql").read_text()
    assert "message_key STRING KEY" in text and "temp DOUBLE" in text and "payload" not in text
    assert tocsin(tmp_path, "backtest", "plan.rql").stderr.count("read 6 records") == 1


def test_feed_writes_the_keys_payloads_and_tombstones_in_order(tmp_path, kafka):
    topic = f"saved-{uuid.uuid4().hex}"
    plan = f"DECLARE {FIELDS}, ts TIMESTAMP STREAM s TOPIC '{topic}' TIME ts"
    write(tmp_path, plan_rql=plan, in_json=saved(*SECOND, *FIRST))
    tocsin(tmp_path, "feed", "plan.rql", "--input=s=in.json", "--partitions=1", f"--brokers={kafka.address}")
    given = objects(saved(*FIRST, *SECOND))
    fed = [(message.key().decode(), message.value() and message.value().decode()) for message in kafka.read(topic)]
    assert fed == [(each["key"], each["payload"]) for each in given]
