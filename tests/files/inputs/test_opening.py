import gzip
import io
import json
from datetime import UTC, datetime

import fastavro
import pytest

from tocsin.bootstrap.registry import load_catalog
from tocsin.common.errors import UsageError
from tocsin.files.inputs.opening import read_rows
from tocsin.language.check.plan import check

PLAN = "DECLARE device_id STRING KEY, ts TIMESTAMP, temp DOUBLE STREAM s TOPIC 't' TIME ts"
SOURCE = check(PLAN, load_catalog()).sources[0]
CLEAN = "device_id,ts,temp\na,2024-03-01 10:00:00,1091.5\nb,2024-03-14 15:01:00,-3.125\n"


def micros(*parts):
    return int(datetime(*parts, tzinfo=UTC).timestamp()) * 10**6


RECORDS = [("a", micros(2024, 3, 1, 10), 1091.5), ("b", micros(2024, 3, 14, 15, 1), -3.125)]
OBJECTS = [{"device_id": device, "ts": time, "temp": temp} for device, time, temp in RECORDS]


class Trickle(io.BytesIO):
    """A pipe that gives a few bytes at a time."""

    def readinto(self, buffer):
        return super().readinto(memoryview(buffer)[:5])


def read(data, name="f", pipe=io.BytesIO):
    data = data if isinstance(data, bytes) else data.encode()
    good, bad = [], {}
    for rows in read_rows(io.BufferedReader(pipe(data)), name, SOURCE):
        good += [row for n, row in enumerate(zip(*rows.decoded.columns, strict=True)) if n not in rows.decoded.refused]
        bad |= {rows.lines[n]: reason for n, reason in rows.decoded.refused.items()}
    return good, bad


def dated(first, second):
    return f'device_id,ts,temp\na,"{first}",1091.5\nb,"{second}",-3.125\n'


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.rstrip(),
        CLEAN.replace("1091.5", '"$1,091.5"').replace("-3.125", "($3.125)"),
        CLEAN.replace("1091.5", "\uff11\uff10\uff19\uff11\uff0e\uff15").replace("3.125", "3.125 €"),
        gzip.compress(CLEAN.encode(), mtime=0),
        json.dumps(OBJECTS),
        json.dumps(OBJECTS, indent=2),
        "\n".join(json.dumps(item, indent=1) for item in OBJECTS),
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        CLEAN.replace(",", ";").replace(".", ","),
        "sep=;\n" + CLEAN.replace(",", ";").replace("1091.5", "1.091,5").replace("-3.125", "(3,125)"),
        CLEAN.replace("1091.5", '"1,091.5"'),
        "Temp report, March\n\n" + CLEAN.replace("\n", "\n,,\n\n"),
        CLEAN.replace("device_id,ts,temp", "Device ID,TS,Temp"),
        CLEAN.replace("\nb", "\ndevice_id,ts,temp\nb"),
        'note,temp,ts,device_id\n"two\nlines",1091.5,1709287200000,a\n,-3.125,1710428460,b\n',
        dated("2024-03-01T11:00:00+01:00", "2024-03-14t15:01:00z"),
        dated("01/03/2024 10:00", "14/03/2024 15:01"),
        dated("3/1/2024 10:00:00 AM", "3/14/2024 3:01:00 PM"),
        dated("1.3.2024 10:00", "14.3.2024 15:01"),
        dated("Mar 1, 2024 10:00", "14-Mar-2024 15:01"),
        '\ufeff{"device_id":"a","ts":1709287200000,"temp":1091.5}\r\n\r\n'
        '{"temp":"-3.125","ts":"2024-03-14 15:01","device_id":"b","more":[]}',
    ],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(text):
    assert read(text) == (RECORDS, {})


@pytest.mark.parametrize("text", [CLEAN.replace("\n", "\r\n") + ",2024-01-01,1,x\r\n", CLEAN + ",2024-01-01,1,x"])
def test_where_a_pipe_breaks_changes_nothing(text):
    assert read(text, pipe=Trickle) == (RECORDS, {4: "the row has 4 cells, and the header has 3"})


def test_a_row_with_a_cell_too_many_is_refused_and_not_misread():
    assert read(CLEAN + "c,2024-01-01,71,25\n") == (RECORDS, {4: "the row has 4 cells, and the header has 3"})


def test_an_undeclared_time_that_python_cannot_hold_is_passed_over_in_avro():
    time = {"type": "long", "logicalType": "timestamp-micros"}
    types = {"device_id": "string", "ts": time, "temp": "double", "valid_to": ["null", time]}
    schema = {"type": "record", "name": "r", "fields": [{"name": n, "type": type} for n, type in types.items()]}
    fastavro.writer(file := io.BytesIO(), schema, [record | {"valid_to": 2**63 - 1} for record in OBJECTS])
    assert read(file.getvalue()) == (RECORDS, {})


def test_a_missing_column_is_null_and_is_reported(caplog):
    assert [row[2] for row in read(CLEAN.replace("temp", "tmp"))[0]] == [None, None]
    assert "no column temp (did you mean tmp?)" in caplog.text


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (dated("01/03/2024", "02/03/2024"), "f:2: field ts: '01/03/2024' may have the day or the month first"),
        ("device_id;ts;temp\na;2024-01-01;1,234\n", "f:2: field temp: the comma in '1,234' may mark"),
        (CLEAN.replace("device_id", "device"), r"no column device_id \(did you mean device\?\)"),
        (CLEAN.replace("temp", "temp,temp"), "two columns called 'temp'"),
        (CLEAN.replace("\na,", '\n"a,'), "f:2: a quote is never closed"),
        ('[\n{"device_id": "a"},\n{"device_id": b}\n]', "f:3: not readable JSON"),
        (CLEAN.replace("1091.5", "$1").replace("-3.125", "€1"), "f:3: field temp: '€1' is in another currency"),
        (dated("45352", "45365"), "'45352' may be a date or milliseconds"),
        (dated("20240301", "20240314"), "'20240301' may be a date or milliseconds"),
        (b"PAR1\x15 and no more", "f can't be read as Parquet"),
    ],
)
def test_what_cannot_be_read_for_sure_stops_with_the_cause(data, message):
    with pytest.raises(UsageError, match=message):
        read(data)
