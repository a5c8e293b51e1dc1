"""The columns of `alerts` that say who or what is dealing with an alert, from a real engine and correlator."""

import pytest

from tests.support.driver import Driver, built_in
from tocsin.delivery.correlation.correlator import Correlator
from tocsin.engine.outputs import Address, Fired
from tocsin.kafka.changelog.state import CHECKPOINT_KEY, StateLog
from tocsin.kafka.logs.acknowledgements import Acknowledgement
from tocsin.kafka.logs.silences import Silence
from tocsin.server.queries.commits import Commits
from tocsin.server.queries.handling import Handling
from tocsin.server.queries.hub import Hub
from tocsin.server.queries.listeners import Limits
from tocsin.server.queries.state import AppState, Changes

PLAN = """
DECLARE k STRING KEY, t TIMESTAMP, site STRING, v BIGINT STREAM s TOPIC 'in' TIME t
RULE gateway ON s WHEN v = -1 DO ALERT 'log'
RULE down ON s WHEN v > 0 DO ALERT 'log' SEVERITY CASE WHEN v > 1 THEN 'critical' ELSE 'warning' END
  GROUP BY site WAIT 5s UNLESS gateway ON site
"""


class App:
    def __init__(self, room):
        self.driver, self.correlator, self.now = Driver(PLAN), Correlator(), 0
        self.correlator.follow(self.driver.plan.rules)
        self.hub = Hub(built_in(), Limits())
        self.hub.install(AppState(self.driver.plan), {})
        self.handling = Handling(self.hub.state.relations)
        self._commits, self._log, self._room = Commits(0, self.hub.state.relations.from_state), StateLog(), room
        self.groups = {}

    def step(self, seconds=0, **values):
        """A key's first letter is its site."""
        known = len(self.driver.firings)
        self.driver.feed([(key, self.now, key[0], value) for key, value in values.items()])
        for firing in self.driver.firings[known:]:
            effects = [(Address(a, sink), payload) for id, a, sink, payload in self.driver.effects if id == firing.id]
            self.correlator.take(Fired(firing, effects), self.now)
        self.now += seconds
        self.groups |= {each.firing.key["site"]: each.firing.episode for each in self.correlator.poll(self.now)}
        changes = self.driver.checkpoint() | self.correlator.changes()
        for record in [*self._log.split(changes, self._room), (CHECKPOINT_KEY, None)]:
            self._commits.add(*record)
        rows = self._commits.take().get("alerts", {})
        return self.apply(self.handling.take_commit(rows, self._commits.take_members()))

    def apply(self, rows):
        self.hub.apply(Changes({"alerts": rows}), {})
        return self

    def by_key(self, column):
        return {row["k"]: row["x"] for row in self.hub.answer(f"SELECT k, {column} AS x FROM alerts")["rows"]}


def acknowledged(episode, severity="warning"):
    return {episode: Acknowledgement("ack", episode, "down", severity, 0, "ann")}


@pytest.mark.parametrize("room", [1_000_000, 300])
def test_a_row_follows_its_alert_from_waiting_through_inhibited_into_its_group(room):
    app = App(room).step(n1=1, s1=1, s0=-1)
    assert app.by_key("grouped_by") == {"n1": '{"site":"n"}', "s1": '{"site":"s"}', "s0": None}
    assert set(app.by_key("in_group").values()) == {None}
    app.step(60)
    assert app.by_key("handling") == {"n1": None, "s1": "inhibited by gateway", "s0": None}
    assert app.by_key("in_group") == {"n1": app.groups["n"], "s1": None, "s0": None}
    app.step(s0=0, n1=0).step(60)
    assert (app.by_key("inhibited_by"), app.by_key("in_group")) == ({"s1": None}, {"s1": app.groups["s"]})


def test_a_groups_acknowledgement_covers_each_member_until_that_one_rises():
    app = App(1_000_000).step(60, n1=1, n2=1, s1=1)
    app.apply(app.handling.take_acknowledgements(acknowledged(app.groups["n"])))
    app.step(60, n2=2, n3=1)
    assert app.by_key("acknowledged_by") == {"n1": "ann", "n2": None, "n3": "ann", "s1": None}
    app.apply(app.handling.take_acknowledgements({}))  # The topic was lost.
    assert set(app.by_key("handling").values()) == {None}


def test_a_silence_marks_the_alerts_that_it_covers_while_it_lasts():
    app = App(1_000_000).step(n1=1, s1=1)
    app.apply(app.handling.take_silences([Silence("quiet", "down", "site = 'n'", 0, None, 1, "", "bob")]))
    app.apply(app.handling.take_acknowledgements(acknowledged(app.by_key("id")["n1"]))).step(n2=1)
    assert app.by_key("silenced_by") == {"n1": "quiet", "n2": "quiet", "s1": None}
    assert app.by_key("handling") == {"n1": "acknowledged by ann, silenced", "n2": "silenced", "s1": None}
    assert set(app.apply(app.handling.take_silences([])).by_key("silenced_by").values()) == {None}
