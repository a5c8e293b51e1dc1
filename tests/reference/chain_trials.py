"""Runs a random chain on real engines, which commit, crash and hear of each other whenever chance has it."""

from collections import Counter, defaultdict
from functools import cached_property
from itertools import accumulate, count, groupby
from random import Random
from zlib import crc32

from tests.reference.chain_interpreter import ChainInterpreter
from tests.reference.random_chains import BANDS, SECOND, WEIGHTS, random_chain, random_records, text_of
from tests.support.driver import built_in
from tocsin.engine.engine import Engine
from tocsin.engine.inputs.intake import Batch
from tocsin.engine.shuffle.batches import addressed, decode_shuffle_batch, encode_shuffle_batch
from tocsin.language.check.plan import check
from tocsin.language.errors import PlanError
from tocsin.replay.coordinator import Coordinator
from tocsin.replay.driver import Driver
from tocsin.replay.inputs.base import Input
from tocsin.replay.partition import Partition


class Results:
    """In the shapes that the interpreter has."""

    def __init__(self, plan):
        self.rows, self.firings, self.refused = defaultdict(list), defaultdict(list), Counter()
        self.ids, self._files, self._plan = [], {}, plan

    def add(self, outputs):
        for name, records in outputs.records.items():
            names = [field.name for field in self._plan.streams[name].fields]
            for key, row in records:
                self.rows[name, key if isinstance(key, tuple) else (key,)].append(dict(zip(names, row, strict=True)))
        for f in (fired.firing for fired in outputs.firings if fired.listed):
            told = f.reason.split()[-1] if f.reason else (f.status, f.time, f.index, f.record["v"])
            self.firings[f.stream, f.rule, tuple(f.key.values())].append(told)
            self.ids.append(f.id)
        self.refused.update((letter.stream, letter.reason.split()[-1]) for letter in outputs.refused)
        self._files |= outputs.files

    @property
    def dumps(self):
        dumps = defaultdict(list)
        for dump in self._files.values():
            place, firing = 2 + [field.name for field in dump.fields].index("v"), dump.firing
            dumps[firing.stream, firing.rule, tuple(firing.key.values())].append([r[place] for r in dump.records])
        return dumps


class Owner:
    """Of one partition. What it did since its last commit is lost in a crash, as in a transaction."""

    def __init__(self, team, partition, inputs):
        self.inbox = []
        self._team, self._partition, self._inputs = team, partition, inputs
        self._store, self._committed = {}, dict.fromkeys([*inputs, "inbox"], 0)
        self.restart()

    def restart(self):
        plan = self._team.plan
        self.engine = Engine(plan, self._partition, plan.streams, partitions=self._team.size)
        for name, weight in WEIGHTS.items():
            self.engine.lookups["weights"].put(name, (name, weight))
        for n, band in enumerate(BANDS):
            self.engine.lookups["bands"].put(n, band)
        list(self.engine.restore(self._store))
        self._read = dict(self._committed)

    def read(self, source, most):
        """A source's last item is its final clock."""
        items = self._inputs[source][self._read[source] :][:most]
        self._read[source] += len(items)
        for are_records, run in groupby(items, lambda item: isinstance(item, tuple) and item.time is not None):
            if are_records:
                columns = list(zip(*run, strict=True))
                self.engine.feed(source, Batch(columns[0], columns[1], columns[1], columns))
            for item in () if are_records else run:
                self.engine.advance(source, item) if isinstance(item, int) else self.engine.retire(source, item.k)

    def has_read(self, source):
        return self._read[source] == len(self._inputs[source])

    def receive(self, most):
        for data in self.inbox[self._read["inbox"] :][:most]:
            self.engine.shuffle.receive(decode_shuffle_batch(data), self._read["inbox"])
            self._read["inbox"] += 1
        self.engine.shuffle.merge()

    def commit(self):
        team, shuffle = self._team, self.engine.shuffle
        for receiver, batch in addressed(list(shuffle.send(next(team.ticks), {})), shuffle.partitions):
            team.owners[receiver].inbox.append(encode_shuffle_batch(batch))
        self._store = {name: value for name, value in (self._store | self.engine.checkpoint()).items() if value}
        held = [merge.oldest_held for merge in shuffle.merges.values() if merge.holds_rows]
        self._committed = self._read | {"inbox": min([self._read["inbox"], *held])}
        team.results.add(self.engine.outputs.take())


class Unread(Input):
    """What an owner has yet to read of one source. With `random`, it is read at a pace that chance decides."""

    ready = True

    def __init__(self, owner, source, random):
        super().__init__([source])
        self._owner, self._random = owner, random

    @property
    def ended(self):
        return self._owner.has_read(self.sources[0])

    def fetch(self):
        raise NotImplementedError

    def feed(self, engines, until):
        self._owner.read(self.sources[0], self._random and self._random.choice([1, 2, 5, 20]))
        self.watermark += self._random.randrange(10) if self._random else 0
        return 1


class Team:
    def __init__(self, plan, inputs, end, size):
        self.plan, self.size, self.results, self.ticks = plan, size, Results(plan), count(1)
        self._sources = list(inputs)
        self.owners = [
            Owner(
                self, n, {s: [*(r for r in inputs[s] if crc32(f"{s}{r.k}".encode()) % size == n), end] for s in inputs}
            )
            for n in range(size)
        ]

    def stumble(self, random, steps):
        for _ in range(steps):
            owner, chance = random.choice(self.owners), random.random()
            if chance < 0.4:
                owner.read(random.choice(self._sources), random.choice([1, 2, 5, 20]))
            elif chance < 0.65:
                owner.receive(random.choice([1, 3, 50]))
            elif chance < 0.93:
                owner.commit()
            else:
                owner.restart()

    def finish(self, random=None):
        """Leaves the rest to a replay with a driver for each partition, as in a backtest on that many cores."""
        drivers = []
        for owner in self.owners:
            owner.receive(None)
            inputs = [Unread(owner, source, random) for source in self._sources]
            drivers.append(Driver([Partition([owner.engine], inputs, len(owner.inbox))]))
        coordinator = Coordinator([self.plan], self.size)
        requests = coordinator.next_round()
        while requests:
            requests = coordinator.next_round(
                [driver.turn(request) for driver, request in zip(drivers, requests, strict=True)]
            )
        for owner in self.owners:
            self.results.add(owner.engine.outputs.take())
        return self.results


class ChainTrial:
    def __init__(self, seed, length=60, in_order=False):
        random = Random(seed)
        while not hasattr(self, "plan"):
            self.stages = random_chain(random)
            self.text = text_of(self.stages)
            try:
                self.plan = check(self.text, built_in(), may_be_deployed=True)
            except PlanError as error:
                assert "variable" in str(error), self.text
        # A key's latest time outlives a stream that forgets the key, which only the other interpreter knows.
        lags = [0] if any(stage.forget for stage in self.stages) else [0, 20, 200]
        sources = [stage.name for stage in self.stages if stage.kind == "source"]
        self.inputs = {source: random_records(random, length, in_order, random.choice(lags)) for source in sources}
        self.end = max(record.time or 0 for records in self.inputs.values() for record in records)
        # Where streams of different clocks are joined, only a long silence gives the timers one end.
        if in_order or random.random() < 0.5 or any(s.join and any(a.every for a in s.ancestry) for s in self.stages):
            self.end += 5000 * SECOND

    @cached_property
    def expected(self):
        return ChainInterpreter(self.stages, self.inputs, self.end)

    def run(self, schedule=None, engines=1):
        team = Team(self.plan, self.inputs, self.end, engines)
        if schedule is not None:
            team.stumble(Random(schedule), 60 * engines)
        return team.finish(None if schedule is None else Random(schedule))

    def compare(self, found):
        expected = self.expected
        request = {stage.name: n for n, stage in enumerate(self.stages)}
        for part in ("rows", "firings", "dumps"):
            ours, theirs = getattr(expected, part), getattr(found, part)
            for name in sorted({*ours, *theirs}, key=lambda name: (request[name[0]], repr(name))):
                wanted, got = ours.get(name, []), theirs.get(name, [])
                if part == "rows" and wanted:
                    got = [{field: row[field] for field in wanted[0]} for row in got]
                same = Counter(map(repr, got)) == Counter(map(repr, wanted)) if part == "dumps" else got == wanted
                assert same, f"{self.text}\n{part} of {name}: {_difference(got, wanted)}"
        assert found.refused == expected.refused, self.text
        assert len(set(found.ids)) == len(found.ids), self.text


def _difference(got, wanted):
    same = sum(accumulate((a == b for a, b in zip(got, wanted, strict=False)), min))
    return f"after {wanted[:same][-2:]}\ncame {got[same:][:3]}\nand not {wanted[same:][:3]}"
