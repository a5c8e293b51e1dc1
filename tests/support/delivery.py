"""One destination's scheduler on a clock of the test's, with a list for the outbox and a dict for the state topic."""

import json
from functools import partial
from pathlib import Path

from tests.support.driver import READINGS, Driver, built_in
from tocsin.delivery.policy.policy import MUTED, DeliveryPolicy
from tocsin.delivery.scheduling.effects import QueuedEffect
from tocsin.delivery.scheduling.scheduler import Scheduler
from tocsin.delivery.scheduling.state import DestinationState
from tocsin.delivery.sending.destinations import Destinations
from tocsin.engine.outputs import Address
from tocsin.files.dumps.store import FolderStore
from tocsin.plugin import RateLimit, Sink

PAGER = Address("ALERT", "pager")
HIGH = "RULE high ON s WHEN v > 0 DO ALERT 'pager'"
MILD_AND_GRAVE = (
    "RULE mild ON s WHEN v = 1 DO ALERT 'pager' SEVERITY 'info' RULE grave ON s WHEN v = 2 DO ALERT 'pager'"
)


def everyone(count, value):
    return {f"k{n}": value for n in range(count)}


class Rig(Sink, DeliveryPolicy):
    """A worker with one partition, and the sink that it sends to. A try ends at the first step after its latency."""

    def __init__(self, rules=HIGH, limit=None, part=1.0, concurrency=1, latency=0.0, **traits):
        """`traits` are attributes of the sink."""
        self.now = 1_700_000_000.0
        self.tried, self.sent, self.refreshed, self.failures = [], [], [], []
        self.events = []
        self.muted, self.commits_work, self.most_at_once = set(), True, 0
        self.before_send = self.after_send = lambda: None
        self.judge = lambda notice: None
        """Returns the error to raise, if any."""
        vars(self).update(traits)
        self._driver = Driver(READINGS + rules)
        self._settings = {"limits": {"pager": RateLimit(limit, 60)} if limit else {}}
        self._settings["concurrencies"] = {"pager": concurrency}
        self._part, self._latency = part, latency
        self._outbox, self.records, self._saved = [], {}, set()
        self.crash()

    def crash(self):
        self.state, self._inherited = DestinationState(PAGER), len(self._outbox)
        self._read, self._settled, self._calls = 0, set(self._saved), []
        self.is_killed = False
        """Set it during a try, and the worker crashes before it hears of the outcome."""
        for key, value in self.records.items():
            self.state.load(json.loads(key)[3:], value)
        destinations = Destinations(built_in(), "app", FolderStore(Path()), {"pager": self}, **self._settings)
        destinations.policy = self
        destinations.submitter = lambda address: self._submit
        self.scheduler = Scheduler(PAGER, destinations, lambda: self.now, lambda: self.now)
        self.scheduler.own([self], self._part)

    def feed(self, **values):
        driver = self._driver.feed([(key, self.now, value) for key, value in values.items()])
        self._outbox = [(firing, effect[-1]) for firing, effect in zip(driver.firings, driver.effects, strict=True)]
        return self.work()

    def work(self):
        for n in range(self._read, len(self._outbox)):
            if n not in self._settled:
                settle = partial(self._settled.add, n)
                self.scheduler.take(self, QueuedEffect(*self._outbox[n], 0, n < self._inherited, settle))
        self._read = len(self._outbox)
        self.scheduler.poll()
        while self._calls and self._calls[0][0] <= self.now:
            self._calls.pop(0)[1]()
            if self.is_killed:
                self.crash()
                break
            self.scheduler.poll()
        return self

    def wait(self, seconds, step=1):
        for _ in range(round(seconds / step)):
            self.now += step
            self.work()
        return self

    def commit(self):
        records, failures, _, events, _ = self.state.take()
        self.events += events
        changes = dict(records)
        self.records = {key: value for key, value in (self.records | changes).items() if value}
        self._saved = set(self._settled)
        self.failures += failures
        return changes

    @property
    def firings(self):
        return self._driver.firings

    def keys(self, status):
        return [n.firing.key["k"] for _, n in self.sent if n.firing.status == status and not n.reminder]

    @property
    def summaries(self):
        return [notice for _, notice in self.sent if notice.firing.rule == "rate_limit"]

    @property
    def set_aside(self):
        self.commit()
        return [(failure.firing.key["k"], failure.firing.status) for failure in self.failures]

    def _submit(self, call):
        self._calls.append((self.now + self._latency, call))
        self.most_at_once = max(self.most_at_once, len(self._calls))

    # As the delivery policy:

    def catch_up(self):
        return frozenset(self.muted)

    def stop_reason(self, address, firing, place):
        return MUTED if firing.key["k"] in self.muted else None

    # As the delivery queue:

    def may_send(self):
        return True

    def request_commit(self):
        return 0

    def is_committed(self, request):
        if self.commits_work:
            self.commit()
        return self.commits_work

    # As the sink:

    def send(self, notice):
        self.tried.append((self.now, notice))
        self.before_send()
        if error := self.judge(notice):
            raise error
        self.sent.append((self.now, notice))
        self.after_send()

    def refresh(self, notices):
        for error in filter(None, map(self.judge, notices)):
            raise error
        ends = {"firing": "", "resolved": " ended"}
        self.refreshed.append(sorted(notice.firing.key["k"] + ends[notice.firing.status] for notice in notices))
