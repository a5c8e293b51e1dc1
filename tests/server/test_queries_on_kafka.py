"""Queries on a running app: from the command line, and through the server."""

from contextlib import ExitStack
from datetime import UTC, datetime

import pytest
from websockets.exceptions import InvalidStatus

from tests.support.queried import changed
from tests.support.serving import Server, received
from tests.support.waiting import wait_for
from tocsin.kafka.changelog.state import CHECKPOINT_KEY
from tocsin.plugin import DAY
from tocsin.schemas import avro

PLAN = """
DECLARE account STRING KEY, currency STRING, pnl BIGINT, note STRING STREAM trades TOPIC '$APP.in'
INDEX positions ON trades TTL NONE
RULE loss ON trades WHEN pnl < 0 DO ALERT 'log', DUMP -1 TO 1
"""
TABLES = """
DECLARE currency STRING KEY, rate BIGINT TABLE rates TOPIC '$APP.rates'
DECLARE account STRING KEY, desk STRING TABLE desks FILE 'desks.csv'
"""
TOTALS = "SELECT currency, SUM(pnl) AS pnl FROM positions GROUP BY currency"


def trade(app, account, currency, pnl):
    app.send([(account, {"currency": currency, "pnl": pnl})])


@pytest.mark.long
def test_four_updates_then_a_table_row_and_a_plan_edit(app, kafka):
    app.plan(PLAN + TABLES, partitions=2)
    (app.folder / "desks.csv").write_text("account,desk\ne,Paris\nu,Boston\n")
    kafka.create(rates := f"{app.name}.rates", config={"cleanup.policy": "compact"})
    kafka.send(rates, [("EUR", {"rate": 2})])
    server = Server(app)
    server.process.await_log("there is no app")
    assert (server.http.get("/healthz").status_code, server.http.get("/readyz").status_code) == (200, 503)
    worker = app.start().ready()
    app.await_commit()
    watch = app.spawn("watch", TOTALS, "--json")
    wait_for(lambda: watch.objects, "the snapshot")
    server.ready()

    with server.events(TOTALS) as each, server.websocket(TOTALS, mode="conflate", ack=True) as slow:
        assert changed([each.next(), received(slow)]) == [[], []]
        updates = [("EUR", 30), ("USD", 10), ("EUR", 40), ("USD", 0)]
        for n, (currency, pnl) in enumerate(updates):
            trade(app, currency[0].lower(), currency, pnl)
            assert changed([each.next()]) == [[(currency, pnl)]]
            if n == 0:
                assert changed([received(slow)]) == [[("EUR", 30)]]
        assert server.rows(TOTALS) == [("EUR", 40), ("USD", 0)]
        slow.send("next")
        assert sorted(changed([received(slow)])[0]) == [("EUR", 40), ("USD", 0)]
    wait_for(lambda: len(watch.objects) == 5, "four updates")
    assert changed(watch.objects[1:]) == [[update] for update in updates]

    joined = "SELECT desk, pnl * rate FROM positions LOOKUP rates ON currency LOOKUP desks ON account"
    wait_for(lambda: server.http.get("/api/query", params={"q": joined}).is_success, "the file's rows")
    with server.events(joined) as events:
        assert changed([events.next()]) == [[("Paris", 80), ("Boston", None)]]
        kafka.send(rates, [("EUR", {"rate": 3})])
        assert changed([events.next()]) == [[("Paris", 120)]]
        worker.stop()
        app.plan(PLAN + TABLES.splitlines()[1] + " INDEX by_currency ON trades BY currency")
        app.start()
        assert "there is no TABLE desks" in events.next()["message"]
        assert events.next() is None
    wait_for(lambda: len(watch.objects) > 5, "a new snapshot")
    assert (watch.objects[5]["type"], changed(watch.objects[5:6])) == ("snapshot", [[("EUR", 40), ("USD", 0)]])
    watch.stop()
    trade(app, "g", "GBP", 1)
    warmed = [("EUR", "e"), ("GBP", "g"), ("USD", "u")]
    wait_for(lambda: sorted(server.rows("SELECT currency, account FROM by_currency")) == warmed, "the new index")
    with server.events(TOTALS) as events:
        events.next()
        server.process.stop()
        assert events.next()["message"] == "the server is stopping"


@pytest.mark.long
def test_a_listener_sees_debeziums_deletes_leave_an_index_and_a_table(app, kafka):
    app.plan(PLAN + TABLES.splitlines()[1], partitions=2)
    kafka.create(rates := f"{app.name}.rates", config={"cleanup.policy": "compact"})
    kafka.send(rates, [("EUR", {"rate": 2})])
    trade(app, "e", "EUR", 30)
    trade(app, "u", "USD", 10)
    app.start().ready()
    server = Server(app).ready()
    joined = "SELECT account, pnl * rate FROM positions LOOKUP rates ON currency"
    wait_for(lambda: sorted(server.rows(joined)) == [("e", 60), ("u", None)], "both positions")
    delete = {"before": {}, "after": None, "op": "d"}
    with server.events(joined) as events:
        events.next()
        app.send([("u", delete)])
        kafka.send(rates, [("EUR", delete)])
        while events.rows != [("e", None)]:
            assert events.next()["type"] != "error"
    assert server.rows(TOTALS) == [("EUR", 30)]


def test_a_query_needs_no_server_and_sees_only_what_is_committed(app, kafka):
    app.plan(PLAN, partitions=3)
    app.send([(f"a{n}", {"currency": "EUR", "pnl": n - 1}) for n in range(10)])
    app.run_to_end()
    state = f"{app.name}.state"
    keys = {m.key(): m.partition() for m in kafka.read(state) if b"a9" in (m.value() or b"")}
    for key, partition in keys.items():
        kafka.begin(state, [(key, None), ('["checkpoint"]', None)], partition=partition).abort_transaction()
    trade(app, "late", "EUR", 100)
    began = datetime.now(UTC)
    answer = app.command("query", TOTALS, "--json")
    assert keys
    assert answer.objects == [{"currency": "EUR", "pnl": 35}]
    assert datetime.fromisoformat(answer.log.split("as of ")[1].split(";")[0]) > began
    assert "1 input record" in answer.log
    assert "did you mean pnl?" in app.command("query", "SELECT pln FROM positions", code=2).log


@pytest.mark.long
def test_o5_a_listener_that_never_reads_is_cut_off_and_told_while_300_get_everything(app):
    app.plan(PLAN, partitions=2)
    app.settings["server"] = {"queue_size": 100}
    app.start().ready()
    server = Server(app).ready()
    with ExitStack() as stack:
        readers = [stack.enter_context(server.events(TOTALS, mode=("sync", "conflate")[n % 2])) for n in range(300)]
        stalled = stack.enter_context(server.events("SELECT * FROM positions", buffer=4096))
        wait_for(lambda: server.metric("listeners") == 301, "the listeners")
        rounds = 0
        while not server.metric("cut_off_total"):
            rounds += 1
            assert rounds < 20
            app.send([(f"a{n}", {"currency": "EUR", "pnl": rounds, "note": "x" * 4000}) for n in range(100)])
            for reader in readers:
                while reader.rows != [("EUR", 100 * rounds)]:
                    assert reader.next()["type"] != "error"
        *_, last = iter(stalled.next, None)
        assert (last["type"], last["code"]) == ("error", "slow")
        assert (server.metric("listeners"), server.metric("cut_off_total")) == (300, 1)
    wait_for(lambda: server.metric("listeners") == 0, "the listeners to be let go")


@pytest.mark.long
def test_dumps_errors_other_sites_and_a_reset(app):
    app.plan(PLAN, partitions=1)
    app.send([("../../x", {"pnl": 1}), ("../../x", {"pnl": -1})])
    app.run_to_end()
    (app.folder / "dumps" / "other.avro").write_text("another app's")
    server = Server(app).ready()
    get = server.http.get
    [(path, status)] = server.rows("SELECT dump, status FROM firings WHERE account = '../../x'")
    assert (status, server.rows("SELECT dump FROM alerts")) == ("firing", [(path,)])
    assert [record["record"]["pnl"] for record in get(f"/api/dumps/{path}").json()["records"]] == [1, -1]
    assert get(f"/api/dumps/{path}?form=file").content == app.dumps()[path]
    assert get("/api/dumps/%2e%2e/other.avro?form=file").status_code == 404
    assert get("/api/status").json()["partitions"][0]["lag"] == {app.input: 0}
    assert "/api/watch" in get("/openapi.json").json()["paths"]

    wrong = server.http.post("/api/query", json={"q": "SELECT\n pln FROM positions"})
    assert (wrong.status_code, wrong.json()["mistakes"][0]["line"]) == (400, 2)
    assert get("/api/watch", params={"q": TOTALS, "mode": "fast"}).status_code == 400
    assert get("/api/query").status_code == 422
    with server.websocket("SELECT") as socket:
        assert received(socket)["code"] == "query"
    with pytest.raises(InvalidStatus, match="403"):
        server.websocket(TOTALS, {"Origin": "http://localhost:1"})

    server.http.post("/api/rules/install", json={"text": "RULE r ON trades WHEN pnl > 0 DO ALERT 'log'"})
    assert len(get("/api/rules").json()) == 1
    with server.events(TOTALS) as events:
        events.next()
        app.command("reset", "all", "--yes")
        assert events.next()["code"] == "unavailable"
    app.run_to_end("--from", "end", "--warm-up", "0")
    assert (server.ready().rows(TOTALS), get("/api/rules").json()) == ([], [])


@pytest.mark.long
def test_a_table_from_a_file_outlives_the_journals_retention(app, kafka):
    app.plan(PLAN + TABLES.splitlines()[2], partitions=1)
    (app.folder / "desks.csv").write_text("account,desk\n" + "".join(f"a{n},desk {n}\n" for n in range(3000)))
    trade(app, "a7", "EUR", 1)
    app.run_to_end()
    # Eight days on, retention has deleted the start of the table's only copy.
    state, journal = f"{app.name}.state", f"{app.name}.journal"
    checkpoint = avro.decode("checkpoint", [m for m in kafka.read(state) if m.key() == CHECKPOINT_KEY][-1].value())
    checkpoint["tables_copied"] -= 8 * DAY
    kafka.send(state, [(CHECKPOINT_KEY, avro.encode("checkpoint", **checkpoint))])
    kafka.expire(journal, {0: 2})
    joined = "SELECT desk FROM positions LOOKUP desks ON account"
    server = Server(app).ready()
    assert "the journal has no copy" in server.http.get("/api/query", params={"q": joined}).text

    app.run_to_end()
    (app.folder / "desks.csv").unlink()
    wait_for(lambda: server.http.get("/api/query", params={"q": joined}).is_success, "the new copy")
    assert server.rows(joined) == [("desk 7",)]
    rule = "RULE any ON trades WHEN pnl > 0 DO ALERT 'log'"
    assert server.http.post("/api/rules/dry-run", json={"text": rule}).json()["firings"] == 1
