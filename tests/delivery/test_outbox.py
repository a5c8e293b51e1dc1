"""The outbox's reader and cursors, with lists for the partition's messages and a stand-in for their consumer."""

import random
from pathlib import Path
from types import SimpleNamespace

import pytest
from confluent_kafka import KafkaError

from tests.support.driver import built_in
from tocsin.delivery.outbox.cursors import OutboxCursors
from tocsin.delivery.outbox.queues import Ownership
from tocsin.delivery.outbox.reader import OutboxReader
from tocsin.delivery.sending.destinations import STORE, Destinations
from tocsin.engine.outputs import Address, Fired
from tocsin.files.dumps.store import FolderStore
from tocsin.kafka.client.cluster import Topic
from tocsin.kafka.records.messages import encode_file
from tocsin.kafka.topics.app_topics import Names
from tocsin.plugin import Firing, Sink
from tocsin.schemas import avro

PAGER, NAMES = Address("ALERT", "pager"), Names("app")
TOPICS = SimpleNamespace(
    partitions=1,
    names=NAMES,
    written={name: Topic(name, "id", 1) for name in (NAMES.firings, NAMES.dumps)},
    room=dict.fromkeys((NAMES.firings, NAMES.failed), 10**6),
)


class Outbox(Sink):
    """One partition with its worker, its consumer and its sink. A try ends when the test says so."""

    def __init__(self, address=PAGER, folder=Path()):
        self.log, self.sent, self.notices, self.fetched = [], [], [], 0
        self._address, self._folder, self._cursors, self._records = address, folder, [], {}
        self.restart()

    def restart(self):
        self.calls, self._position, self._entered = [], None, []
        destinations = Destinations(built_in(), "app", FolderStore(self._folder), {"pager": self})
        destinations.concurrencies = {"pager": 4}
        destinations.submitter = lambda address: self.calls.append
        self.outbox = OutboxCursors(
            0, TOPICS, self._cursors, dict.fromkeys(TOPICS.written, len(self.log)), destinations.priority
        )
        self.outbox.load(dict(self._records))
        self.ownership = Ownership({0: self.outbox}, until=float("inf"))
        self._reader = OutboxReader(self._address, self.ownership, destinations, None)

    def fire(self, key, severity, status="fired", episode=None, update=0, rule=None):
        id = str(len(self.log) + len(self._entered))
        firing = Firing(id, episode or id, rule or severity, "s", {"k": key}, 0, 0, status, {}, update=update)
        payload = {"message": "", "severity": severity, "labels": {}}
        self._entered.append(self.outbox.enter(Fired(firing, [(PAGER, payload)])))
        return id

    def write_file(self, path, content):
        self._entered += encode_file(self.outbox.emit(STORE), path, content, 4096 + 10)

    def commit(self):
        cursors = self.outbox.checkpoint()[0]
        fields = {"plan": "", "inputs": [], "reads": [], "actions": [], "journalled": 0, "tables_copied": 0}
        fields |= {name: {} for name in ("epochs", "tables", "table_faults", "merges")}
        self._cursors = avro.decode("checkpoint", avro.encode("checkpoint", cursors=cursors, **fields))["cursors"]
        self._records = {key: value for key, value in (self._records | self.outbox.state_changes()).items() if value}
        self.log += self._entered
        self.outbox.confirm({(name, 0): len(self.log) for name in TOPICS.written})
        self.log.append(None)  # The transaction's marker.
        self._entered = []

    def step(self, ending=4):
        for _ in range(min(ending, len(self.calls))):
            self.calls.pop()()  # The latest first, so that effects settle out of order.
        self._reader._step(self)

    def drain(self):
        for _ in range(10_000):
            self.step()
            if not any(self.outbox.backlog.values()):
                return
        raise AssertionError("the outbox never gets empty")

    def send(self, notice):
        self.sent.append(notice.firing)
        self.notices.append(notice)

    # As the consumer:

    def incremental_assign(self, tps):
        self._position = tps[0].offset
        assert self._position <= len(self.log)

    def incremental_unassign(self, tps):
        self._position = None

    def poll(self, timeout):
        return None

    def consume(self, most, timeout):
        if self._position is None:
            return []
        offsets = range(self._position, min(self._position + most, len(self.log)))
        self._position, self.fetched = offsets.stop, self.fetched + len(offsets)
        end = [message(len(self.log), None, KafkaError(KafkaError._PARTITION_EOF))] * (offsets.stop == len(self.log))
        return [message(offset, self.log[offset]) for offset in offsets if self.log[offset]] + end


def message(offset, value, error=None):
    return SimpleNamespace(partition=lambda: 0, offset=lambda: offset, value=lambda: value, error=lambda: error)


@pytest.fixture(autouse=True)
def little_memory(monkeypatch):
    monkeypatch.setattr("tocsin.delivery.outbox.queues.MOST_EFFECTS", 20)
    monkeypatch.setattr("tocsin.delivery.outbox.reader._BUSY_SECONDS", 0)


@pytest.mark.parametrize("restart", [False, True])
def test_critical_alerts_are_reached_without_reading_the_storm_between_them(restart):
    outbox = Outbox()
    critical = []
    for key in "abc":
        for n in range(3000):
            outbox.fire(n, "info")
        critical.append(outbox.fire(key, "critical"))
        outbox.commit()
    if restart:
        outbox.restart()
    for _ in range(6):
        outbox.step()
    assert set(critical) <= {firing.id for firing in outbox.sent}
    assert outbox.fetched < 1500
    assert outbox._reader.scheduler.pending.size <= 20


@pytest.mark.parametrize("seed", range(10))
def test_no_effect_is_lost_or_reordered_and_none_that_was_committed_as_settled_comes_again(seed, monkeypatch):
    for module in ("cursor", "queues", "reader"):
        monkeypatch.setattr(f"tocsin.delivery.outbox.{module}.FAR", 5)
    monkeypatch.setattr("tocsin.delivery.outbox.cursor._MOST_JUMPS", 3)
    chance, outbox, fired, final = random.Random(seed), Outbox(), [], set()
    restarted_at = 0
    for _ in range(60):
        for _ in range(chance.choice([0, 3, 30])):
            line = chance.randrange(12), chance.choices(["info", "error", "critical"], [8, 2, 1])[0]
            fired.append((line, outbox.fire(*line)))
        outbox.step(ending=0)
        sent_before = len(outbox.sent)
        outbox.commit()
        final |= {firing.id for firing in outbox.sent[restarted_at:]}
        for _ in range(chance.randrange(5)):
            outbox.step(chance.randrange(5))
        assert not final & {firing.id for firing in outbox.sent[sent_before:]}
        if (luck := chance.random()) < 0.15:
            outbox.restart()
            restarted_at = len(outbox.sent)
        elif luck < 0.3:  # A rebalance, after which the partition comes back as it was.
            while outbox.calls:
                outbox.ownership.until = 0
                outbox.step()
            outbox.ownership.outboxes = {}
            outbox.step()
            outbox.ownership.outboxes, outbox.ownership.until = {0: outbox.outbox}, float("inf")
    outbox.drain()
    firsts = [((firing.key["k"], firing.rule), firing.id) for firing in {f.id: f for f in outbox.sent}.values()]
    assert sorted(firsts, key=lambda item: item[0]) == sorted(fired, key=lambda item: item[0])


def test_a_rise_to_critical_passes_the_storm_that_its_start_is_in_and_its_end_holds_up_no_critical_alert():
    outbox = Outbox()
    for n in range(1500):
        outbox.fire(n, "warning")
    episode = outbox.fire("a", "warning", "firing", rule="r")
    outbox.fire("a", "critical", "updated", episode, 1, "r")
    outbox.fire("a", "critical", "resolved", episode, 1, "r")
    other = outbox.fire("b", "critical")
    outbox.commit()
    for _ in range(6):
        outbox.step()
    assert {episode, other} <= {firing.episode for firing in outbox.sent}
    outbox.drain()
    told = [(n.firing.status, n.severity) for n in outbox.notices if n.firing.episode == episode]
    assert told == [("firing", "critical"), ("resolved", "critical")]


@pytest.mark.parametrize("seed", range(8))
def test_an_episodes_notices_never_fall_back_and_its_end_is_the_last(seed, monkeypatch):
    for module in ("cursor", "queues", "reader"):
        monkeypatch.setattr(f"tocsin.delivery.outbox.{module}.FAR", 5)
    monkeypatch.setattr("tocsin.delivery.outbox.queues.MOST_EFFECTS", 4)
    levels, chance, outbox = ["info", "warning", "error", "critical"], random.Random(seed), Outbox()
    running, highest = {}, {}
    for _ in range(30):
        for key in chance.choices(range(10), k=chance.choice([2, 20])):
            level = chance.randrange(4)
            episode, updates = running.pop(key, (None, 0))
            if episode is None:
                running[key] = (episode := outbox.fire(key, levels[level], "firing", rule="r")), 0
            elif level > highest[episode]:
                outbox.fire(key, levels[level], "updated", episode, updates + 1, "r")
                running[key] = episode, updates + 1
            else:
                outbox.fire(key, levels[highest[episode]], "resolved", episode, updates, "r")
            highest[episode] = max(level, highest.get(episode, 0))
        outbox.commit()
        for _ in range(chance.randrange(4)):
            outbox.step(chance.randrange(5))
        if chance.random() < 0.2:
            outbox.step(ending=0)
            outbox.commit()
            outbox.restart()
    outbox.drain()
    still_open = {episode for episode, _ in running.values()}
    for episode, level in highest.items():
        own = [notice for notice in outbox.notices if notice.firing.episode == episode]
        told = [(notice.firing.status == "resolved", levels.index(notice.severity)) for notice in own]
        assert told == sorted(told)
        assert (told[0][0], told[-1]) == (False, (episode not in still_open, level))
    assert {name[0] for name in outbox.outbox.states[PAGER].by_phase["sent"]} == still_open


def test_an_end_waits_for_a_start_that_version_1_left_in_its_only_band():
    outbox = Outbox()
    outbox.outbox._priority = lambda address, payload: 0
    for n in range(1500):
        outbox.fire(n, "info")
    episode = outbox.fire("a", "critical", "firing")
    outbox.commit()
    outbox._cursors[0] |= {"queues": []}
    outbox.restart()
    outbox.fire("a", "critical", "resolved", episode)
    outbox.commit()
    outbox.drain()
    assert [firing.status for firing in outbox.sent if firing.episode == episode] == ["firing", "resolved"]
    assert len(outbox.sent) == 1502


def test_files_of_several_parts_arrive_whole_through_restarts(tmp_path):
    chance, outbox = random.Random(1), Outbox(STORE, tmp_path)
    files = {f"f{n}": chance.randbytes(chance.randrange(1, 400)) for n in range(120)}
    for path, content in files.items():
        outbox.write_file(path, content)
        if chance.random() < 0.1:
            outbox.commit()
            for _ in range(chance.randrange(6)):
                outbox.step()
            outbox.commit()
            chance.choice([outbox.restart, outbox.step])()
    outbox.commit()
    outbox.drain()
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == files
