"""Holds the correlator, with restarts, to a model that looks at every alert each second."""

import random
from collections import Counter
from dataclasses import dataclass

import pytest

from tests.support.correlation import SEVERITY, Correlated, plan_of

WAIT = 4


@dataclass(eq=False)
class Alert:
    episode: str
    host: str
    site: str
    gateway: str
    start: int
    due: int
    end: int | None = None
    was_held: bool = False


class Model:
    def __init__(self, groups, inhibits):
        self.groups, self.inhibits = groups, inhibits
        self.outages = []  # [gateway, start, end]
        self.pending, self.incidents, self.told = [], {}, []

    def incident_of(self, alert):
        return alert.site if self.groups else alert.episode

    def open(self, episode, host, site, gateway, now):
        waits = self.inhibits or site not in self.incidents
        self.pending.append(alert := Alert(episode, host, site, gateway, now, now + WAIT * waits))
        return alert

    def is_held(self, alert, now, silenced):
        outages = [(start, end) for gateway, start, end in self.outages if self.inhibits and gateway == alert.gateway]
        if alert.host in silenced or (alert.end is not None and alert.was_held):
            return True
        if alert.end is not None:
            return any(s <= alert.start + WAIT and (e is None or e >= alert.end - WAIT) for s, e in outages)
        return any(end is None or (end >= alert.start and now < end + WAIT) for _, end in outages)

    def tick(self, now, silenced):
        free = [alert for alert in self.pending if not self.is_held(alert, now, silenced)]
        starting = {self.incident_of(alert) for alert in free if alert.due <= now} - self.incidents.keys()
        for alert in list(self.pending):
            if alert in free and (alert.due <= now or self.incident_of(alert) in starting):
                self.incidents.setdefault(self.incident_of(alert), []).append(alert)
                self.pending.remove(alert)
            elif alert.due <= now:
                alert.was_held = True
                if alert.end is not None:
                    self.pending.remove(alert)
        self.told += [(now, "firing", name, len(self.incidents[name])) for name in starting]
        for name, alerts in list(self.incidents.items()):
            if all(alert.end is not None for alert in alerts):
                self.told.append((now, "resolved", name, len(self.incidents.pop(name))))


@pytest.mark.parametrize("seed", [*range(3), *(pytest.param(seed, marks=pytest.mark.long) for seed in range(3, 60))])
def test_the_correlator_agrees_with_the_model(seed):
    chance = random.Random(seed)
    groups, inhibits = [(True, True), (True, False), (False, True)][seed % 3]
    options = f"{SEVERITY} {'GROUP BY site' * groups} {'UNLESS gateway_down ON gateway' * inhibits} WAIT {WAIT}s"
    app, model, alerts, down = Correlated(plan_of(options)), Model(groups, inhibits), {}, {}

    def set_host(host, load):
        site, gateway = chance.choice("nsw"), chance.choice("gh")
        for firing in app.host(host, load, site, gateway).taken:
            if firing.status == "firing":
                alerts[host] = model.open(firing.episode, host, site, gateway, app.now)
            elif firing.status == "resolved":
                alerts.pop(host).end = app.now

    def set_gateway(gateway, up):
        app.gateway(up, gateway)
        if up and gateway in down:
            down.pop(gateway)[2] = app.now
        elif not up and gateway not in down:
            model.outages.append(down.setdefault(gateway, [gateway, app.now, None]))

    for app.now in range(300):
        if app.now == 290:
            for host in list(alerts):
                set_host(host, 1)
        elif app.now < 290:
            while chance.random() < 0.4:
                set_host(chance.choice("abcdef"), chance.choice([1, 1, 6, 9]))
            if chance.random() < 0.1:
                set_gateway(chance.choice("gh"), chance.random() < 0.6)
            if chance.random() < 0.05:
                app.silenced = frozenset(chance.sample("abcdef", chance.choice([0, 0, 2, 6])))
        if chance.random() < 0.1:
            app.restart()
        app.poll()
        model.tick(app.now, app.silenced)
        _check_that_each_open_alert_is_sent_or_held(app, model, alerts.values())

    told = [
        (time, firing.status, *((firing.key["site"], payload["group"]["total"]) if groups else (firing.episode, 1)))
        for time, _, firing, payload in app.sent
        if firing.status != "updated"
    ]
    assert len(told) > 10
    assert sorted(told) == sorted(model.told)
    assert not _open_at_the_sink(app)
    assert max(Counter(firing.id for _, _, firing, _ in app.sent).values()) == 1
    assert app.correlator.is_empty


def _check_that_each_open_alert_is_sent_or_held(app, model, alerts):
    statuses, sent = app.statuses(), _open_at_the_sink(app)
    for alert in alerts:
        status = statuses.get((alert.episode, "pager"))
        if status and status.held:
            assert app.now < alert.due or model.is_held(alert, app.now, app.silenced)
        else:
            assert (status.group_episode if status else alert.episode) in sent


def _open_at_the_sink(app):
    episodes = set()
    for _, _, firing, _ in app.sent:
        assert (firing.episode in episodes) == (firing.status != "firing")
        episodes = episodes - {firing.episode} if firing.status == "resolved" else episodes | {firing.episode}
    return episodes
