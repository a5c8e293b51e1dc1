"""What goes wrong. The seed decides the faults and their order; the machine decides where each one lands."""

import itertools
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from random import Random
from threading import Lock
from typing import NamedTuple

from confluent_kafka import KafkaException
from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource, NewPartitions, ResourceType

from tests.chaos.brokers import all_in_sync
from tests.chaos.load import KEYS, PARTITIONS, STORED_RULES
from tests.chaos.patience import wait_for
from tests.chaos.replay import is_rescaled
from tests.support import fragile
from tocsin.rules import Rules

WORKERS = 3
SESSION_SECONDS = 4
_POINTS = ["before", "records-sent", "offsets-sent", "after"]
_ON_BROKERS = ["stop_broker", "kill_broker", "freeze_broker"]
_SECONDS_FOR_A_TRAP = 15
_SKEWS = [-50 * 365 * 86_400, -3 * 3600, -45], [10, 3600]
"""In seconds: those of slow clocks, and those of fast ones."""


class Fault(NamedTuple):
    kind: str
    subject: str
    """Faults overlap, unless they have the same subject."""
    arguments: tuple = ()
    pause: float = 0
    """Before the next one."""


def draw(seed, count, brokers):
    """As from a deck of cards, so that a short round has most kinds too."""
    random, faults = Random(seed), []

    def on_worker(kind, *arguments):
        number = random.randrange(WORKERS)
        return Fault(kind, f"worker {number}", (number, *arguments))

    def on_producer(kind, *arguments):
        partition = random.randrange(PARTITIONS)
        return Fault(kind, f"producer {partition}", (partition, *arguments))

    def seconds(most):
        return round(random.uniform(0.5, most), 1)

    for shuffles in itertools.count():
        if len(faults) >= count:
            break
        deck = [
            *(on_worker("kill", point, seconds(6)) for point in [None, *random.sample(_POINTS, 3)]),
            *(on_worker("freeze", point, seconds(14)) for point in [None, *random.sample(_POINTS, 2)]),
            on_worker("remove", seconds(6)),
            Fault("add", "extra worker", (seconds(8),)),
            *(Fault("change_rule", "rules", (random.choice([*STORED_RULES]), random.randrange(6))) for _ in range(2)),
            Fault("compact", "state", (seconds(10),)),
            on_worker("age_out", 1 + seconds(2)),
            Fault("fail_sink", "sink", (seconds(8),)),
            Fault("refuse_key", "firewall", (random.choice(KEYS), random.choice([5, 20, 45]))),
            Fault("fail_store", "store", (seconds(8),)),
            # Some stalls last so long that the shuffle goes on without the partition.
            on_producer("stall_producer", random.choice([5, 15, 45])),
            on_producer("slow_producer", random.choice([0.3, 0.8]), 10 + seconds(20)),
            *(on_producer("set_clock", random.choice([1, 4]), random.choice(s), 4 + seconds(20)) for s in _SKEWS),
        ]
        # Only one worker runs during a rescaling, so more of them would leave little time for faults among several.
        if shuffles % 3 == 0:
            deck.append(Fault("add_partition", "partitions", (seconds(6),)))
        if brokers:
            deck += [Fault(kind, "brokers", (random.randrange(3),)) for kind in random.sample(_ON_BROKERS, 2)]
        random.shuffle(deck)
        faults += [fault._replace(pause=seconds(3)) for fault in deck]
    return faults[:count]


class Storm:
    """Each fault mends itself before it returns."""

    def __init__(self, app, load, archive, hook, pager, brokers, say):
        self.rescalings = []
        """When each began and ended, in milliseconds."""
        self._archive, self._pager = archive, pager
        self.problems = []
        self._app, self._load, self._hook, self._brokers, self._say = app, load, hook, brokers, say
        self._installed, self._spawning = set(), Lock()
        self._point_store_at("store")
        self.workers = [self._start(number) for number in range(WORKERS)]

    def run(self, faults):
        latest = {}
        self._await_workers()
        with ThreadPoolExecutor(16) as threads:
            for number, fault in enumerate(faults, start=1):
                if fault.subject in latest:
                    latest[fault.subject].result()
                self._say(f"fault {number}: {fault.kind} {fault.arguments}")
                latest[fault.subject] = threads.submit(getattr(self, fault.kind), *fault.arguments)
                time.sleep(fault.pause)
        for outcome in latest.values():
            outcome.result()
        self._await_workers()

    def kill(self, number, point, seconds):
        worker = self._working(number)
        if point:
            self._await_trap(worker.set_trap(point))
        worker.kill()
        self._require_exit(worker, -signal.SIGKILL)
        time.sleep(seconds)
        self.workers[number] = self._start(number)

    def freeze(self, number, point, seconds):
        worker = self._working(number)
        if not point or not self._await_trap(worker.set_trap(point, signal.SIGSTOP)):
            worker.clear_trap()
            worker.send(signal.SIGSTOP)
        time.sleep(seconds)
        worker.thaw()

    def make_zombie(self, number):
        """It wakes with a commit in hand, once others have its partitions."""
        worker = self._working(number).set_trap("before", signal.SIGSTOP)
        others = [other for other in self.workers if other is not worker]
        worker.await_freeze()
        wait_for(lambda: sum(len(other.partitions) for other in others) == PARTITIONS, "the others to take over")
        worker.thaw()

    def remove(self, number, seconds):
        self.stop(self._working(number))
        time.sleep(seconds)
        self.workers[number] = self._start(number)

    def add(self, seconds):
        worker = self._spawn()
        wait_for(lambda: not worker.running or worker.partitions is not None, "a fourth worker to join")
        time.sleep(seconds)
        self.stop(worker)

    def age_out(self, number, seconds):
        """Retention takes all of a worker's input while it is frozen, the records that it has yet to read too."""
        worker = self._working(number)
        worker.send(signal.SIGSTOP)
        time.sleep(seconds)
        self._archive.expire(worker.partitions)
        worker.thaw()

    def add_partition(self, seconds):
        """The producers go on with the old count for that long."""
        app, count, began = self._app, self._load.partitions + 1, time.time()

        def has_grown():
            with suppress(KafkaException):  # The request may have gone through, though no answer came.
                answers = app.kafka.admin.create_partitions([NewPartitions(app.input, count)], request_timeout=5)
                answers[app.input].result()
            return app.kafka.partitions(app.input) == count

        wait_for(has_grown, "the topic to grow")
        time.sleep(seconds)
        self._load.use(count)
        wait_for(lambda: is_rescaled(app, count), "the state to be moved", patience=600)
        self.rescalings.append((1000 * began, 1000 * time.time()))
        self._say(f"the state is in {count} partitions, after {time.time() - began:.0f} s")

    def stop_broker(self, number):
        self._brokers[number].stop()
        self._bring_back(number)

    def kill_broker(self, number):
        self._brokers[number].kill()
        self._bring_back(number)

    def freeze_broker(self, number):
        with self._brokers[number].frozen():
            time.sleep(10)
        self._bring_back(number)

    def stall_producer(self, partition, seconds):
        self.slow_producer(partition, 0, seconds)

    def slow_producer(self, partition, speed, seconds):
        with self._load.paced(partition, speed):
            time.sleep(seconds)

    def set_clock(self, partition, devices, skew, seconds):
        with self._load.skewed(partition, devices, skew):
            time.sleep(seconds)

    def compact(self, seconds):
        """Only closed segments are compacted."""
        self._configure_state({"segment.ms": "500", "min.cleanable.dirty.ratio": "0.01"})
        time.sleep(seconds)
        self._configure_state({"segment.ms": "600000"})

    def change_rule(self, name, limit):
        rules = Rules(self._app.kafka.address, self._app.name, actor="chaos", plugins=[fragile])
        if name in self._installed and limit < 2:
            rules.archive(name)
            self._installed.remove(name)
        else:
            (rules.update if name in self._installed else rules.install)(STORED_RULES[name].format(limit + 1))
            self._installed.add(name)

    def fail_sink(self, seconds):
        self._hook.status = self._pager.status = 503
        time.sleep(seconds)
        self._hook.status = self._pager.status = 200

    def refuse_key(self, key, seconds):
        self._hook.judge = lambda notice: (403, {}) if notice["key"].get("k") == key else None
        time.sleep(seconds)
        self._hook.judge = lambda _: None

    def fail_store(self, seconds):
        self._point_store_at("plan.rql")  # Permissions would not stop root.
        time.sleep(seconds)
        self._point_store_at("store")

    def stop(self, worker):
        worker.send(signal.SIGTERM)
        with suppress(AssertionError):
            wait_for(lambda: not worker.running, "an exit", patience=60)
        if worker.running:
            self._say(f"worker {worker.id} hangs at its exit")
            worker.send(signal.SIGABRT)  # For the stacks of its threads.
        self._require_exit(worker, 0)

    def _start(self, number):
        """Named workers come back as themselves. The last one is a stranger each time."""
        return self._spawn(*(["--instance", f"w{number}"] if number < WORKERS - 1 else []))

    def _spawn(self, *arguments):
        with self._spawning:
            return self._app.start(*arguments)

    def _await_workers(self):
        for number in range(WORKERS):
            self._working(number)

    def _working(self, number):
        """No fault is a reason for a worker to give up."""
        for _ in range(3):
            worker = self.workers[number]
            wait_for(lambda w=worker: not w.running or w.partitions is not None, f"worker {number} to join")
            if worker.running:
                return worker
            self._require_exit(worker, None)
            self.workers[number] = self._start(number)
        raise AssertionError(f"worker {number} can't start")

    def _require_exit(self, worker, wanted):
        wait_for(lambda: not worker.running, "an exit")
        if worker.code != wanted:
            self.problems.append(f"workers: one exited with {worker.code}: {worker.log[-300:]}")
            self._say(self.problems[-1])

    def _await_trap(self, worker):
        with suppress(AssertionError):
            return wait_for(lambda: not worker.trapped or not worker.running, "the trap", _SECONDS_FOR_A_TRAP)
        self._say("no commit came to the trap, so the signal comes now")
        return False

    def _bring_back(self, number):
        time.sleep(2)
        self._brokers[number].start()
        wait_for(lambda: all_in_sync(self._app.kafka.address), "all replicas to be in sync")

    def _configure_state(self, settings):
        entries = [ConfigEntry(*setting, incremental_operation=AlterConfigOpType.SET) for setting in settings.items()]
        topic = ConfigResource(ResourceType.TOPIC, f"{self._app.name}.state", incremental_configs=entries)
        admin = self._app.kafka.admin
        wait_for(lambda: not admin.incremental_alter_configs([topic], request_timeout=5)[topic].exception(), "settings")

    def _point_store_at(self, name):
        (self._app.folder / "store").mkdir(exist_ok=True)
        (link := self._app.folder / "dumps.draft").symlink_to(name)
        link.replace(self._app.folder / "dumps")
