"""All stages of the delivery policy together, on a clock of the test's: the correlator, routes and the schedulers."""

import random
from collections import defaultdict
from dataclasses import replace

import pytest

from tests.delivery.test_routes import Worker
from tests.support.correlation import SEVERITY, Correlated, plan_of
from tests.support.driver import built_in
from tocsin.control.open_alerts import alerts_of
from tocsin.delivery.policy.policy import MUTED
from tocsin.delivery.policy.revisions import revise
from tocsin.engine.outputs import Address
from tocsin.kafka.logs.acknowledgements import Acknowledgement
from tocsin.plugin import Sink

EVERYTHING = f"{SEVERITY} GROUP BY site UNLESS gateway_down ON gateway REPEAT 5m ESCALATE TO 'manager' AFTER 10m"


class Inbox(Sink):
    def __init__(self, team, name):
        self._team, self._name = team, name

    def send(self, notice):
        if notice.firing.rule != "rate_limit":
            self._team.notices.append((self._name, notice))


class Team(Worker):
    """The rule alerts the route 'oncall', which gives warnings to 'chat' and the rest to 'pager'."""

    def __init__(self, options=EVERYTHING, **limits):
        self.notices, self.acknowledged, self.successor = [], {}, None
        self.app = Correlated(plan_of(options).replace("'pager'", "'oncall'"))
        super().__init__("", None, **limits)

    def restart(self, route=None):
        self.chat, self.pager = Inbox(self, "chat"), Inbox(self, "pager")
        self.others = {name: Inbox(self, name) for name in ("manager", "network")}
        self.app.restart()
        return super().restart({"default": "chat", "routes": [{"min_severity": "error", "to": "pager"}]})

    def host(self, *values, **more):
        self.app.host(*values, **more)
        return self

    def gateway(self, up):
        """The inhibitor's own alert is left out."""
        self.app.gateway(up)
        return self

    def silence(self, *hosts):
        self.muted = self.app.silenced = frozenset(hosts)
        return self

    def acknowledge(self):
        for episode, alert in alerts_of([self.app.store], built_in()).items():
            self.acknowledged[episode] = Acknowledgement("ack", episode, "busy", alert.severity, 0, "ann")
        return self

    def run(self, seconds, step=10):
        for _ in range(seconds // step):
            self.app.now += step
            self.now += step - 4
            told = len(self.app.sent)
            for _, sink, firing, payload in self.app.poll().sent[told:]:
                self._enter(firing, [(Address("ALERT", sink), payload)])
            self.wait(4)
        return self

    def heard(self):
        """Returns what each sink has got since the last call."""
        notices, self.notices = self.notices, []
        return sorted((sink, "reminder" if n.reminder else n.heading.lower(), n.severity) for sink, n in notices)

    def catch_up(self):
        return self.muted, tuple(self.acknowledged.values()), self.successor is None

    def stop_reason(self, address, firing, place):
        return MUTED if (firing.key | firing.record)["host"] in self.muted else None

    def is_acknowledged(self, firing, payload):
        return firing.episode in self.acknowledged and self.acknowledged[firing.episode].holds_for(firing, payload)

    def revise(self, address, firing, place):
        return revise(self.successor, firing, 2) if self.successor and firing.rule_version == 1 else None


@pytest.mark.parametrize("crashes", [False, True])
def test_an_outage_from_its_first_warning_to_its_end(crashes):
    team = Team(pager=5, manager=5)

    def after(seconds):
        return (team.restart() if crashes else team).run(seconds).heard()

    team.host("a", 6).host("b", 6)
    assert after(60) == [("chat", "firing", "warning")]
    assert after(300) == [("chat", "reminder", "warning")]
    team.acknowledge().host("c", 6)
    assert after(900) == [("chat", "updated", "warning")]
    team.host("d", 9)
    assert after(60) == [("chat", "updated", "critical"), ("pager", "firing", "critical")]
    reminders = [("chat", "reminder", "critical"), ("pager", "reminder", "critical")]
    assert after(400) == reminders
    assert after(220) == sorted([*reminders, ("manager", "firing", "critical")])
    team.host("d", 1)
    assert after(60) == [(sink, "updated", "critical") for sink in ("chat", "manager", "pager")]
    team.acknowledge()
    assert after(900) == []
    team.host("a", 1).host("b", 1).host("c", 1)
    assert after(20) == [(sink, "resolved", "critical") for sink in ("chat", "manager", "pager")]
    assert (team.saved, team.app.store) == ([], {})


def test_a_member_that_gets_worse_under_a_silence_raises_its_group_only_afterwards():
    team = Team(f"{SEVERITY} GROUP BY site").host("a", 6).run(60).silence("a").host("a", 9).run(300)
    assert team.host("b", 6).run(300).heard() == [("chat", "firing", "warning"), ("chat", "updated", "warning")]
    assert team.silence().run(20).heard() == [("chat", "updated", "critical"), ("pager", "firing", "critical")]


def test_a_group_that_also_goes_to_a_sink_as_critical_reminds_again_after_a_rise():
    team = Team(f"{SEVERITY} GROUP BY site REPEAT 5m, ALERT 'network' GROUP BY site").host("a", 6).run(60)
    team.acknowledge().run(400).host("a", 9).run(20).heard()
    assert team.run(310).heard() == [("chat", "reminder", "critical"), ("pager", "reminder", "critical")]


def test_a_group_that_is_held_follows_its_stored_rule_to_another_sink():
    app = Correlated(plan_of("GROUP BY site").replace("'pager'", "'chat'"))
    team = Team("GROUP BY site", chat=1)
    team.app, take = app, app.correlator.take
    app.correlator.take = lambda fired, now: take(replace(fired, firing=replace(fired.firing, rule_version=1)), now)
    team.host("a", 6).host("b", 6, site="south").host("c", 6, site="south").run(40)
    assert team.heard() == [("chat", "firing", "critical")]
    team.successor = Correlated(plan_of("GROUP BY site")).driver.plan.rules[-1].steps[0]
    team.run(10).host("a", 1).host("b", 1).host("c", 1).run(10)
    assert [(sink, n.message) for sink, n in team.notices] == [
        ("pager", "busy in site=south: 2 alerts (b, c). " + app.sent[1][3]["group"]["members"][0]["message"]),
        ("chat", "busy in site=north: the only alert has ended"),
        ("pager", "busy in site=south: all 2 alerts have ended"),
    ]


def test_a_silence_of_one_member_does_not_put_off_its_groups_escalation():
    team = Team("GROUP BY site ESCALATE TO 'manager' AFTER 10m").host("a", 6).host("b", 6).run(500)
    team.silence("a").wait(1)
    assert ("manager", "firing", "critical") in team.run(150).heard()


def test_a_group_that_is_silenced_when_it_would_escalate_waits_anew():
    team = Team("GROUP BY site ESCALATE TO 'manager' AFTER 10m").host("a", 6).run(500).silence("a").run(300)
    assert team.silence().run(590).heard() == [("pager", "firing", "critical")]
    assert team.run(30).heard() == [("manager", "firing", "critical")]


def test_an_escalation_through_a_route_keeps_its_time_when_a_rise_adds_a_sink():
    team = Team()
    team.app = Correlated(
        plan_of(f"{SEVERITY} GROUP BY site ESCALATE TO 'oncall' AFTER 10m").replace("'pager'", "'network'")
    )
    team.host("a", 6).run(600).host("a", 9).run(20).heard()
    assert team.run(30).heard() == [("pager", "firing", "critical")]
    assert team.host("a", 1).run(10).heard() == [(sink, "resolved", "critical") for sink in ("network", "pager")]


def test_a_group_goes_on_when_its_rule_is_renamed():
    plan = plan_of(f"{SEVERITY} GROUP BY site")
    app = Correlated(plan).host("a", 6).until(40).restart(plan.replace("RULE busy", "RULE hot RENAMED FROM busy"))
    app.host("b", 6).until(100).host("b", 9).until(110).restart().host("a", 1).host("b", 1).poll()
    app.host("a", 6).until(140)
    assert [(f.rule, f.status, p["group"]["count"]) for *_, f, p in app.sent] == [
        *(("busy", "firing", 1), ("busy", "updated", 2), ("busy", "updated", 2), ("busy", "resolved", 0)),
        ("hot", "firing", 1),
    ]


def test_a_group_whose_ends_were_lost_can_be_resolved_by_hand():
    app = Correlated(plan_of("GROUP BY site")).host("a", 6).until(40)
    assert [group.lost for group in alerts_of([app.store], built_in()).values()] == [[]]
    app.correlator.lose_track(app.now)
    [group] = alerts_of([app.poll().restart().store], built_in()).values()
    app.correlator.end_lost({each.firing.episode: "resolved by ann" for each in group.lost}.get, app.now)
    assert app.poll().told() == [(30, "firing", 1), (40, "resolved", 0)]
    assert (app.sent[-1][2].reason, app.store) == ("resolved by ann", {})


@pytest.mark.parametrize("seed", [0, 1, *(pytest.param(seed, marks=pytest.mark.long) for seed in range(2, 20))])
def test_whatever_happens_each_open_alert_is_paged_at_its_severity_and_each_page_ends(seed):
    rng, team, worst = random.Random(seed), Team(chat=2, pager=1, manager=1), {}
    for _ in range(60):
        host, dice = rng.choice("abcdef"), rng.random()
        if dice < 0.6:
            load = rng.choice([1, 6, 9])
            team.host(host, load, site=["north", "south"][host in "def"])
            worst[host] = load if load == 1 else max(load, worst.get(host, 0))
        elif dice < 0.7:
            team.silence(*rng.sample("abcdef", rng.randrange(6)))
        elif dice < 0.8:
            team.gateway(rng.random() < 0.6)
        else:
            rng.choice([team.restart, team.acknowledge])()
        team.run(rng.choice([0, 10, 10, 40, 200]))

    def open_at_the_sinks():
        statuses = defaultdict(list)
        for sink, notice in team.notices:
            statuses[sink, notice.firing.key["site"], notice.firing.episode].append(notice.firing.status)
        assert all(each[0] == "firing" and "resolved" not in each[:-1] for each in statuses.values())
        return {(sink, site) for (sink, site, _), each in statuses.items() if each[-1] == "firing"}

    team.silence().gateway(True).run(600)
    paged = open_at_the_sinks()
    for host, load in worst.items():
        site = ["north", "south"][host in "def"]
        assert load == 1 or ("pager", site) in paged or (load == 6 and ("chat", site) in paged)
        team.host(host, 1, site=site)
    team.run(60)
    assert (open_at_the_sinks(), team.saved) == (set(), [])
