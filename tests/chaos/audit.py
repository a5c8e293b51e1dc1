"""What must hold after a storm: by a replay, and by counts that share no code with Tocsin."""

import json
import time
from collections import Counter, defaultdict
from contextlib import suppress
from datetime import datetime
from itertools import zip_longest

import fastavro

from tests.chaos import life_cycle
from tests.chaos.joins import check_join
from tests.chaos.load import CLIMB_MS, GRACE_MS, LAST_SITE, MARK, OUTPUTS, PARTITIONS, PERIOD_MS
from tests.chaos.patience import wait_for
from tests.chaos.replay import Replay, committed, engine_state, waiting_effects
from tests.reference.sequences import Sequence, Step
from tests.support.counting import by_key
from tests.support.fragile import UNLUCKY
from tests.support.topics import decode
from tests.support.workers import files_in

GROUPS = {"tallies": "k", "totals": "site"}
"""The key of each stream of periods. The second is not the topic's, so its records go through the shuffle."""
SUSPECT_MS, REPLACED_MS = 5000, 60_000
"""How far after its arrival a record must be dated to move no clock, and to be dated at its arrival instead."""
TRUSTED_MS = 60_000
"""Such records do move the clock once a partition has had no others for this long."""
SHUFFLE_WAITS_MS = 28_000
"""A shuffle waits 30 s for a partition. This leaves a little for the time that a worker takes to see a record."""


def await_calm(app, archive, oncall, responder, workers):
    """The workers that are left must get through all that there is by themselves, and tell of their troubles."""

    def shared():
        assert all(worker.running for worker in workers), "a worker has exited"
        shares = sorted(number for worker in workers for number in worker.partitions)
        return shares == list(range(app.kafka.partitions(app.input)))

    def flushed():
        time.sleep(1)
        return all(sum(r["n"] for _, r in _output(app, name)) + len(_late(app, name)) >= count for name in GROUPS)

    def paged():
        time.sleep(2)
        return not life_cycle.problems(life_cycle.gather(app, responder, _firings(app)))

    try:
        wait_for(shared, "the workers to share the partitions")
        wait_for(lambda: committed(app) == app.kafka.ends(app.input), "the input to be committed")
        source = _Input(app, archive)
        count = sum(record["site"] != LAST_SITE for record in source.records)
        wait_for(flushed, "the groups to flush")
        troubles = {"tocsin_input_gap"} if source.gaps else set()
        troubles |= {"tocsin_plugin_failing" for record in source.records if record["v"] == UNLUCKY}
        troubles |= {"tocsin_delivery_failing" for _ in app.stored("failed")}
        wait_for(lambda: troubles <= {notice["rule"] for notice in oncall.accepted}, f"notices of {troubles}")
        wait_for(lambda: oncall.pings, "a heartbeat")
        with suppress(AssertionError):  # The check says what is missing.
            wait_for(paged, "groups and escalations", patience=90)
        wait_for(lambda: not waiting_effects(app), "the deliveries")
    except AssertionError as error:
        return [f"recovery: {error}"]
    return []


def check(app, archive, hook, responder, written, rescalings, say):
    """`written` has the time at which each record was in Kafka, by its partition and offset."""
    source = _Input(app, archive)
    firings = _firings(app)
    outputs = {name: _output(app, name) for name in OUTPUTS}
    dumps, log = files_in(app.folder / "store" / app.name), app.kafka.read(f"{app.name}.state")
    say(
        f"{len(source.records)} records, {sum(written[r['place']] - r['time'] > 3000 for r in source.records)} of them "
        f"over 3 s old when written; late { ({name: len(_late(app, name)) for name in GROUPS}) }; "
        f"{sum(end - start for _, start, end in source.gaps)} aged out in {len(source.gaps)} gaps; "
        f"{sum(r['v'] == UNLUCKY for r in source.records)} made the plugin raise; "
        f"{len(app.stored('failed'))} notices set aside; "
        f"{sum(map(len, outputs.values()))} outputs; "
        f"{len(dumps)} dumps; firings {dict(Counter(firing['rule'] for firing in firings))}; "
        f"{len(hook.accepted)} deliveries and {len(hook.requests) - len(hook.accepted)} refusals; "
        f"{len(log)} state records are left of {sum(app.kafka.ends(f'{app.name}.state').values())} offsets"
    )
    problems = [*_counts(app, source, outputs, firings), *_alerts(app, hook, firings)]
    evidence = life_cycle.gather(app, responder, firings)
    say(f"alerts {life_cycle.tally(evidence)}")
    arrivals = {(r["k"], r["seq"]): min(r["arrival"], written[r["place"]]) for r in reversed(source.records)}
    problems += life_cycle.problems(evidence, arrivals)
    problems += _climbs(source, outputs["climbs"])
    for name in GROUPS:
        problems += _groups(app, source, name, outputs[name], written, rescalings)
    problems += check_join(source.records, outputs["met"], _late(app, "met"), written)
    if unfounded := [gap for gap in source.gaps if (gap[0], gap[2]) not in archive.cuts]:
        problems.append(f"gaps: the app skipped records that were still there: {unfounded}")
    if archive.cuts:
        archive.put_back()
    replay = Replay(app)
    if replay.failure:
        return [*problems, f"replayed firings: {replay.failure}"]
    for name in OUTPUTS:
        problems += _differences(f"replayed outputs of {name}", by_key(outputs[name]), by_key(replay.outputs[name]))
    problems += _differences("replayed dumps", dumps, replay.dumps)
    return [*problems, *_differences("replayed state", engine_state(log), replay.state)]


class _Input:
    """All records that were written, but for those in the gaps that the app has journalled."""

    def __init__(self, app, archive):
        self.records, self.bad, watermarks, trusted_from = [], Counter(), Counter(), {}
        journal = app.kafka.read(f"{app.name}.journal")
        self.gaps = [
            (message.partition(), entry["offsets"][app.input], gap["offset"])
            if gap["partition"] is None
            else (gap["partition"], gap["start"], gap["offset"])
            for message, entry in zip(journal, decode("journal", journal), strict=True)
            if "cause" in (gap := entry["choice"])
        ]
        gone = {(partition, offset) for partition, start, end in self.gaps for offset in range(start, end)}
        for message in (m for m in archive.messages() if (m.partition(), m.offset()) not in gone):
            record = json.loads(message.value()) | {"k": message.key().decode()}
            if record["v"] == "bad":
                self.bad[message.partition(), message.offset()] = 1
                continue
            partition, arrival = message.partition(), message.timestamp()[1]
            if record["ts"] - arrival <= SUSPECT_MS:
                trusted_from.pop(partition, None)
            else:
                trusted_from.setdefault(partition, arrival + TRUSTED_MS)
            if arrival >= trusted_from.get(partition, 0):
                watermarks[partition] = max(watermarks[partition], min(record["ts"], arrival))
            time = arrival if record["ts"] - arrival > REPLACED_MS else record["ts"]
            record["arrival"] = arrival
            self.records.append(
                record | {"time": time, "clock": watermarks[partition], "place": (partition, message.offset())}
            )
        self.records.sort(key=lambda record: record["sent"])
        self.of_key = by_key((record["k"], record) for record in self.records)
        assert len(self.of_key) >= PARTITIONS


def _counts(app, source, outputs, firings):
    values = {key: [record["v"] for record in records] for key, records in source.of_key.items()}
    # From the topic, since the load's own producer may repeat a record when a broker dies.
    numbers = {key: [record["seq"] for record in records] for key, records in source.of_key.items()}
    yield from _differences(
        "counted variables and windows",
        by_key((key, (r["seq"], r["before"], r["five"])) for key, r in outputs["counted"]),
        {key: [(numbers[key][n], n, _last(5, vs, n)) for n in range(len(vs))] for key, vs in values.items()},
    )

    yield from _differences(
        "counted plugin failures",
        by_key((key, r["tried"]) for key, r in outputs["counted"]),
        {key: [None if v == UNLUCKY else v for v in vs] for key, vs in values.items()},
    )

    marks = [firing for firing in firings if firing["rule"] == "mark"]
    yield from _differences(
        "counted firings",
        by_key((json.loads(firing["key"])["k"], json.loads(firing["record"])["seq"]) for firing in marks),
        {key: [seq for seq in seqs if seq % MARK == 0] for key, seqs in numbers.items()},
    )
    yield from _differences(
        "counted dumps",
        {key: sorted(_marked_in(app.folder / "store" / app.name / key)) for key in values},
        {
            key: sorted(seqs[max(n - 3, 0) : n + 2] for n, seq in enumerate(seqs[:-1]) if seq % MARK == 0)
            for key, seqs in numbers.items()
        },
    )

    # Only the order of different senders is the shuffle's to choose.
    yield from _differences(
        "counted shuffle",
        by_key(((site, r["k"]), (r["seq"], r["v"])) for site, r in outputs["sites"]),
        by_key(((r["site"], r["k"]), (r["seq"], r["v"])) for r in source.records),
    )
    sites = by_key(outputs["sites"])
    values = {site: [record["v"] for record in records] for site, records in sites.items()}
    yield from _differences(
        "counted windows after the shuffle",
        {site: [record["four"] for record in records] for site, records in sites.items()},
        {site: [_last(4, vs, n) for n in range(len(vs))] for site, vs in values.items()},
    )

    letters = [letter for letter in app.stored("dead-letters") if letter["reason"] != "late"]
    yield from _differences("counted dead letters", Counter((x["partition"], x["offset"]) for x in letters), source.bad)


def _climbs(source, matches):
    steps = [
        Step("low", lambda record, _: record["v"] < 40, times=2),
        Step("top", lambda record, _: record["v"] > 90, times=0),
        Step("high", lambda record, taken: record["v"] > taken["low"]["v"] + 40),
    ]
    climb = Sequence(steps, CLIMB_MS)
    for record in source.records:
        climb.feed(record["k"], record)
    yield from _differences(
        "counted sequences",
        by_key((key, match["seq"]) for key, match in matches),
        by_key((key, [record["seq"] for record in records]) for key, _, records in climb.matches),
    )


def _groups(app, source, name, flushes, written, rescalings):
    """Each record is in its group's one flush, unless it is a dead letter. Only one that may be late can be that."""
    key, groups, may_be_late = GROUPS[name], defaultdict(list), Counter()
    for record in (record for record in source.records if record["site"] != LAST_SITE):
        period = record["time"] // PERIOD_MS
        groups[record[key], period].append(record["v"])
        closes = (period + 1) * PERIOD_MS + GRACE_MS
        left_behind = key != "k" and written[record["place"]] - SHUFFLE_WAITS_MS > closes
        # A rescaling mixes the keys of a partition that is behind with those of others, and they share one clock.
        delivered = written[record["place"]]
        mixed = delivered > closes and any(began < delivered and closes < ended for began, ended in rescalings)
        may_be_late[record[key], period, record["v"]] += record["clock"] > closes or left_behind or mixed
    lost = []
    for letter in _late(app, name):
        group, value = (
            (json.loads(letter["key"])[key], letter["timestamp"] // PERIOD_MS),
            json.loads(letter["value"])["v"],
        )
        may_be_late[*group, value] -= 1
        if may_be_late[*group, value] < 0:
            lost.append(letter)
        if value in groups[group]:
            groups[group].remove(value)
    if lost:
        yield f"counted lateness of {name}: {len(lost)} records should not have been late, such as {lost[0]}"
    yield from _differences(
        f"counted groups of {name}",
        by_key(((group, _period(r["window_start"])), (r["n"], r["total"])) for group, r in flushes),
        {group: [(len(vs), sum(vs))] for group, vs in groups.items() if vs},
    )


def _alerts(app, hook, firings):
    """Every rule that leaves a firing alerts. Only archiving cancels an alert, and never the end of a sent one.

    A notice may be on the failed list instead, but only one that the sink has refused for its key.
    """
    firings = [firing for firing in firings if firing["rule"] not in life_cycle.RULES]
    failed = {failure["subject"] for failure in app.stored("failed")}
    if unfounded := failed - {request.json["id"] for request in hook.requests if request.status == 403}:
        yield f"alerts: {len(unfounded)} were set aside though the sink would have taken them, such as {min(unfounded)}"
    first = {}
    for notice in hook.accepted:
        if first.setdefault(notice["id"], notice)["record"] != notice["record"]:
            yield f"alerts: one was sent as {first[notice['id']]} and as {notice}"
            break
    changes = decode("rule-change", app.kafka.read(f"{app.name}.rules"))
    archived = {change["name"]: change["rule_version"] for change in changes if change["kind"] == "archive"}
    due = [
        firing
        for firing in firings
        if {firing["id"], firing["episode"]} & first.keys()
        or (firing["rule_version"] or 0) >= archived.get(firing["rule"], 0)
    ]
    # The end of an alert whose start was set aside has nothing to resolve.
    unsent = failed - first.keys()
    due = [firing for firing in due if firing["id"] in first or not {firing["id"], firing["episode"]} & unsent]
    yield from _differences(
        "alerts",
        by_key(((n["stream"], *n["key"].values()), (n["id"], n["status"], n["record"])) for n in first.values()),
        by_key(
            ((f["stream"], *json.loads(f["key"]).values()), (f["id"], f["status"], json.loads(f["record"])))
            for f in due
        ),
    )
    if invented := {request.json["id"] for request in hook.requests} - {firing["id"] for firing in firings}:
        yield f"alerts: {len(invented)} are not in the firings topic, such as {min(invented)}"


def _differences(check, found, expected):
    if not expected:
        yield f"{check}: there is nothing to compare"
    if keys := [key for key in {**expected, **found} if found.get(key) != expected.get(key)]:
        place, ours, theirs = keys[0], found.get(keys[0]), expected.get(keys[0])
        while type(ours) is type(theirs) and isinstance(ours, list | dict) and ours and theirs:
            if isinstance(ours, list):
                parts = enumerate(zip_longest(ours, theirs))
            else:
                parts = ((name, (ours.get(name), theirs.get(name))) for name in ours | theirs)
            step, (ours, theirs) = next(((n, pair) for n, pair in parts if pair[0] != pair[1]), ("", ("more", "less")))
            place = f"{place} {step}"
        yield f"{check}: {len(keys)} of {len(expected)} differ; at {place} is {ours!r:.300} and not {theirs!r:.300}"


def _firings(app):
    return [firing for firing in decode("firing", _in_order(app, "firings")) if firing["stream"] and firing["listed"]]


def _output(app, name):
    return [(m.key().decode(), json.loads(m.value())) for m in _in_order(app, name)]


def _in_order(app, name):
    """Gives a topic's messages as they were written, since a key changes its partition at a rescaling."""
    return sorted(app.kafka.read(f"{app.name}.{name}"), key=lambda message: message.timestamp()[1])


def _late(app, stream):
    return [letter for letter in app.stored("dead-letters") if (letter["stream"], letter["reason"]) == (stream, "late")]


def _marked_in(folder):
    """The numbers of the records in each finished dump of the rule `mark`."""
    for path in folder.glob("counted_mark_dump_*.avro"):
        with path.open("rb") as file:
            yield [record["seq"] for record in fastavro.reader(file)]


def _last(width, values, n):
    return sum(values[n + 1 - width : n + 1]) if n + 1 >= width else None


def _period(text):
    return round(datetime.fromisoformat(text).timestamp() * 1000) // PERIOD_MS
