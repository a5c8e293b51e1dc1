"""What a chain means. Each stream is worked out whole, as a list, from its parents' lists. It imports no Tocsin."""

import math
from collections import Counter, defaultdict
from datetime import timedelta
from functools import partial
from itertools import count

from tests.reference import windows
from tests.reference.chain_events import (
    EXPIRY,
    Event,
    Stream,
    afresh,
    as_it_came,
    follow,
    records,
    root,
    timer,
    with_forgetting,
)
from tests.reference.chain_rules import RuleRun
from tests.reference.model import Window
from tests.reference.random_chains import BANDS, WEIGHTS
from tests.reference.rules import SECOND
from tests.reference.scalars import micros
from tests.reference.windows import Sample, by_time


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
                    run = RuleRun(rule, stream, key, self.happened)
                    self.firings[stage.name, rule.name, key] = run.firings
                    self.dumps[stage.name, rule.name, key] = run.dumps

    def _source(self, stage, given, end):
        events, clock = [], 0
        for k, time, g, v in given:
            clock = max(clock, time or 0)
            events.append(Event(clock, (), (k,), time, *([{"k": k, "g": g, "v": v}] if time else [None, "tombstone"])))
        return root(events, end, stage.forget)

    def _select(self, stage, stream, other=None):
        if stage.join:
            stream = (_union if stage.join == "UNION" else _pair)(stage, stream, other)
        stream = _changed(stream, lambda fields: _looked_up(stage, fields) if _passes(stage, fields) else None)
        if stage.rekeys:
            stream = root(self._rekeyed(stage, stream), stream.end, stage.forget or stream.forget, _moved(stage))
        elif stage.forget:
            events = with_forgetting(stream.events, records(stream.events), stage.forget, stream.end)
            stream = stream._replace(events=events, forget=stage.forget)
        window = stage.window and _window(*stage.window)
        events, samples, slots, latest = [], defaultdict(tuple), defaultdict(frozenset), {}
        for event in stream.events:
            key = event.key
            follow(latest, event)
            if event.kind == "forgotten":
                samples[key], slots[key] = (), frozenset()
            if fields := event.fields:
                samples[key] += (Sample(event.time, fields["sum"]),)
                event = event._replace(
                    fields=_selected(fields, window, len(slots[key] - {event.turn}), samples[key], latest[key])
                )
                slots[key] |= {event.turn} if stage.counts else set()
            state = window, len(slots[key]), samples[key], latest.get(key, 0)
            events.append(event._replace(compute=partial(_selected_again, event.compute, *state)))
        widths = {micros(window.width)} if window and isinstance(window.width, timedelta) else set()
        return stream._replace(events=events, widths=stream.widths | widths)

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
            stream = root(self._rekeyed(stage, stream), stream.end, stream.forget)
        events, entries = [], {}

        def expire(until):
            for key, (_, expiry) in sorted(entries.items(), key=lambda item: item[1][1].turn):
                if expiry.turn < until:
                    self.happened["expiry"] += 1
                    events.append(expiry)
                    del entries[key]

        for event in afresh(stream.events):
            event = event._replace(hidden=False, empty=False)
            expire(min(event.turn, (stream.end, (2,))))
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
                expiry = Event(
                    *timer(event.clock + ttl, key, EXPIRY), key, event.time + ttl, fields | {"expired": True}
                )
                entries[key] = event.time, expiry
                event = event._replace(fields=fields | {"expired": False})
            events.append(event)
        expire((stream.end, (2,)))
        return Stream(afresh(events), stream.end, stream.forget, stream.root_forget, "index")

    def _periods(self, stage, stream):
        every, open_for = stage.every * SECOND, (stage.every + stage.grace) * SECOND
        groups = defaultdict(list)
        for event in self._rekeyed(stage, _changed(stream, lambda fields: fields if _passes(stage, fields) else None)):
            start = event.time // every * every
            if event.clock > start + open_for:
                self.refused[stage.name, "late"] += 1
            else:
                groups[start, event.key.count(None), event.key].append(event)
        events, earlier = [], defaultdict(list)
        for (start, _, key), members in sorted(groups.items()):
            events.append(
                Event(start, (), key, start, _totals(stage, key, members, earlier[key]) | {"window_start": start})
            )
            earlier[key] += members
        first_open = next(start for start in count(0, every) if start + open_for >= stream.end)
        flushes = root(events, first_open, stage.forget or stream.forget, "periods")
        return flushes._replace(every=every, empty_period=lambda key: _totals(stage, key, []))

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
            entries[event.key] = after, event
            self.happened["entry moved"] += bool(before and after and before != after)
            for key in [key for key in before if key not in after] + after:
                members = [entry for keys, entry in entries.values() if key in keys]
                events.append(Event(event.clock, (), key, time, _totals(stage, key, members), empty=not members))
        return root(events, stream.end, stage.forget or stream.forget, "live")


def _moved(stage):
    """The kind of a stream that has a new key, or is a UNION."""
    return "flushes" if any(ancestor.every for ancestor in stage.ancestry) else "plain"


def _merged(stage, first, second):
    """The events of both, each with whether it is the first's. That one wins ties."""
    apart = stage.inputs[0].roots != stage.inputs[1].roots
    events = [
        (e._replace(slot=(1, side, *e.slot[1:])) if apart and not e.is_timer else e, side == 0)
        for side, stream in enumerate([first, second])
        for e in stream.events
    ]
    return sorted(events, key=lambda pair: pair[0].turn)


def _union(stage, left, right):
    events, end = [event for event, _ in _merged(stage, left, right)], max(left.end, right.end)
    forget = max(left.root_forget or 0, right.root_forget or 0) or None
    sightings = [event for event in events if not event.is_timer and event.kind == "record"]
    return Stream(afresh(with_forgetting(events, sightings, forget, end)), end, forget, forget, _moved(stage))


def _pair(stage, left, right):
    def paired(partner, fields):
        return fields | {"partner": partner}

    events, partners, computes = [], {}, {}
    for event, is_right in _merged(stage, right, left):
        if not is_right:
            computes[event.key] = event.compute
        elif event.kind == "change" or (event.kind == "record" and not event.fields):
            continue
        else:
            partners[event.key] = event.fields and event.fields["v"]
            event = Event(*event.turn, event.key, None, kind="change", compute=computes.get(event.key, as_it_came))
        events.append(_with_change(event, partial(paired, partners.get(event.key))))
    return left._replace(events=events)


def _changed(stream, change):
    events = [_with_change(e._replace(hidden=stream.stands) if e.fields else e, change) for e in stream.events]
    return stream._replace(events=events)


def _with_change(event, change):
    def compute(again):
        fields = event.compute(again)
        return fields and change(fields)

    return event._replace(fields=event.fields and change(event.fields), compute=compute)


def _passes(stage, fields):
    return not stage.below or (fields["v"] is not None and fields["v"] < stage.below)


def _looked_up(stage, fields):
    value = fields["v"]
    bands = [weight for low, high, weight in BANDS if value is not None and low <= value <= high]
    weight = {"weights": WEIGHTS.get(fields["g"], 0), "bands": bands[-1] if bands else 0}.get(stage.lookup, 0)
    partner = fields.get("partner", 0)
    return fields | {"sum": _plus(value, weight + (-1 if partner is None else partner))}


def _selected(fields, window, variable, samples, latest, newest=None):
    value = _whole(window, windows.evaluate(window, samples, latest, newest)) if window else fields["sum"]
    return {"k": fields["k"], "g": fields["g"], "v": _plus(value, variable)}


def _selected_again(compute, window, variable, samples, latest, again):
    fields = compute(again)
    return fields and _selected(fields, window, variable, samples, max(latest, again.moment), again.newest)


def _plus(value, more):
    return None if value is None else value + more


def _window(name, width):
    return Window(name, None, width if isinstance(width, int) else timedelta(seconds=int(width[:-1])))


def _whole(window, value):
    """As WHOLE_RATE does in the plan."""
    return math.trunc(value * 10 + 0.4321) if window.aggregate == "RATE" and value is not None else value


def _totals(stage, key, members, earlier=()):
    """`members` are the events of a group's records, and `earlier` those of the key's periods before it."""
    name, _, operand = stage.total.rstrip(")").partition("(")
    total = Window(name, None, 0, distinct="DISTINCT" in operand)

    def samples(events):
        return by_time(Sample(event.time, 1 if operand == "*" else event.fields["v"]) for event in events)

    value = windows.total(total, samples(members), samples(earlier)) if members else windows.of_nothing(total)
    labels = {field: max(filter(None, (member.fields[field] for member in members)), default=None) for field in "kg"}
    return labels | dict(zip(stage.keys, key, strict=True)) | {"v": _whole(total, value)}
