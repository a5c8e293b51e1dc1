"""The file of --incidents, as people save it."""

import gzip
import json
from datetime import datetime

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.support.command import objects, write
from tests.support.driver import built_in
from tocsin.backtest.figures.incident_files import read_incidents
from tocsin.common.errors import UsageError
from tocsin.language.check.plan import check
from tocsin.plugin import HOUR

PLAN = """
DECLARE device_id STRING KEY, ts TIMESTAMP, temp DOUBLE STREAM r FILE 'in.csv' TIME ts
RULE hot ON r WHEN temp > 90 DO ALERT 'log'
"""
NOON = 1_740_830_400_000_000  # 2025-03-01
SPAN = "2025-03-01 12:00,2025-03-01 13:00"
ROW = {"Key": 7, "Start": "2025-03-01T12:00Z", "End": "2025-03-01T13:00Z"}


def read(folder, content, plan=PLAN, zone=None):
    if content is not None:
        (folder / "f").write_bytes(content if isinstance(content, bytes) else content.encode())
    found = read_incidents(str(folder / "f"), [check(plan, built_in())], ["hot"], zone)
    return [(each.key, each.start, each.end) for each in found.all]


@pytest.mark.parametrize(
    "content",
    [
        f"key;start;end\n7;{SPAN.replace(',', ';')}",
        f"key\tstart\tend\n7\t{SPAN.replace(',', chr(9))}",
        f"\ufeffsep=,\r\nOutages,,\r\n\r\nKey, Start ,END\r\n7,{SPAN}\r\n,,\r\n",
        "key,start,end\n7,01/03/2025 12:00,01/03/2025 13:00\n7,14/03/2025 12:00,14/03/2025 13:00",
        "key,start,end\n7,3/1/2025 12:00 PM,3/1/2025 1:00 PM\n7,3/2/2025 1:00 PM,3/14/2025 1:00 PM",
        f'ticket,key,start,end,note\nT-1,="7",{SPAN},"slow,\nthen hot"',
        f",series,start,end\n0,7,{SPAN}",
        gzip.compress(f"key,start,end\n7,{SPAN}".encode(), mtime=0),
        json.dumps(ROW),
        json.dumps([ROW], indent=2),
    ],
)
def test_any_way_of_saving_gives_the_same_incident(tmp_path, content):
    assert read(tmp_path, content)[0] == ({"key": "7"}, NOON, NOON + HOUR)


def test_parquet_and_a_column_named_after_the_key_field(tmp_path):
    times = {"start": [datetime(2025, 3, 1, 12)], "end": [datetime(2025, 3, 1, 13)]}
    pq.write_table(pa.table({"ticket": [1], **times, "Device ID": ["a"]}), tmp_path / "f")
    assert read(tmp_path, None) == [({"device_id": "a"}, NOON, NOON + HOUR)]


def test_a_time_with_no_offset_is_in_the_zone_given_or_else_the_plans(tmp_path):
    content = "key,start,end\na,2025-03-01 12:00,2025-03-01T13:00Z"
    berlin = PLAN.replace("TIMESTAMP", "TIMESTAMP ZONE 'Europe/Berlin'")
    assert read(tmp_path, content, berlin) == [({"key": "a"}, NOON - HOUR, NOON + HOUR)]
    assert read(tmp_path, content, berlin, "Asia/Tokyo") == [({"key": "a"}, NOON - 9 * HOUR, NOON + HOUR)]
    with pytest.raises(UsageError, match="--incidents-zone takes a zone"):
        read(tmp_path, content, zone="Berlin")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("key,start,end\na,45717.5,45717.6", "f:2: .*45717.5.*save their times as"),
        ("key,start,end\na,45717,45718", "f:2: .*45717"),
        ("key,start,end\na,01/03/2025,02/03/2025", "f:2: .*day or the month first"),
        (f"key,start,end\na,{SPAN}\nTotal,,", "f:3: the incident has no start"),
        (f"key,start,stop\na,{SPAN}", "has no column end"),
        (f"key,start,end,rule\na,{SPAN},hto", "f:2: there is no rule 'hto'"),
        ('{"key": "a", "from": 1}', "has no column start"),
        (json.dumps(ROW) + "\n{", "f:2: "),
    ],
)
def test_a_doubtful_file_is_refused_with_the_cause(tmp_path, content, message):
    with pytest.raises(UsageError, match=message):
        read(tmp_path, content)


def test_an_incident_with_no_end_lasts_until_the_last_record(run, tmp_path, caplog):
    data = "device_id,ts,temp\na,2025-03-01,60\na,2025-03-02,95\na,2025-03-03,60"
    write(tmp_path, plan_rql=PLAN, in_csv=data, f_csv="key,start,end\na,2025-03-01 13:00,")
    outcome, _ = objects(run("backtest", "plan.rql", "--json", "--incidents=f.csv", "--incidents-zone=Europe/Berlin"))
    assert outcome == outcome | {"kind": "caught", "start": "2025-03-01T12:00:00Z", "end": "2025-03-03T00:00:00Z"}
    assert "they have no end: 1 incident" in caplog.text
