"""Avro on Kafka, from `init` to `dead-letters`."""

import base64
import uuid
from datetime import UTC, date, datetime
from decimal import Decimal as D

import fastavro
import pytest

from tests.support.registry import Registry
from tests.support.waiting import wait_for


def record(name, **fields):
    members = [{"name": n, "type": type} for n, type in fields.items()]
    return {"type": "record", "name": name, "namespace": "shop", "fields": members}


def at(second):
    return datetime(2025, 3, 1, 12, 0, second, 123456, tzinfo=UTC)


@pytest.fixture
def registry(app):
    with Registry() as registry:
        app.settings["registry"] = {"url": registry.url}
        yield registry


def test_p3_referenced_types_versions_and_logical_types(app, hook, kafka, registry):
    app.plan(
        """
        DECLARE account STRING KEY, ts TIMESTAMP, amount DECIMAL, n BIGINT, id STRING, due TIMESTAMP,
            kind STRING, note STRING DEFAULT 'none'
        STREAM payments TOPIC '$APP.in' FORMAT AVRO TIME ts
        SELECT ts, SUM(amount : 1h) AS total, n, id, due, kind, note STREAM totals FROM payments
            INTO TOPIC '$APP.out' FORMAT AVRO KEY FORMAT AVRO
        SELECT total STREAM plain FROM totals INTO TOPIC '$APP.json'
        RULE exact ON totals WHEN total = 0.30 DO ALERT 'hook' MESSAGE '{account} {kind} {total}', DUMP -1 TO 1
        """,
        partitions=1,
    )
    time = ["null", {"type": "long", "logicalType": "timestamp-micros"}]
    money = ["null", {"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2}]
    kind = registry.refer_to({"type": "enum", "name": "Kind", "namespace": "shop", "symbols": ["CARD", "CASH"]})
    id, day = {"type": "string", "logicalType": "uuid"}, {"type": "int", "logicalType": "date"}

    def send(paid, values):
        refunded = record("Refunded", ts=time, amount=money, kind="shop.Kind", reason="string")
        references = [registry.refer_to(schema, kind) for schema in (paid, refunded)]
        payloads = registry.serialize(["shop.Paid", "shop.Refunded"], values, references, app.input)
        [key] = registry.serialize(record("Key", account="string"), [{"account": "a"}], topic=app.input, part="key")
        app.send((key, payload) for payload in payloads)
        app.run_to_end()

    first = {"ts": at(0), "amount": D("0.10"), "n": 1, "id": uuid.UUID(int=1), "due": date(2025, 4, 1), "kind": "CARD"}
    send(record("Paid", ts=time, amount=money, n="int", id=["null", id], due=["null", day], kind="shop.Kind"), [first])
    send(
        record("Paid", note="string", kind="shop.Kind", n="long", amount=money, due=["null", day], ts=time),
        [
            {"ts": at(1), "amount": D("0.20"), "n": 2**40, "due": None, "kind": "CASH", "note": "new"},
            {"ts": at(2), "amount": D("-0.05"), "kind": "CARD", "reason": "late"},
        ],
    )

    nothing = {"n": None, "id": None, "due": None, "kind": "CARD", "note": "none"}
    due = datetime(2025, 4, 1, tzinfo=UTC)
    expected = [
        nothing | {"ts": at(0), "total": "0.10", "n": 1, "id": str(uuid.UUID(int=1)), "due": due},
        nothing | {"ts": at(1), "total": "0.30", "n": 2**40, "kind": "CASH", "note": "new"},
        nothing | {"ts": at(2), "total": "0.25"},
    ]
    outputs = kafka.read(app.output)
    assert registry.deserialize([message.value() for message in outputs], app.output) == expected
    assert registry.deserialize([outputs[0].key()], app.output, "key") == [{"account": "a"}]
    assert kafka.read(f"{app.name}.json")[1].value() == b'{"total":0.30}'
    assert [(n["status"], n["message"]) for n in hook.accepted] == [
        ("firing", "a CASH 0.30"),
        ("resolved", "a CARD 0.25"),
    ]
    [dump] = (app.folder / "dumps").rglob("*.avro")
    with dump.open("rb") as file:
        assert [{name: row[name] for name in expected[0]} for row in fastavro.reader(file)] == expected[:2]


def test_p4_a_worker_waits_for_the_registry_and_stays_in_its_group(app, kafka, registry):
    app.plan(
        "DECLARE k STRING KEY, v BIGINT STREAM s TOPIC '$APP.in' FORMAT AVRO\n"
        "SELECT v STREAM copy FROM s INTO TOPIC '$APP.out' FORMAT AVRO",
        partitions=1,
    )
    # A worker that stood still for longer than this would be put out of the group.
    app.settings["kafka"] |= {"max.poll.interval.ms": 6000, "session.timeout.ms": 6000}
    old = registry.serialize(record("Old", v="int"), [{"v": 0}, {"v": 4}], topic=app.input)
    new = registry.serialize(
        record("New", s="string", v="long"), [{"s": "", "v": v} for v in (1, 2, 3)], topic=app.input
    )

    registry.status = 503
    worker = app.start()
    worker.await_log(f"{app.output} has to wait")
    registry.status = 200
    app.send([("a", old[0])])
    worker.ready()
    app.await_commit()
    members = kafka.members(app.name)

    registry.status, registry.refusals = 503, 0
    wrong = b"\xff" + new[0][1:]
    app.send(("a", value) for value in (*new, wrong, old[1]))
    wait_for(lambda: registry.refusals > 8, "the worker to keep asking, once a second")
    assert (kafka.lag(app.name, app.input), kafka.members(app.name)) == (5, members)
    registry.status = 200
    app.await_commit()
    assert kafka.members(app.name) == members
    worker.stop()

    assert f"{app.input} has to wait" in worker.log
    assert registry.deserialize([m.value() for m in kafka.read(app.output)], app.output) == [{"v": v} for v in range(5)]
    [letter] = app.command("dead-letters", "--json").objects
    assert (letter["offset"], letter["key"], base64.b64decode(letter["value_base64"])) == (4, "a", wrong)
    assert "magic byte" in letter["reason"]


def test_init_declares_an_avro_topic(app, kafka, registry):
    kafka.create(app.input, 2)
    money = {"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2}
    schema = record("Sale", till="string", at={"type": "long", "logicalType": "timestamp-micros"}, amount=money)
    sales = [{"till": f"t{n % 3}", "at": at(n), "amount": D(n)} for n in range(21)]
    app.send(zip((sale["till"] for sale in sales), registry.serialize(schema, sales), strict=True))

    app.command("init", "--topic", app.input)
    plan = " ".join((app.folder / "plan.rql").read_text().split())
    assert "DECLARE till STRING KEY, at TIMESTAMP, amount DECIMAL STREAM" in plan
    app.run_to_end()
    assert [(f["key"], f["record"]["amount"]) for f in app.firings()] == [({"till": "t2"}, 20)]
