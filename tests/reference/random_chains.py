"""Random plans that re-key, join, index and group, and their inputs. Every stream has the fields k, g and v."""

from dataclasses import dataclass, field
from typing import NamedTuple

from tests.reference.rules import SECOND

KEYS = [("k",), ("g",), ("k", "g"), ("g", "k")]
WINDOWS = [
    *[None] * 5,
    *(("SUM", 3), ("LAG", 1), ("FIRST", 2), ("INCREASE", 3)),
    *(("COUNT", "10s"), ("MAX", "7s"), ("SUM", "5s"), ("LAST", "7s"), ("INCREASE", "20s"), ("RATE", "20s")),
]
TOTALS = ["COUNT(*)", "SUM(v)", "MIN(v)", "MAX(v)", "COUNT(DISTINCT v)"]
WHOLE_RATE = "to_integer({} * 10 + 0.4321)"
"""Makes a rate whole, as v is. It stays clear of the next whole number, so that rounding decides nothing."""
WEIGHTS = {"x": 2, "z": -1}
BANDS = [(0, 4, 1), (3, 6, 2)]
HEAD = """VAR zero = 0
DECLARE name STRING KEY, w BIGINT TABLE weights TOPIC 'weights'
DECLARE low BIGINT, high BIGINT, w BIGINT TABLE bands FILE 'bands.csv'
"""


@dataclass
class Rule:
    name: str
    above: int | None
    """The condition is `v > above`, or else `expired`."""
    hold: int
    throttle: int
    until: int | None
    until_hold: int
    each: bool
    dump: tuple | None


@dataclass(eq=False)
class Stage:
    name: str
    kind: str
    """source, select, index, periods or live"""
    keys: tuple = ("k",)
    inputs: tuple = ()
    join: str | None = None
    lookup: str | None = None
    below: int | None = None
    """WHERE v < below"""
    window: tuple | None = None
    counts: bool = False
    """It has a variable, which counts its records and is added to v."""
    shares: bool = False
    """It reads ?zero, which changes no value but makes streams run together."""
    forget: int | None = None
    ttl: int | str | None = None
    total: str | None = None
    every: int = 0
    grace: int = 0
    rollup: bool = False
    rules: list = field(default_factory=list)

    @property
    def rekeys(self):
        return self.kind in ("source", "periods", "live") or self.keys != self.inputs[0].keys

    @property
    def roots(self):
        return {self} if self.rekeys else set().union(*(parent.roots for parent in self.inputs))

    @property
    def ancestry(self):
        return {self}.union(*(parent.ancestry for parent in self.inputs))


class Record(NamedTuple):
    k: str
    time: int | None
    """None for a tombstone."""
    g: str | None = None
    v: int | None = None


def random_chain(random):
    lives = random.choice([[None], [None, None, None, 40, 70], [None, None, 40, 70]])
    stages = [Stage(name, "source", forget=random.choice(lives)) for name in "ab"[: random.randint(1, 2)]]
    for n in range(random.randint(1, 5)):
        stages.append(_stage(random, f"s{n}", stages, lives))
    for stage in stages:
        stage.rules = [_rule(random, f"r{n}", stage) for n in range(random.choice([0, 1, 1, 2]))]
        stage.shares = bool(stage.rules) and stage.roots <= set(stages[:2]) and random.random() < 0.3
        stage.shares &= all(root.kind == "source" for root in stage.roots) and not _crosses(stages)
    return stages


def _crosses(stages):
    return any(s.join and s.inputs[0].roots != s.inputs[1].roots for s in stages)


def _stage(random, name, stages, lives):
    parent = random.choice([*stages, stages[-1], stages[-1]])
    kind = random.choice(
        ["select", "select", "select", "periods", *["live" if parent.kind == "index" else "index"] * 2]
    )
    stage = Stage(name, kind, random.choice([parent.keys, random.choice(KEYS)]), (parent,))
    if kind == "index":
        stage.ttl = random.choice([3, 10, 10, 15, "v", "NONE"])
        return stage
    stage.below, stage.forget = random.choice([None, None, 4, 7]), random.choice(lives)
    if kind == "select":
        stage.window, stage.counts = random.choice(WINDOWS), random.random() < 0.2
        stage.lookup = random.choice([None, None, None, "weights", "bands"])
        if (others := [s for s in stages if _can_join(parent, s, stages)]) and random.random() < 0.6:
            stage.join, stage.inputs = random.choice(["UNION", "+"]), (parent, random.choice(others))
        return stage
    by_time = ["FIRST(v)", "LAST(v)"]
    # These start from the key's earlier periods, which the interpreter keeps for good.
    by_time += [] if stage.forget or any(s.forget for s in parent.ancestry) else ["INCREASE(v)", "RATE(v)"] * 2
    stage.rollup, stage.total = random.random() < 0.25, random.choice(TOTALS + by_time * (kind == "periods"))
    if kind == "periods":
        stage.every, stage.grace = random.choice([5, 10, 30]), random.choice([0, 0, 2, 10])
        # The language doesn't say whether an expiry or a flush comes first when both are due.
        stage.grace += 0.5 * any(ancestor.kind == "index" for ancestor in parent.ancestry)
    return stage


def _can_join(one, other, stages):
    """Not where the language leaves the order of ties open: between two indexes' timers, or two joins' inputs."""
    if one is other or one.keys != other.keys:
        return False
    if one.roots.isdisjoint(other.roots):
        return not _crosses(stages)
    above = one.ancestry | other.ancestry
    return one.roots == other.roots and sum(s.kind == "index" or bool(s.join) for s in above) <= (
        not any(s.join for s in above)
    )


def _rule(random, name, stage):
    each = random.random() < 0.25
    until = None if each else random.choice([None, None, None, 2, 4])
    return Rule(
        name,
        None if stage.kind == "index" and random.random() < 0.5 else random.choice([-1, -1, 0, 1, 2, 5]),
        hold=random.choice([0, 0, 4, 9]),
        throttle=random.choice([0, 0, 12]),
        until=until,
        until_hold=random.choice([0, 3, 11]) if until else 0,
        each=each,
        dump=random.choice([None, None, (-2, 1), (0, 3)]),
    )


def random_records(random, count, in_order=False, lag=0):
    """In order, no two have one time, and there are no tombstones. Otherwise, the key s is `lag` seconds behind."""
    records, now = [], 300
    for _ in range(count):
        now += random.choice([0, 0, 1, 1, 1, 2, 3, 5, 10, 10, 45] if random.random() < 0.97 else [100])
        key = random.choice("ppqqrs")
        if in_order:
            time = (now := now + 1) * SECOND + random.randrange(1, SECOND // 100) * 100
        elif random.random() < 0.05:
            records.append(Record(key, None))
            continue
        else:
            time = (now - random.choice([0, 0, 0, 0, 1, 3, 8]) - lag * (key == "s")) * SECOND
        records.append(Record(key, time, random.choice([*"xxxyyyzz", None]), random.choice([*range(9), None])))
    return records


def text_of(stages):
    lines = [line for stage in stages for line in (_statement(stage), *_rules(stage))]
    return HEAD + "\n".join(lines)


def _statement(stage):
    name, keys = stage.name, ", ".join(stage.keys)
    forget = f" FORGET AFTER {stage.forget}s" if stage.forget else ""
    if stage.kind == "source":
        return f"DECLARE k STRING KEY, ts TIMESTAMP, g STRING, v BIGINT STREAM {name} TOPIC '{name}' TIME ts{forget}"
    source = f" {stage.join} ".join(parent.name for parent in stage.inputs)
    if stage.kind == "index":
        return f"INDEX {name} ON {source} BY {keys} TTL {stage.ttl}{'s' * isinstance(stage.ttl, int)}"
    of = f"{stage.inputs[0].name}." if stage.join == "+" else ""
    where = f" WHERE {of}v < {stage.below}" if stage.below else ""
    if stage.kind != "select":
        labels = ", ".join(f if f in stage.keys else f"MAX({f}) AS {f}" for f in "kg")
        by = f"ROLLUP({keys})" if stage.rollup else keys
        every = f" EVERY {stage.every}s GRACE {stage.grace}s" if stage.every else ""
        total = _whole(stage.total)
        return f"SELECT {labels}, {total} AS v STREAM {name} FROM {source}{where} GROUP BY {by}{every}{forget}"
    value = f"{of}v" + (f" + COALESCE({stage.inputs[1].name}.v, -1)" if of else "")
    value += " + COALESCE(w, 0)" if stage.lookup else ""
    value = _whole(f"{stage.window[0]}({value} : {stage.window[1]})") if stage.window else value
    value += f" + ?{name}" if stage.counts else ""
    on = {"weights": f"{of}g", "bands": f"{of}v BETWEEN low AND high"}.get(stage.lookup)
    lookup = f" LOOKUP {stage.lookup} ON {on}" if on else ""
    by = f" PARTITION BY {', '.join(of + key for key in stage.keys)}" if stage.rekeys else ""
    select = f"SELECT {of}k, {of}g, {value} AS v STREAM {name} FROM {source}{lookup}{where}{by}{forget}"
    if stage.counts:
        return f"VAR {name} = 0 {select}\nRULE tally ON {name} WHEN TRUE DO SET ?{name} = ?{name} + 1"
    return select


def _whole(aggregate):
    return WHOLE_RATE.format(aggregate) if aggregate.startswith("RATE") else aggregate


def _rules(stage):
    for rule in stage.rules:
        parts = [
            f"RULE {rule.name} ON {stage.name} WHEN",
            "expired" if rule.above is None else f"v > {rule.above}",
            "AND ?zero = 0" * stage.shares,
            rule.hold and f"FOR {rule.hold}s",
            rule.until and f"UNTIL v < {rule.until}",
            rule.until_hold and f"FOR {rule.until_hold}s",
            "EACH" * rule.each,
            rule.throttle and f"THROTTLE {rule.throttle}s",
            "DO ALERT 'log'",
            rule.dump and ", DUMP {} TO {}".format(*rule.dump),
        ]
        yield " ".join(filter(None, parts))
