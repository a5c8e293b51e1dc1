"""What --streams writes beside a record's fields."""

from tests.support.command import objects, write
from tocsin.plugin import SECOND
from tocsin.testing import run_plan

DECLARE = "DECLARE device STRING KEY, ts TIMESTAMP, site STRING, v DOUBLE STREAM s FILE 'data.csv' TIME ts\n"
DATA = "device,ts,site,v\na,2025-03-01 12:00,x,60\nb,2025-03-01 12:01,x,95\na,2025-03-01 13:30,y,70\n"


def streams(run, folder, plan, data=DATA):
    write(folder, plan_rql=plan, data_csv=data)
    run("backtest", "plan.rql", "--out=out", "--streams")
    return {path.stem: objects(path.read_text()) for path in folder.glob("out/streams/*")}


def test_each_kind_of_stream_has_the_keys_and_times_that_its_firings_do(run, tmp_path):
    kinds = {
        "kept": "SELECT v STREAM kept FROM s WHERE v > 65",
        "hours": "SELECT MAX(v) AS most STREAM hours FROM s GROUP BY device EVERY 1h",
        "sites": "SELECT COUNT(*) AS n STREAM sites FROM s GROUP BY site EVERY 1h",
        "moved": "SELECT v STREAM moved FROM s PARTITION BY site, device",
        "latest": "INDEX latest ON s TTL 10m",
        "live": "SELECT COUNT(*) AS n STREAM live FROM latest GROUP BY device",
        "low": "SELECT v STREAM low FROM s WHERE v < 65",
        "both": "SELECT v STREAM both FROM kept UNION low",
    }
    rules = [f"RULE on_{name} ON {name} WHEN TRUE EACH DO ALERT 'log'" for name in ("s", *kinds)]
    found = streams(run, tmp_path, DECLARE + "\n".join([*kinds.values(), *rules]))
    assert sorted((r["_key"]["device"], r["_time"], r["most"]) for r in found["hours"]) == [
        *(("a", "2025-03-01T12:00:00Z", 60), ("a", "2025-03-01T13:00:00Z", 70), ("b", "2025-03-01T12:00:00Z", 95)),
    ]
    firings = objects((tmp_path / "out/firings.jsonl").read_text())
    for name, records in found.items():
        fired = [str((f["key"], f["time"])) for f in firings if f["stream"] == name]
        assert sorted(str((r["_key"], r["_time"])) for r in records) == sorted(fired) != []


def test_a_field_keeps_its_name_and_a_masked_key_its_pseudonym(run, tmp_path):
    plan = DECLARE.replace("KEY", "KEY MASK") + "SELECT v AS _time, site AS _key, 1 AS __key STREAM d FROM s"
    found = streams(run, tmp_path, plan)
    key = {"device": found["s"][0]["device"]}
    assert key["device"].startswith("masked-")
    assert found["d"][0] == {"_time": 60, "_key": "x", "__key": 1, "___key": key, "__time": "2025-03-01T12:00:00Z"}


def test_a_signal_has_only_its_values_unless_it_has_a_key(run, tmp_path):
    plan = "DECLARE k STRING KEY, v INTEGER STREAM s, 2 FILE 'data.csv' SELECT v STREAM d FROM s"
    assert streams(run, tmp_path, plan.replace(" KEY", ""), "k,v\na,1\na,2")["d"] == [{"v": 1}, {"v": 2}]
    second = {"v": 2, "_key": {"k": "a"}, "_time": "1970-01-01T00:00:02Z"}
    assert streams(run, tmp_path, plan, "k,v\na,1\na,2")["d"][1] == second


def test_run_plan_gives_keys_and_times_beside_the_records():
    result = run_plan(DECLARE + "SELECT v STREAM d FROM s", {"s": [{"device": "a", "ts": 1_740_830_400, "v": 1}]})
    assert (result.streams["d"], result.keys["d"]) == ([{"v": 1}], [{"device": "a"}])
    assert result.times["d"] == [1_740_830_400 * SECOND]
