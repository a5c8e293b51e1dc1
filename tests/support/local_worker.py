"""Drives a real worker, turn by turn, on the stand-ins of `memory_kafka.py`."""

import json
import math

from tests.support.driver import built_in
from tests.support.memory_kafka import ManualClock, MemoryKafka
from tocsin.delivery.policy.policy import DeliveryPolicy
from tocsin.delivery.policy.routes import Routes
from tocsin.delivery.sending.destinations import Destinations
from tocsin.diagnostics.summary import Summary
from tocsin.files.inputs.tables import Held
from tocsin.kafka.client.cluster import Cluster
from tocsin.kafka.records.messages import decode_firing
from tocsin.language.check.plan import check
from tocsin.runner.monitoring.vitals import Vitals
from tocsin.runner.reading.idleness import Waits
from tocsin.runner.startup.codecs import Codecs
from tocsin.runner.startup.options import Options
from tocsin.runner.startup.set_up import set_up_app
from tocsin.runner.worker import Worker


class Pages:
    """Stands in for the dispatcher. Whenever a commit lets it deliver, it takes the new records of the outbox."""

    lease_left = math.inf
    policy, routes = DeliveryPolicy(), Routes({}, (), {})

    def __init__(self, kafka):
        self._kafka, self._taken = kafka, {}

    def allow(self, outboxes, until):
        for outbox in outboxes:
            for message in self._kafka.logs["app.firings", outbox.partition]:
                page = self._kafka.clock.seconds, decode_firing(message.value())[0]
                self._taken.setdefault((outbox.partition, message.offset()), page)

    def __iter__(self):
        return iter(self._taken.values())

    def _ignore(self, *arguments):
        pass

    check = pause = withdraw = close = _ignore


class LocalWorker:
    """Runs a plan that reads the topic `in`, as the app `app`."""

    def __init__(self, text, partitions=1, began=1_750_000_000, skipped=0):
        """With `skipped`, the topic has so many records already, and the app begins at its end."""
        self.clock = ManualClock(began)
        self.kafka = MemoryKafka(self.clock)
        self.kafka.partitions["in"] = partitions
        self.pages = Pages(self.kafka)
        self._plan, self._beginning = check(text, built_in()), "end" if skipped else "start"
        for _ in range(skipped):
            self.send("skipped")
        self.restart()

    def restart(self, text=None):
        """Sets up a new worker, perhaps of another plan. The old one gets no last commit, as if it had been killed."""
        self._plan = check(text, built_in()) if text else self._plan
        plan, cluster, self.vitals = self._plan, Cluster(self.kafka), Vitals(Summary())
        codecs = Codecs(plan, {}, self.vitals.summary)
        destinations = Destinations(plan.catalog, "app", None, {"log": self.pages})
        warm_up = 0 if self._beginning == "end" else None  # The stand-ins can't serve a warming.
        options = Options(self._beginning, False, None, {}, ["ALERT", "DUMP"], Waits(), warm_up)
        set_up = set_up_app(plan, Held({}, {}), codecs, cluster, destinations, options, self.vitals, self.clock)
        self.app = set_up.app
        self._worker = Worker(set_up, self.pages, self.vitals)

    def send(self, key, partition=0, **fields):
        self.kafka.append("in", partition, key.encode(), json.dumps(fields).encode())

    def run(self, seconds):
        """Takes turns of the loop until the clock has moved on by that much, and returns the time."""
        end = self.clock.seconds + seconds
        for _ in range(100_000):
            self._worker.step()
            if self.clock.seconds >= end:
                return self.clock.seconds
        raise AssertionError("the loop spins without waiting for anything")

    def firings(self):
        """Returns the committed firings."""
        return [decode_firing(value)[0] for value in self.kafka.values("app.firings")]
