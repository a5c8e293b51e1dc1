"""A correlator behind a real engine, on a clock that the test moves, with a dict in place of the state topic."""

from tests.support.driver import Driver
from tocsin.delivery.correlation.correlator import Correlator
from tocsin.delivery.correlation.status import statuses
from tocsin.engine.outputs import Address, Fired

STREAMS = """
DECLARE host STRING KEY, ts TIMESTAMP, load DOUBLE, site STRING, gateway STRING, team STRING, user STRING MASK
    STREAM hosts TOPIC 'hosts' TIME ts
DECLARE gateway STRING KEY, ts TIMESTAMP, up BOOLEAN STREAM gateways TOPIC 'gateways' TIME ts
"""
GATEWAY_DOWN = "RULE gateway_down ON gateways WHEN NOT up DO ALERT 'network'\n"
SEVERITY = "SEVERITY CASE WHEN load > 8 THEN 'critical' ELSE 'warning' END"


def plan_of(options, clauses="", others=GATEWAY_DOWN):
    return f"{STREAMS}{others}RULE busy ON hosts WHEN load > 5 {clauses} DO ALERT 'pager' {options}\n"


class Correlated:
    """Records are dated at the clock, unless they say otherwise. Each step polls, and commits."""

    def __init__(self, text, **options):
        self.driver, self.now, self.store = Driver(text, taps=False), 0, {}
        self.silenced, self.behind = frozenset(), False
        self.sent = []  # (time, sink, firing, payload)
        self._options = options
        self.restart()

    def restart(self, text=None):
        if text:
            self.driver.restart(text)
        self.correlator = Correlator(**self._options)
        self.correlator.load(dict(self.store))
        self.correlator.follow(self.driver.plan.rules)
        return self._take()

    def host(self, host, load, site="north", gateway="g", at=None, **more):
        row = {"host": host, "ts": self.now if at is None else at, "load": load, "site": site, "gateway": gateway}
        self.driver.feed([row | more], "hosts")
        return self._take()

    def gateway(self, up, gateway="g", at=None):
        self.driver.feed([(gateway, self.now if at is None else at, up)], "gateways")
        return self._take()

    def poll(self):
        for fired in self.correlator.poll(self.now, self._is_muted, self.silenced, self.behind):
            self.sent += [(self.now, address.target, fired.firing, payload) for address, payload in fired.effects]
        return self._commit()

    def until(self, time):
        """Polls now, and at each second up to that time."""
        self.poll()
        while self.now < time:
            self.now += 1
            self.poll()
        return self

    def told(self):
        """The time and status of each notice, with its group's count or its host."""
        return [(t, f.status, p["group"]["count"] if "group" in p else f.key["host"]) for t, _, f, p in self.sent]

    def statuses(self):
        return statuses(self.store)

    def _is_muted(self, address, firing):
        return (firing.key | firing.record).get("host") in self.silenced

    def _take(self):
        driver = self.driver
        for firing in driver.firings:
            effects = [(Address(*address), payload) for id, *address, payload in driver.effects if id == firing.id]
            self.correlator.take(Fired(firing, effects), self.now)
        self.taken, driver.firings, driver.effects = driver.firings, [], []
        return self._commit()

    def _commit(self):
        self.store = {key: value for key, value in (self.store | self.correlator.changes()).items() if value}
        return self
