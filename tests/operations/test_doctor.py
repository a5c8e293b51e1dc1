import socket

from tests.support.doctor import findings

PLAN = """
DECLARE k STRING KEY, v BIGINT STREAM s TOPIC '$APP.in'
RULE high ON s WHEN v > 0 DO ALERT 'hook', DUMP -1 TO 0
"""


def test_a_sound_set_up_passes_and_is_left_as_it_was(app, kafka, hook):
    app.plan(PLAN, partitions=2)
    app.send([("a", {"v": 1}), ("a", b"one")])
    found = findings(app, code=0)
    assert {"brokers", "inputs", "own topics", "group", "transactions", "dump store", "sink hook"} <= set(found["ok"])
    assert "LogAppendTime" in found["warning"][f"topic {app.input}"]
    assert found["warning"]["stream s"].startswith("1 of its 2 newest records would be refused")
    assert kafka.partitions(f"{app.name}.state") == 0
    assert hook.requests == [file for file in (app.folder / "dumps").rglob("*") if file.is_file()] == []


def test_a_field_that_no_value_fits_fails(app):
    app.plan(PLAN, partitions=1)
    app.send([("a", {"v": "one"}), ("a", {"v": "two"})])
    assert "the field s.v is unreadable in 2 of 2 records" in findings(app, code=1)["failed"]["stream s"]


def test_each_fault_is_named_in_one_go(app, kafka):
    kafka.create(app.input, 1, {"message.timestamp.type": "LogAppendTime"})
    kafka.create(f"{app.name}.state", 1)
    kafka.send(f"{app.name}.state", [("another program's", b"record")])
    app.plan(PLAN.replace("'$APP.in'", "'$APP.in' FORMAT AVRO"))
    (app.folder / "dumps").write_text("not a folder")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))  # Ours, but not listening.
        url = f"http://127.0.0.1:{closed.getsockname()[1]}"
        app.settings["registry"] = {"url": url}
        app.sink("hook", type="webhook", url=f"{url}/a-token")
        found = findings(app, code=1)
    assert set(found["failed"]) == {"stream s", "own topics", "dump store", "sink hook"}
    assert "Schema Registry at 127.0.0.1" in found["failed"]["stream s"]
    assert "cleanup.policy" in found["failed"]["own topics"]
    assert "a-token" not in found["failed"]["sink hook"]
    assert found["ok"][f"topic {app.input}"] == "the broker stamps its times"
