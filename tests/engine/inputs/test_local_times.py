"""Local times are written from known moments with `zoneinfo`, and must be read back as those moments."""

import json
import os
from datetime import UTC, datetime, timedelta
from io import BufferedReader, BytesIO
from random import Random

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from confluent_kafka import Message

from tests.support.messages import avro, decoder, record
from tocsin.columns import Numbers
from tocsin.engine.time.offsets import offsets_around
from tocsin.files.inputs.local_times import with_true_times
from tocsin.files.inputs.opening import read_rows
from tocsin.files.inputs.rows import Rows
from tocsin.kafka.inputs.decoding import Arrived
from tocsin.plugin import (
    MINUTE,
    TIME_MAX,
    Decoded,
    DocumentFormat,
    Field,
    Type,
    Use,
    from_datetime,
    time_zone,
    to_datetime,
)
from tocsin.plugin._time import LOCAL
from tocsin_plugins.formats.avro import register_formats

CHANGE = from_datetime(datetime(2025, 10, 26, 1, tzinfo=UTC))
FIELDS = "k STRING KEY, ts TIMESTAMP ZONE 'Europe/London'"


def clock(minute):
    return to_datetime(CHANGE + minute * MINUTE).astimezone(time_zone("Europe/London")).replace(tzinfo=None, fold=0)


def minutes(times):
    return [(time - CHANGE) / MINUTE for time in times]


def series(keys, times):
    return [(key, time) for key in keys for time in times]


def by_time(rows):
    return sorted(rows, key=lambda row: row[1])


NIGHT, COLD_ROOM = range(-180, 180, 10), range(-20, 45, 5)
FILES = {
    "opens and ends inside": series("a", COLD_ROOM),
    "by key, inside": series("ab", COLD_ROOM),
    "interleaved": by_time(series("abc", NIGHT)),
    "by key": series("abc", NIGHT),
    "hourly": by_time(series("ab", range(-240, 240, 60))),
    "hourly, three rows each": by_time(series("aaa", range(-240, 240, 60))),
    "repeated rows": by_time(series("aa", NIGHT)),
    "sparse": series("a", [-300, -25, -20, 20, 400]),
    "a rare key among others": by_time([*series("a", NIGHT), ("b", 35), ("c", -35)]),
    "a new key in each row": [(str(time), time) for time in NIGHT],
    "uploads of two hours": [row for t in (-180, -60, 60) for row in series("ab", range(t, t + 120, 10))],
    "stragglers": series("a", [-200, -190, -180, -170, -178, -160, -70, -50, -40, -48, -30, -1, 1, -2, 2, 40, 70]),
    "opens in the second pass": series("a", range(20, 120, 10)),
}


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize("newest_first", [False, True])
def test_the_order_of_rows_tells_the_passes_apart_in_batches_of_any_size(name, newest_first):
    rows, source = FILES[name][:: -1 if newest_first else 1], decoder(FIELDS, "TIME ts").source
    if newest_first and name == "opens in the second pass":
        rows = series("a", range(-20, -120, -10))
    for size in (1, 7, 1000):
        parts = [rows[n : n + size] for n in range(0, len(rows), size)]
        times = [Decoded([]).column(source.declared[1].field, [str(clock(t)) for _, t in part]) for part in parts]
        blocks = [Rows(Decoded([[k for k, _ in p], t]), range(len(p)), ()) for p, t in zip(parts, times, strict=True)]
        read = [time for block in with_true_times(source, blocks) for time in block.decoded.columns[1]]
        assert minutes(read) == [time for _, time in rows]


def test_every_kind_of_file_and_other_fields():
    clocks, parquet = list(map(clock, NIGHT)), BytesIO()
    pq.write_table(pa.table({"k": ["a"] * len(clocks), "ts": clocks, "seen": [[c] for c in clocks]}), parquet)
    files = {
        "a.csv": "k,ts,seen\n" + "".join(f'a,{c:%d.%m.%Y %H:%M},"[""{c}""]"\n' for c in clocks),
        "a.jsonl": "".join(json.dumps({"k": "a", "ts": str(c), "seen": [str(c)]}) + "\n" for c in clocks),
    }
    source = decoder(f"{FIELDS}, seen TIMESTAMP[] ZONE 'Europe/London'", "TIME ts").source
    for name, data in ({name: text.encode() for name, text in files.items()} | {"a": parquet.getvalue()}).items():
        [rows] = read_rows(BufferedReader(BytesIO(data)), name, source)
        assert minutes(rows.decoded.columns[1]) == minutes(t for [t] in rows.decoded.columns[2]) == list(NIGHT)


def _log(path, fields, rows, modified):
    path.write_text("".join(json.dumps({"k": "a"} | row) + "\n" for row in rows))
    os.utime(path, (datetime.fromisoformat(modified).timestamp(),) * 2)
    [read] = read_rows(path.open("rb"), path.name, decoder(f"k STRING KEY, {fields}", "TIME ts").source)
    return [str(to_datetime(time).date()) for time in read.decoded.columns[-1]], read.settled


def test_a_file_with_no_years_is_dated_by_when_it_was_written(tmp_path, caplog):
    fields, rows = "ts TIMESTAMP FORMAT '%b %e %T'", [{"ts": "Dec 31 10:00:00"}, {"ts": "Jan  9 10:00:00"}]
    assert _log(tmp_path / "a.jsonl", fields, rows, "2021-01-10T00:00Z") == (["2020-12-31", "2021-01-09"], {0, 1})
    assert not caplog.text
    assert _log(tmp_path / "a.jsonl", fields, rows, "2022-01-02T00:00Z")[0] == ["2021-12-31", "2021-01-09"]
    assert "read a year apart" in caplog.text


def test_another_field_takes_its_year_from_its_row(tmp_path):
    fields, rows = "ts TIMESTAMP, seen TIMESTAMP FORMAT '%b %e'", [{"ts": "2019-01-01T00:00:00Z", "seen": "Dec 31"}]
    assert _log(tmp_path / "a.jsonl", fields, rows, "2024-06-01T00:00Z")[0] == ["2018-12-31"]


def _decoded(reader, values, stamps):
    messages = [
        Message(topic="t", partition=0, offset=n, key=b"a", value=json.dumps(value).encode(), timestamp=(1, ms))
        for n, (value, ms) in enumerate(zip(values, [(CHANGE + t * MINUTE) // 1000 for t in stamps], strict=True))
    ]
    return minutes(reader.columns(Arrived(messages, TIME_MAX)).columns[1])


@pytest.mark.parametrize("delay", [-9, 0, 45])
def test_the_timestamp_of_a_message_tells(delay):
    values = [{"ts": str(clock(time))} for time in NIGHT]
    assert _decoded(decoder(FIELDS, "TIME ts"), values, [time + delay for time in NIGHT]) == list(NIGHT)


def test_a_backlog_in_one_message_goes_by_its_order():
    backlog = [{"ts": str(clock(time))} for time in NIGHT]
    assert _decoded(decoder(FIELDS, "EXPLODE '$' TIME ts"), [backlog], [600]) == list(NIGHT)


@pytest.mark.parametrize("zone", ["America/New_York", "Australia/Lord_Howe", "Pacific/Apia", "Africa/Casablanca"])
def test_offsets_agree_with_zoneinfo(zone):
    random = Random(1)
    clocks = [datetime(2011, 1, 1) + n * timedelta(minutes=45) for n in range(12_000)]
    clocks += [datetime(2, 1, 1) + timedelta(days=random.uniform(0, 3.6e6)) for _ in range(20)]
    times = np.array(list(map(from_datetime, clocks)))
    folds = [[from_datetime(c.replace(tzinfo=time_zone(zone), fold=fold)) for c in clocks] for fold in (0, 1)]
    first, second = offsets_around(zone, times).readings(times)
    assert list(Numbers(first)) == folds[0] and list(Numbers(second)) == list(map(max, *folds))


@pytest.mark.parametrize(
    ("type", "logical", "time"),
    [
        ("long", "local-timestamp-millis", 20_000_000 + LOCAL),
        ("long", "local-timestamp-micros", 20_000 + LOCAL),
        ("long", "local-timestamp-nanos", 20 + LOCAL),
        ("long", "timestamp-millis", 20_000_000),
        ("long", "timestamp-nanos", 20),
        ("int", "date", 20_000 * 86_400_000_000 + LOCAL),
    ],
)
def test_both_avro_readers_mark_only_the_local_types(type, logical, time):
    schema = record(ts={"type": type, "logicalType": logical})
    format = register_formats()[0].open(Use("t", schema=json.dumps(schema).encode()))
    fields = [Field("ts", Type.TIMESTAMP, format="%Y%m%d", zone="Asia/Tokyo")]
    for decode in (format.decoder(fields), DocumentFormat.decoder(format, fields)):
        assert list(decode([avro(schema, {"ts": 20_000})]).columns[0]) == [time]
