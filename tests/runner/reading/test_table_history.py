"""A LOOKUP sees its row as it was when the record reached Kafka: under a backlog, after a restart, and in backtests."""

import time

import pytest

from tests.support.waiting import wait_for

PLAN = """
DECLARE k STRING KEY, ts TIMESTAMP, n BIGINT, site STRING STREAM s TOPIC '$APP.in' TIME ts
DECLARE k STRING KEY, most BIGINT TABLE limits TOPIC '$APP.limits'
SELECT n, most STREAM near FROM s LOOKUP limits ON k
SELECT n, k STREAM moved FROM s PARTITION BY site
SELECT n, most STREAM far FROM moved LOOKUP limits ON k
RULE near ON near WHEN TRUE EACH DO ALERT 'log'
RULE far ON far WHEN TRUE EACH DO ALERT 'log'
"""
THEN = 1_400_000_000
"""The records' own times are years before their arrivals, so only the arrivals can tell which row is meant."""


class Story:
    def __init__(self, app):
        self.app, self.topic, self.expected = app, f"{app.name}.limits", {}
        self._stamp = round(time.time() - 600) * 1000
        app.plan(PLAN, partitions=2)
        app.kafka.create(self.topic, 2)

    def _now(self):
        self._stamp += 10
        return self._stamp

    def limit(self, key, most):
        self.app.kafka.send(self.topic, [(key, None if most is None else {"most": most})], timestamp=self._now())

    def record(self, key, sees):
        n = len(self.expected)
        self.expected[n] = sees
        value = {"ts": THEN + n, "n": n, "site": f"site{n % 3}"}
        self.app.send([(key, value)], partition=int(key == "b"), timestamp=self._now())

    def require(self, firings):
        for rule in ("near", "far"):
            assert {f["record"]["n"]: f["record"]["most"] for f in firings if f["rule"] == rule} == self.expected, rule


@pytest.mark.long
def test_a_backlog_is_judged_by_the_rows_of_its_time(app, kafka):
    story = Story(app)
    story.record("a", sees=10)  # The table is loaded after this record, as `feed` may do.
    story.limit("a", 10)
    story.limit("b", 20)
    story.record("b", sees=20)
    story.limit("a", 11)
    story.record("a", sees=11)
    story.record("b", sees=20)
    story.limit("b", None)
    story.limit("a", 12)
    story.record("b", sees=None)
    app.run_to_end()

    story.record("a", sees=12)
    story.record("b", sees=None)
    story.limit("b", 21)
    story.limit("a", 13)
    story.record("b", sees=21)
    story.record("a", sees=13)
    story.limit("a", 14)
    app.run_to_end()

    story.require(app.firings())
    story.require(app.command("backtest", "plan.rql", "--json").objects)
    kafka.expire(story.topic)  # Only the journal has the rows now.
    story.require(app.command("backtest", "plan.rql", "--json", f"--app={app.name}").objects)
    app.command("verify")


def test_a_timer_sees_a_change_that_no_record_has_followed(app, kafka, hook):
    app.plan(
        """
        DECLARE k STRING KEY STREAM s TOPIC '$APP.in'
        DECLARE k STRING KEY, owner STRING TABLE owners TOPIC '$APP.owners'
        INDEX seen ON s TTL 3s
        SELECT expired, owner STREAM owned FROM seen LOOKUP owners ON k
        RULE silent ON owned WHEN expired DO ALERT 'hook'
        """,
        partitions=1,
    )
    kafka.create(owners := f"{app.name}.owners")
    kafka.send(owners, [("a", {"owner": "ann"})])
    app.send([("a", {})])
    kafka.send(owners, [("a", {"owner": "bob"})], timestamp=round(time.time() * 1000) + 1)
    app.start()
    assert wait_for(lambda: hook.accepted, "the alert")[0]["record"]["owner"] == "bob"


def test_rows_past_a_tables_cap_are_dead_letters_and_the_others_still_change(app, kafka, hook):
    app.add_plugin("small_tables", "from tocsin.language import limits\nlimits.TABLE_ROWS = 2")
    app.plan(
        """
        DECLARE k STRING KEY, n BIGINT STREAM s TOPIC '$APP.in'
        DECLARE k STRING KEY, most BIGINT TABLE limits TOPIC '$APP.limits'
        SELECT most STREAM judged FROM s LOOKUP limits ON k INTO TOPIC '$APP.out'
        """,
        partitions=1,
    )
    kafka.create(f"{app.name}.limits", 1, {"cleanup.policy": "compact"})
    rows = [("a", {"most": 1}), ("b", {"most": 2}), ("c", {"most": 3}), ("a", {"most": 4})]
    kafka.send(f"{app.name}.limits", rows, timestamp=THEN * 1000)
    app.send((key, {"n": 0}) for key in "abc")
    app.run_to_end()
    assert [record["most"] for _, record in app.outputs()] == [4, 2, None]
    assert [(x["offset"], "over 2 rows" in x["reason"]) for x in app.stored("dead-letters")] == [(2, True)]
