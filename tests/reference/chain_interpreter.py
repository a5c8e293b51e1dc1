"""What a chain means. Each stream is worked out whole, as a list, from its parents' lists. It imports no Tocsin."""

from collections import Counter, defaultdict
from itertools import count
from typing import NamedTuple

from tests.reference.chain_rules import Judge
from tests.reference.random_chains import BANDS, SECOND, WEIGHTS

EXPIRY, FORGETTING = range(2)


class Event(NamedTuple):
    clock: int
    slot: tuple
    """Orders the events of one clock: timers by key, then records."""
    key: tuple
    time: int | None
    fields: dict | None = None
    """None for a record that was filtered out, which still moves its key's time."""
    kind: str = "record"
    """Or forgotten, or tombstone, which an index passes on as retired."""
    hidden: bool = False
    """An index took the record, and a WHERE after it didn't."""


class Stream(NamedTuple):
    events: list
    end: int
    """Its clock when the input is over."""
    forget: int | None
    root_forget: int | None
    stands: bool = False


def timer(deadline, key, kind):
    return deadline + 1, (0, key.count(None), key, kind), key


def in_turn(events):
    return sorted(events, key=lambda event: (event.clock, event.slot))


def records(events):
    return [event for event in events if event.fields is not None]


class ChainInterpreter:
    def __init__(self, stages, inputs, end):
        self.rows = defaultdict(list)
        """By stream and key."""
        self.firings = defaultdict(list)
        """By stream, rule and key."""
        self.dumps = defaultdict(list)
        self.refused = Counter()
        self.happened = Counter()
        self._streams = {}
        for stage in stages:
            parents = [self._streams[parent] for parent in stage.inputs]
            stream = getattr(self, f"_{stage.kind}")(stage, *(parents or (inputs[stage.name], end)))
            self._streams[stage] = stream
            for event in records(stream.events):
                self.rows[stage.name, event.key].append(event.fields)
            for rule in stage.rules:
                for key in {event.key for event in stream.events}:
                    judge = Judge(rule, stream.stands, self.happened)
                    judge.run([event for event in stream.events if event.key == key], stream.end)
                    self.firings[stage.name, rule.name, key] = judge.firings
                    self.dumps[stage.name, rule.name, key] = judge.dumps

    def _source(self, stage, given, end):
        events, clock = [], 0
        for k, time, g, v in given:
            clock = max(clock, time or 0)
            events.append(Event(clock, (), (k,), time, *([{"k": k, "g": g, "v": v}] if time else [None, "tombstone"])))
        return _root(events, end, stage.forget)

    def _select(self, stage, stream, other=None):
        if stage.join:
            stream = (_union if stage.join == "UNION" else _pair)(stage, stream, other)
        stream = _changed(stream, lambda fields: _looked_up(stage, fields) if _passes(stage, fields) else None)
        if stage.rekeys:
            stream = _root(self._rekeyed(stage, stream), stream.end, stage.forget or stream.forget)
        elif stage.forget:
            events = _with_forgetting(stream.events, records(stream.events), stage.forget, stream.end)
            stream = stream._replace(events=events, forget=stage.forget)
        events, samples, slots, latest = [], defaultdict(list), defaultdict(list), {}
        for event in stream.events:
            key = event.key
            _follow(latest, event)
            if event.kind == "forgotten":
                samples[key], slots[key] = [], []
            if fields := event.fields:
                value = fields["sum"]
                if stage.window:
                    samples[key].append((event.time, latest[key], value))
                    value = _window(*stage.window, samples[key])
                earlier = len(set(slots[key]) - {(event.clock, event.slot)}) if stage.counts else 0
                slots[key].append((event.clock, event.slot))
                event = event._replace(fields={"k": fields["k"], "g": fields["g"], "v": _plus(value, earlier)})
            events.append(event)
        return stream._replace(events=events)

    def _rekeyed(self, stage, stream):
        return [e._replace(key=key) for e in records(stream.events) for key in self._keys_of(stage, e.fields)]

    def _keys_of(self, stage, fields):
        key = tuple(fields[name] for name in stage.keys)
        if None in key and (stage.rollup or stage.keys != stage.inputs[0].keys):
            self.refused[stage.name, "NULL"] += 1
            return []
        return [key[:n] + (None,) * (len(key) - n) for n in range(len(key), -1 if stage.rollup else len(key) - 1, -1)]

    def _index(self, stage, stream):
        if stage.rekeys:
            stream = _root(self._rekeyed(stage, stream), stream.end, stream.forget)
        events, entries = [], {}

        def expire(until):
            for key, (_, expiry) in sorted(entries.items(), key=lambda item: item[1][1][:2]):
                if expiry[:2] < until:
                    self.happened["expiry"] += 1
                    events.append(expiry)
                    del entries[key]

        for event in stream.events:
            event = event._replace(hidden=False)
            expire(min(event[:2], (stream.end, (2,))))
            key, fields = event.key, event.fields
            if event.kind != "record":
                event = event._replace(kind=event.kind.replace("tombstone", "retired"))
                self.happened[f"entry {event.kind}"] += bool(entries.pop(key, None))
            elif fields and key in entries and event.time < entries[key][0]:
                self.happened["older than the entry"] += 1
                event = event._replace(fields=None)
            elif fields:
                seconds = {"v": 120 if fields["v"] is None else max(fields["v"], 0), "NONE": 10**9}
                ttl = seconds.get(stage.ttl, stage.ttl) * SECOND
                expiry = Event(*timer(event.clock + ttl, key, EXPIRY), event.time + ttl, fields | {"expired": True})
                entries[key] = event.time, expiry
                event = event._replace(fields=fields | {"expired": False})
            events.append(event)
        expire((stream.end, (2,)))
        return stream._replace(events=events, stands=True)

    def _periods(self, stage, stream):
        every, open_for = stage.every * SECOND, (stage.every + stage.grace) * SECOND
        groups = defaultdict(list)
        for event in self._rekeyed(stage, _changed(stream, lambda fields: fields if _passes(stage, fields) else None)):
            start = event.time // every * every
            if event.clock > start + open_for:
                self.refused[stage.name, "late"] += 1
            else:
                groups[start, event.key.count(None), event.key].append(event.fields)
        events = [
            Event(start, (), key, start, _totals(stage, key, members) | {"window_start": start})
            for (start, _, key), members in sorted(groups.items())
        ]
        first_open = next(start for start in count(0, every) if start + open_for >= stream.end)
        return _root(events, first_open, stage.forget or stream.forget)

    def _live(self, stage, stream):
        events, entries, ahead = [], {}, defaultdict(int)
        for event in stream.events:
            if event.kind == "record" and not event.fields:
                continue
            if event.fields:
                ahead[event.key] = event.time - event.clock
            time = event.clock + ahead[event.key] - (event.kind == "forgotten")
            before, _ = entries.pop(event.key, ([], None))
            alive = event.fields and not event.fields["expired"] and _passes(stage, event.fields)
            after = self._keys_of(stage, event.fields) if alive else []
            entries[event.key] = after, event.fields
            self.happened["entry moved"] += bool(before and after and before != after)
            for key in [key for key in before if key not in after] + after:
                members = [fields for keys, fields in entries.values() if key in keys]
                events.append(Event(event.clock, (), key, time, _totals(stage, key, members)))
        return _root(events, stream.end, stage.forget or stream.forget)._replace(stands=True)


def _follow(latest, event):
    if event.kind == "forgotten":
        latest.pop(event.key, None)
    elif event.time is not None:
        latest[event.key] = max(latest.get(event.key, 0), event.time)


def _root(events, end, forget):
    events = [event._replace(slot=(1, n)) for n, event in enumerate(events)]
    return Stream(_with_forgetting(events, records(events), forget, end), end, forget, forget)


def _with_forgetting(events, sightings, seconds, end):
    events = [event for event in events if event.kind != "forgotten"]
    for n, seen in enumerate(sightings if seconds else ()):
        gone = Event(*timer(seen.clock + seconds * SECOND, seen.key, FORGETTING), None, None, "forgotten")
        if gone.clock <= end and not any(e.key == seen.key and e[:2] < gone[:2] for e in sightings[n + 1 :]):
            events.append(gone)
    return in_turn(events)


def _merged(stage, first, second):
    """The events of both, each with whether it is the first's. That one wins ties."""
    apart = stage.inputs[0].roots != stage.inputs[1].roots
    events = [
        (e._replace(slot=(1, side, *e.slot[1:])) if apart and e.slot[0] else e, side == 0)
        for side, stream in enumerate([first, second])
        for e in stream.events
    ]
    return sorted(events, key=lambda pair: pair[0][:2])


def _union(stage, left, right):
    events, end = [event for event, _ in _merged(stage, left, right)], max(left.end, right.end)
    forget = max(left.root_forget or 0, right.root_forget or 0) or None
    sightings = [event for event in events if event.slot[0] and event.kind == "record"]
    return Stream(_with_forgetting(events, sightings, forget, end), end, forget, forget)


def _pair(stage, left, right):
    events, partners = [], {}
    for event, is_right in _merged(stage, right, left):
        if not is_right:
            partner = partners.get(event.key)
            events.append(event._replace(fields=event.fields and event.fields | {"partner": partner}))
        elif event.kind != "record":
            partners.pop(event.key, None)
        elif event.fields:
            partners[event.key] = event.fields["v"]
    return left._replace(events=events)


def _changed(stream, change):
    events = [e._replace(fields=change(e.fields), hidden=stream.stands) if e.fields else e for e in stream.events]
    return stream._replace(events=events)


def _passes(stage, fields):
    return not stage.below or (fields["v"] is not None and fields["v"] < stage.below)


def _looked_up(stage, fields):
    value = fields["v"]
    bands = [weight for low, high, weight in BANDS if value is not None and low <= value <= high]
    weight = {"weights": WEIGHTS.get(fields["g"], 0), "bands": bands[-1] if bands else 0}.get(stage.lookup, 0)
    partner = fields.get("partner", 0)
    return fields | {"sum": _plus(value, weight + (-1 if partner is None else partner))}


def _plus(value, more):
    return None if value is None else value + more


def _window(name, width, samples):
    if name == "LAG":
        return samples[-2][2] if samples[1:] else None
    if isinstance(width, int):
        return _aggregate(name, [value for _, _, value in samples[-width:]]) if len(samples) >= width else None
    span, now = int(width[:-1]) * SECOND, samples[-1][1]
    return _aggregate(name, [value for time, dated, value in samples if time > dated - span and dated > now - span])


def _aggregate(name, values):
    values = [value for value in values if value is not None]
    if name == "COUNT":
        return len(values)
    return {"SUM": sum, "MIN": min, "MAX": max, "LAST": lambda all: all[-1]}[name](values) if values else None


def _totals(stage, key, members):
    name, _, operand = stage.total.rstrip(")").partition("(")
    values = [1 if operand == "*" else member["v"] for member in members]
    labels = {field: _aggregate("MAX", [member[field] for member in members]) for field in "kg"}
    total = _aggregate(name, set(values) if "DISTINCT" in operand else values)
    return labels | dict(zip(stage.keys, key, strict=True)) | {"v": total}
