"""Every command reads an archive of many parts as it would read one sorted file."""

import gzip
import json
import os
import uuid
from datetime import datetime

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.support.command import objects, write
from tests.support.driver import built_in
from tests.support.servers import SeaweedFS
from tocsin.common.errors import UsageError
from tocsin.files.dumps.object_store import ObjectStore
from tocsin.files.inputs.parts import trees
from tocsin.files.inputs.parts.file_set import FileSet
from tocsin.files.inputs.parts.reading import PartReader
from tocsin.language.check.plan import check

DECLARE = "DECLARE device STRING KEY, ts TIMESTAMP, temp DOUBLE STREAM r TOPIC 'r' TIME ts\n"
PLAN = f"""{DECLARE}RULE hot ON r WHEN temp > 90 FOR 1m DO ALERT 'log'
INDEX seen ON r TTL 5m
RULE silent ON seen WHEN expired DO ALERT 'log'
"""
# Both devices report every minute, and the second is hot in minutes 1 to 3.
ROWS = [
    {"device": device, "ts": datetime(2026, 3, 2, 12, m), "temp": 95.0 if device != "a" and 1 <= m <= 3 else 20.0}
    for m in range(12)
    for device in ("a", "b/é 1")
]
FIRINGS = [("hot", "firing", "b/é 1", "12:02"), ("hot", "resolved", "b/é 1", "12:04")]


def put(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())


def lines(rows, end="\n"):
    return "".join(json.dumps(row, default=str) + end for row in rows)


def by_duckdb(folder, kind="parquet"):
    connection = duckdb.connect()
    connection.register("rows", pa.Table.from_pylist(ROWS))
    connection.sql(f"COPY rows TO '{folder}' (FORMAT {kind}, PARTITION_BY device)")


def by_pandas(folder):
    pq.write_to_dataset(pa.Table.from_pylist(ROWS), folder, ["device"])
    put(folder / "_SUCCESS", "")


def by_connect(folder):
    for n in range(4):
        content = gzip.compress(lines(ROWS[n // 2 :: 2][n % 2 * 6 :][:6]).encode())
        put(folder / f"topics/x/partition={n // 2}/x+{n // 2}+{n % 2 * 6:010}.json.gz", content)


def by_firehose(folder):
    for n in range(3):
        put(folder / f"2026/03/02/12/stream-1-2026-03-02-12-00-0{n}-90a1", lines(ROWS[n::3], end=""))


def of_mixed_kinds(folder):
    put(folder / "a.csv", "temp,ts,device\n" + "".join("{temp},{ts},{device}\n".format(**row) for row in ROWS[::3]))
    put(folder / "b.jsonl", lines(ROWS[1::3]))
    pq.write_table(pa.Table.from_pylist([row | {"temp": int(row["temp"]), "x": 1} for row in ROWS[2::3]]), folder / "c")


def told(output):
    return [(f["rule"], f["status"], f["key"]["device"], f["time"][11:16]) for f in objects(output)]


def read(place, fields):
    [source] = check(f"DECLARE {fields} STREAM r TOPIC 'r'", built_in()).sources
    return [row for _, rows in PartReader(place, source) for row in zip(*rows.decoded.columns, strict=True)]


@pytest.mark.parametrize(
    "lay_out", [by_duckdb, lambda folder: by_duckdb(folder, "csv"), by_pandas, by_connect, by_firehose, of_mixed_kinds]
)
def test_parts_that_overlap_fire_as_one_sorted_file(run, tmp_path, caplog, lay_out):
    write(tmp_path, plan_rql=PLAN)
    lay_out(tmp_path / "data")
    assert told(run("backtest", "plan.rql", "--input=r=data", "--json")) == FIRINGS
    assert not [record.message for record in caplog.records if record.levelname == "WARNING"]


def test_every_command_takes_a_folder(run, tmp_path, caplog):
    by_pandas(tmp_path / "data")
    suite = 'plan = "plan.rql"\n[[test]]\nname = "t"\ninput.r.file = ["data/device=a", "data/device=b*"]\n'
    write(tmp_path, plan_rql=PLAN, suite_toml=suite + 'expect = [{ rule = "hot" }, { rule = "hot" }]')
    assert run("test", "suite.toml").startswith("ok")
    inputs = ["--input=r=data/device=b*", "--input=r=data/device=a"]
    assert told(run("backtest", "plan.rql", *inputs, "--json", "--report=page.html")) == FIRINGS
    assert "Fired" in run("explain", "plan.rql", *inputs, "--rule=hot", "--key=b/é 1", "--at=2026-03-02 12:02")
    put(tmp_path / "own/plan.rql", PLAN.replace("TOPIC 'r'", "FILE '../data/*/*.parquet'"))
    caplog.clear()
    run("run", "own/plan.rql")
    assert "hot" in caplog.text and "silent" not in caplog.text
    run("init", "--input=data", "--out=new")
    [source] = check((tmp_path / "new/plan.rql").read_text(), built_in()).sources
    assert (list(source.keys), source.file) == (["device"], "../data")
    run("backtest", "new/plan.rql")


def test_a_table_may_be_a_folder_whose_later_parts_win(run, tmp_path):
    plan = """DECLARE device STRING KEY, most DOUBLE TABLE limits FILE 'limits'
    SELECT temp, most STREAM t FROM r LOOKUP limits ON device
    RULE over ON t WHEN temp > most DO ALERT 'log'"""
    write(tmp_path, plan_rql=DECLARE + plan, in_jsonl=lines(ROWS))
    put(tmp_path / "limits/device=a/part-9.csv", "most\n99\n")
    put(tmp_path / "limits/device=a/part-10.csv", "most\n10\n")
    assert told(run("backtest", "plan.rql", "--input=r=in.jsonl", "--json")) == [("over", "firing", "a", "12:00")]


@pytest.mark.parametrize(
    ("folder", "fields", "values"),
    [
        ("site=a%2Fb%3D%20c+d", "site STRING", ["a/b= c+d", "own"]),
        ("SITE=007", "site STRING DEFAULT 'none'", ["007", "own"]),
        ("site=__HIVE_DEFAULT_PARTITION__", "site STRING", [None, "own"]),
        ("site=__HIVE_DEFAULT_PARTITION__", "site STRING DEFAULT 'none'", ["none", "own"]),
        ("site=outer/site=inner", "place STRING PATH 'site'", ["inner", "own"]),
        ("month=03", "month INTEGER", [3, 3]),
        ("ok=true", "ok BOOLEAN", [True, True]),
        ("t=2026-03-02 12%3A00%3A00", "t TIMESTAMP", [1772452800_000000] * 2),
        ("partition=3", "p INTEGER METADATA 'partition'", [3, 3]),
    ],
)
def test_a_folder_gives_its_value_to_the_records_that_lack_one(tmp_path, folder, fields, values):
    put(tmp_path / folder / "a.jsonl", '{"v": 1}\n{"v": 2, "site": "own"}\n')
    assert read(str(tmp_path), f"v INTEGER, {fields}") == list(zip([1, 2], values, strict=True))


def test_faults_name_the_part_and_the_line(run, tmp_path, caplog):
    write(tmp_path, plan_rql=DECLARE.replace("STRING", "INTEGER") + "RULE hot ON r WHEN temp > 90 DO ALERT 'log'")
    put(tmp_path / "d/device=1/a.jsonl", '{"ts": "2026-03-02 12:00", "temp": 1}\n{"temp": 1}\n')
    put(tmp_path / "d/device=2/a.jsonl", '{"ts": "2026-03-02 12:00", "heat": 99}\n')
    put(tmp_path / "d/device=x/a.jsonl", '\n\n{"ts": "2026-03-02 12:00", "temp": 1}\n')
    run("backtest", "plan.rql", "--input=r=d", "--out=out")
    letters = objects((tmp_path / "out/dead-letters.jsonl").read_text())
    assert [(each["file"], each["line"]) for each in letters] == [("d/device=1/a.jsonl", 2), ("d/device=x/a.jsonl", 3)]
    assert letters[1]["reason"].startswith("the folder's device: ")
    assert "no record has the field temp in 1 of the parts, such as d/device=2/a.jsonl" in caplog.messages
    pq.write_table(pa.Table.from_pylist(ROWS), tmp_path / "whole")
    put(tmp_path / "d/device=3/a.parquet", (tmp_path / "whole").read_bytes()[:-20])
    with pytest.raises(UsageError, match=r"d/device=3/a\.parquet can.t be read as Parquet"):
        run("backtest", "plan.rql", "--input=r=d")


def test_a_masked_value_in_a_folders_name_is_not_shown(run, tmp_path, caplog):
    write(tmp_path, plan_rql=PLAN.replace("KEY", "KEY MASK"))
    put(tmp_path / "d/device=4111/a.jsonl", '{"ts": "2026-03-02 12:00", "temp": 1}\n{"temp": 1}\n')
    run("backtest", "plan.rql", "--input=r=d", "--out=out")
    assert "d/device=.../a.jsonl:2" in caplog.text
    (tmp_path / "d/device=4111/b.jsonl").symlink_to("nowhere")
    with pytest.raises(UsageError, match=r"can't read d/device=\.\.\./b\.jsonl"):
        run("backtest", "plan.rql", "--input=r=d")
    assert "4111" not in caplog.text + (tmp_path / "out/dead-letters.jsonl").read_text()


@pytest.mark.parametrize("command", ["backtest", "run"])
@pytest.mark.parametrize(
    ("names", "message"),
    [("a.json a.json.gz", "has both"), ("_delta_log/0.json a", "is a Delta table"), ("_spark_metadata/1 a", "missing")],
)
def test_a_masked_value_is_not_shown_by_a_listing_that_fails(run, tmp_path, command, names, message):
    write(tmp_path, plan_rql=PLAN.replace("KEY", "KEY MASK"))
    for name in names.split():
        put(tmp_path / "d/device=4111 1111" / name, "v1\n")
    with pytest.raises(UsageError, match=rf"d/device=\.\.\./.*{message}") as raised:
        run(command, "plan.rql", "--input=r=d")
    assert "1111" not in str(raised.value)


def test_one_part_is_open_at_a_time(tmp_path):
    for n in range(200):
        put(tmp_path / f"part-{n}.jsonl", f'{{"v": {n}}}')
    [source] = check("DECLARE v INTEGER STREAM r TOPIC 'r'", built_in()).sources
    before = len(os.listdir("/dev/fd"))  # noqa: PTH208
    counts = [len(os.listdir("/dev/fd")) for _ in PartReader(str(tmp_path), source)]  # noqa: PTH208
    assert len(counts) == 200 and max(counts) <= before + 2


def test_feed_writes_parts_in_time_order_with_their_folders_values(run, tmp_path, kafka):
    topic = f"parts-{uuid.uuid4().hex}"
    write(tmp_path, plan_rql=PLAN.replace("'r'", f"'{topic}'").replace("DOUBLE", "DOUBLE, site STRING"))
    for n in range(2):
        put(tmp_path / f"d/site=s{n}/a.jsonl", lines(ROWS[n::2]))
    run("feed", "plan.rql", "--input=r=d", "--partitions=1", f"--brokers={kafka.address}")
    fed = [json.loads(message.value()) for message in kafka.read(topic)]
    assert [(row["site"], row["temp"]) for row in fed] == [(f"s{n % 2}", row["temp"]) for n, row in enumerate(ROWS)]


@pytest.mark.slow
def test_an_object_store(run, tmp_path, monkeypatch, caplog):
    with SeaweedFS(tmp_path / "weed") as server:
        server.start()
        url = f"s3://{server.BUCKET}"
        store = ObjectStore(url, server.options, retries=5)
        by_pandas(tmp_path / "data")
        for file in (file for file in (tmp_path / "data").rglob("*") if file.is_file()):
            store.put(str(file.relative_to(tmp_path)), file.read_bytes())
        store.put("data2/a[1].jsonl", lines(ROWS).encode())
        store.put("lake/_delta_log/0.json", b"{}")
        store.put("lake/k=a/part-0.jsonl", lines(ROWS).encode())
        settings = "[dumps.options]\n" + "".join(f'{name} = "{value}"\n' for name, value in server.options.items())
        write(tmp_path, plan_rql=PLAN, s3_toml=settings, wrong_toml=settings.replace(server.SECRET, "a-wrong-secret"))

        def backtest(place, config="s3.toml"):
            return told(run("backtest", "plan.rql", f"--input=r={place}", "--json", f"--config={config}"))

        for path in ("data", "data/", "data/*/*.parquet", "dat?/**", "data2/a[1].jsonl"):
            assert backtest(f"{url}/{path}") == FIRINGS
        for place, config, message in [
            (f"{url}/nothing", "s3.toml", "there is no file"),
            (f"{url}/lake/k=a", "s3.toml", "lake/ is a Delta table"),
            (f"{url}/data", "wrong.toml", "can't read s3://evidence/data"),
        ]:
            with pytest.raises(UsageError, match=message) as raised:
                backtest(place, config)
            assert "secret" not in str(raised.value) + caplog.text

        # Large objects are read in ranges, and one that is replaced meanwhile is not mixed with its successor.
        monkeypatch.setattr(trees, "BYTES_A_REQUEST", 256)
        assert backtest(f"s3a://{server.BUCKET}/data") == backtest(f"{url}/data2") == FIRINGS
        files = FileSet((f"{url}/data2",), lambda _: store)
        assert len(read(files, "temp DOUBLE")) == len(ROWS)
        store.put("data2/a[1].jsonl", lines(ROWS[::-1]).encode())
        with pytest.raises(UsageError, match=r"can't read s3://evidence/data2/a\[1\]\.jsonl"):
            read(files, "temp DOUBLE")
