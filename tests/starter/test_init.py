"""`tocsin init` writes a plan that reads its own sample."""

import gzip
import json
import tomllib
from datetime import UTC, datetime
from decimal import Decimal

import duckdb
import fastavro
import pytest

from tests.support.command import objects, tocsin
from tests.support.driver import built_in
from tocsin.files.inputs.opening import open_input, read_rows
from tocsin.files.inputs.parts.file_set import FileSet
from tocsin.language.check.plan import check
from tocsin.starter import texts
from tocsin.starter.file_samples import of_files

NOON = 1_740_830_400_000_000


def lines(*documents):
    return "\n".join(map(json.dumps, documents))


def first_record(path):
    """The types that are guessed for a file, and its first record as the plan then reads it."""
    sample = of_files(FileSet.of(str(path)), built_in(), path.parent)
    [source] = check(texts.plan_text(sample), built_in()).sources
    decoded = next(read_rows(open_input(str(path)), str(path), source)).decoded
    assert not decoded.refused
    roles = dict.fromkeys(source.key_places, " KEY") | {source.time_field: " TIME"}
    return {f.name: (f.type_name + roles.get(n, ""), decoded.columns[n][0]) for n, f in enumerate(source.fields)}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            lines({"fields": {"idle": 91, "uptime": 5}, "tags": {"host": "web"}, "timestamp": NOON // 10**6}),
            {
                "idle": ("DOUBLE", 91),
                "uptime": ("DOUBLE", 5),
                "host": ("STRING KEY", "web"),
                "timestamp": ("TIMESTAMP TIME", NOON),
            },
        ),
        (lines({"level": float("nan")}, {"level": 1.5}), {"level": ("DOUBLE", None)}),
        (
            lines({"id": 7, "readings": [{"at": "2025-03-01T12:00:00Z", "value": "1.5", "xyz": [1, 2]}]}),
            {
                "id": ("BIGINT", 7),
                "at": ("TIMESTAMP TIME", NOON),
                "value": ("DOUBLE", 1.5),
                "xyz": ("DOUBLE[2]", [1, 2]),
            },
        ),
        (
            lines({"from": "007", "it's": True, "a": {"v": 1}, "b": {"v": 2}, "x'\nRULE": 1, "none": None}),
            {"from": ("STRING", "007"), "it_s": ("BOOLEAN", True), "a_v": ("DOUBLE", 1), "b_v": ("DOUBLE", 2)},
        ),
        (
            "Plant report;;\n\nDevice ID;Time;Temp (°C)\n0042;01.03.2025 12:00;1,5\n0043;14.03.2025 12:00;2\n",
            {"Device_ID": ("STRING KEY", "0042"), "Time": ("TIMESTAMP TIME", NOON), "Temp_C": ("DOUBLE", 1.5)},
        ),
    ],
    ids=["telegraf", "nan", "gateway", "odd names", "spreadsheet"],
)
def test_guesses_from_text(tmp_path, text, expected):
    (tmp_path / "sample").write_text(text)
    assert first_record(tmp_path / "sample") == expected


TYPED = {"host": ("STRING KEY", "a"), "ts": ("TIMESTAMP TIME", NOON), "price": ("DECIMAL", Decimal("0.10"))}


def test_parquet_is_an_input(tmp_path):
    row = "'a' AS host, '2025-03-01 12:00:00.000000999'::TIMESTAMP_NS AS ts, {'price': 0.10::DECIMAL(9, 2)} AS item"
    duckdb.sql(f"COPY (SELECT {row}) TO '{tmp_path}/sample.parquet'")
    assert first_record(tmp_path / "sample.parquet") == TYPED


def test_an_avro_container_is_an_input(tmp_path):
    types = {
        "host": "string",
        "ts": {"type": "long", "logicalType": "timestamp-millis"},
        "price": {"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2},
    }
    schema = {"type": "record", "name": "R", "fields": [{"name": name, "type": type} for name, type in types.items()]}
    row = {"host": "a", "ts": datetime(2025, 3, 1, 12, tzinfo=UTC), "price": Decimal("0.10")}
    with (tmp_path / "sample.avro").open("wb") as file:
        fastavro.writer(file, schema, [row], codec="deflate")
    assert first_record(tmp_path / "sample.avro") == TYPED


def test_init_then_backtest_and_a_misspelt_field_is_in_the_summary(tmp_path):
    text = lines(*({"device": "a", "ts": NOON + n, "temp": n} for n in range(21)))
    (tmp_path / "plant.jsonl.gz").write_bytes(gzip.compress(text.encode()))
    tocsin(tmp_path, "init", "--input", "plant.jsonl.gz")
    assert tomllib.loads((tmp_path / "tocsin.toml").read_text()) == {"app": "plant-alerts"}
    assert "exists already" in tocsin(tmp_path, "init", "--input", "plant.jsonl.gz", code=2).stderr

    plan = tmp_path / "plan.rql"
    plan.write_text(plan.read_text().replace("DECLARE", "DECLARE tmp DOUBLE,"))
    done = tocsin(tmp_path, "backtest", "plan.rql", "--json")
    assert [firing["record"]["temp"] for firing in objects(done.stdout)] == [20]
    assert "warning: the field plant.tmp is missing from 21 of 21 records" in done.stderr
