"""This module checks the stream algebra, which is what follows FROM."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction

from tocsin.language import limits
from tocsin.language.check.joins import check_key_masks, check_key_names, common_type, pair, union
from tocsin.language.check.keys import as_events
from tocsin.language.check.names import Parts, Record, value_at, whole_record, width_of
from tocsin.language.check.operators import widened
from tocsin.language.check.scope import Scope, checked_interval
from tocsin.language.errors import Mistake, Place, unknown_word
from tocsin.language.model.expressions import Expression, FieldValue, Reduction, fingerprint, largest_size
from tocsin.language.model.relations import derived, field_like
from tocsin.language.model.streams import Column, Feed, Pick, Rearranged, Select, Shape, Stream, samples
from tocsin.language.syntax import tree
from tocsin.plugin import DAY, SECOND, Type

_REDUCERS = {"MIN": "MIN", "MAX": "MAX", "AVG": "AVG", "SUM": "SUM", "SUMC": "SUM"}
_ONE = Fraction(1)


@dataclass(frozen=True)
class _Blueprint:
    """A blueprint describes the result of an operator, before `_build` names it and makes it a stream."""

    shape: Shape
    feeds: Sequence[Feed]
    interval: Fraction | None
    columns: Sequence[tuple[str | None, Expression, int | None]]
    """Each column has a name, a value of its type, and its `Column.first`."""
    start: int | None = None


def check_from(node: tree.Node, streams: Mapping[str, Stream], scope: Scope, depth: int = 0) -> Record:
    """Returns the record that a FROM yields. Equal operators share one stream, through `scope.operators`."""
    if isinstance(node, tree.Name):
        return whole_record(streams[node.text])
    assert isinstance(node, tree.StreamOperator)
    if depth >= limits.NESTING:
        raise Mistake(node.place, f"a FROM nests at most {limits.NESTING} deep", "split it over two SELECTs")
    operands = [check_from(operand, streams, scope, depth + 1) for operand in node.operands]
    inputs = [operand.stream for operand in operands]
    scope.count_terms(node.place, sum(len(stream.columns) for stream in inputs))
    if node.symbol == "UNION" or (node.symbol == "+" and not all(operand.interval for operand in inputs)):
        a, b = (as_events(operand, scope) for operand in inputs)
        stream: Stream = (union if node.symbol == "UNION" else pair)(a, b, node.place, scope)
    elif node.symbol in "+#>@-&%":
        stream = _build(_blueprint(node, inputs, scope), node)
    else:
        stream = _reducer(node, inputs[0])
    if len(scope.operators) == limits.STREAMS:
        raise Mistake(node.place, f"a plan has at most {limits.STREAMS} operators in its FROMs")
    return Record(scope.operators.setdefault(stream.name, stream), _parts(node.symbol, operands), "the FROM record")


def _blueprint(node: tree.StreamOperator, inputs: list[Stream], scope: Scope) -> _Blueprint:
    stream, place = inputs[0], node.place
    if node.symbol == ">":
        return _shift(stream, scope.count(node.arguments[0]), node.arguments[0].place)
    if node.symbol == "@":
        return _frame(stream, scope.count(node.arguments[0], least=1), scope.whole(node.arguments[1]), place)
    intervals = [_interval_of(operand, node) for operand in inputs]
    if node.symbol in "+#":
        _check_partners(inputs, place)
        check_key_names(inputs[0], inputs[1], place, scope)
        check_key_masks(inputs[0], inputs[1], place)
        return _sum(inputs, intervals) if node.symbol == "+" else _interleave(inputs, intervals, place)
    assert isinstance(node.arguments[0], tree.Interval)
    return _retime(node.symbol, stream, intervals[0], scope.seconds(node.arguments[0]), node.arguments[0].place)


def _interval_of(stream: Stream, node: tree.StreamOperator) -> Fraction:
    if stream.interval is None:
        hint = "declare one, as in STREAM s, 1/360; a stream has none after a WHERE"
        raise Mistake(node.place, f"{node.symbol} takes only signals, which are streams with an interval", hint)
    return stream.interval


def _check_partners(streams: Sequence[Stream], place: Place) -> None:
    keyed = [s for s in streams if not all(source.can_repeat for source in s.sources)]
    if len({tuple(key.type.widest for key in stream.keys.values()) for stream in keyed}) > 1:
        raise Mistake(place, "these streams don't have the same key", "only a FILE with no KEY can serve all keys")
    if any(stream.drifts for stream in streams):
        message = "one of these streams falls ever further behind, so the other would wait without bound"
        raise Mistake(place, message, "give & and % an interval that is longer than their stream's")


def _as_they_are(stream: Stream, pick: Pick, drifts: bool = False) -> Feed:
    return Feed(stream, tuple(column.value for column in stream.columns), pick, drifts=drifts)


def _side_by_side(feeds: Sequence[Feed], interval: Fraction | None) -> _Blueprint:
    columns = [(column.name, column.value, column.first) for feed in feeds for column in feed.stream.columns]
    return _Blueprint(Shape.SIDE_BY_SIDE, feeds, interval, columns)


def _shift(stream: Stream, records: int, place: Place) -> _Blueprint:
    seconds = records * (stream.interval or Fraction(0))
    if records > limits.RECORDS or seconds * SECOND > limits.DURATION:
        raise Mistake(place, f"a shift is at most {limits.RECORDS:,} records and {limits.DURATION // DAY}d")
    return _side_by_side([_as_they_are(stream, Pick(_ONE, Fraction(-records)))], stream.interval)


def _sum(streams: Sequence[Stream], intervals: Sequence[Fraction]) -> _Blueprint:
    interval = min(intervals)
    feeds = [_as_they_are(stream, Pick(interval / own)) for stream, own in zip(streams, intervals, strict=True)]
    return _side_by_side(feeds, interval)


def _retime(symbol: str, stream: Stream, own: Fraction, other: Fraction, place: Place) -> _Blueprint:
    """Returns the blueprint of `-`, `&` or `%`, which take a signal of interval `own` to another interval."""
    if symbol == "-":
        if other < own:
            raise Mistake(place, f"- can't make a stream faster: its interval is {own}")
        return _side_by_side([_as_they_are(stream, Pick.ceiling(other / own))], other)
    if other == own or other * 2 < own:
        message = f"{symbol} {other} would give a stream faster than the one of interval {own} that it is taken from"
        raise Mistake(place, f"{symbol} needs an interval other than its stream's own" if other == own else message)
    interval = own * other / abs(own - other)
    share = interval / other
    pick = Pick.ceiling(1 + share, share) if symbol == "&" else Pick(1 + share)
    return _side_by_side([_as_they_are(stream, pick, drifts=other < own)], interval)


def _interleave(streams: Sequence[Stream], intervals: Sequence[Fraction], place: Place) -> _Blueprint:
    a, b = streams
    share = intervals[1] / (intervals[0] + intervals[1])
    pairs = _aligned(a, b, place)
    types = [common_type([left.type, right.type], "the two sides of #", place) for _, left, right, _ in pairs]
    feeds = [
        Feed(a, tuple(map(widened, (left for _, left, _, _ in pairs), types)), Pick(share)),
        Feed(b, tuple(map(widened, (right for _, _, right, _ in pairs), types)), Pick.ceiling(1 - share)),
    ]
    columns = []
    for (name, left, right, first), type in zip(pairs, types, strict=True):
        size = None if left.size is None or right.size is None else max(left.size, right.size)
        label = left.fingerprint in a.labels and right.fingerprint in b.labels
        origin = left.fingerprint if label else ""
        mask = left.masked or right.masked
        columns.append((name, FieldValue(type, (), "", 0, origin, length=left.length, size=size, mask=mask), first))
    # It starts after the last turn of a record that either side lacks.
    start = max(math.ceil(a.start / share), math.floor((b.start - 1) / (1 - share)) + 1, 0)
    return _Blueprint(Shape.ALTERNATING, feeds, intervals[0] * share, columns, start)


def _aligned(a: Stream, b: Stream, place: Place) -> list[tuple[str | None, Expression, Expression, int | None]]:
    """Returns the columns of both sides of a `#` in pairs. A pair keeps its name if both sides call it the same."""
    lefts, rights = ([column.value for column in stream.columns] for stream in (a, b))
    if width_of(lefts) != width_of(rights):
        raise Mistake(place, f"the sides of # need equally many fields, not {width_of(lefts)} and {width_of(rights)}")
    if [value.length for value in lefts] == [value.length for value in rights]:
        return [
            (x.name, x.value, y.value, x.first)
            if (x.name, x.first) == (y.name, y.first)
            else (None, x.value, y.value, 0 if x.value.length else None)
            for x, y in zip(a.columns, b.columns, strict=True)
        ]
    if width_of(lefts) > limits.FIELDS:
        raise Mistake(place, f"sides of # with over {limits.FIELDS:,} fields need their arrays in the same places")
    return [(None, value_at(lefts, n), value_at(rights, n), None) for n in range(width_of(lefts))]


def _frame(stream: Stream, step: int, width: int, place: Place) -> _Blueprint:
    """Returns the blueprint of `@(step, width)`, which slides a window over the stream's flattened fields."""
    if not 0 < abs(width) <= limits.FLATTENED_FIELDS or step > limits.RECORDS:
        message = f"@ takes a width of 1 to {limits.FLATTENED_FIELDS:,}, and a step of at most {limits.RECORDS:,}"
        raise Mistake(place, message)
    type, values = _samples(stream, "@", place)
    feed = Feed(stream, values, Pick(Fraction(step)), span=abs(width))
    size = largest_size(values)
    window = FieldValue(type, (), "", 0, "", length=abs(width), size=size, mask=any(value.masked for value in values))
    interval = stream.interval and stream.interval * step / feed.per_record
    return _Blueprint(Shape.NEWEST_FIRST if width > 0 else Shape.OLDEST_FIRST, [feed], interval, [(None, window, 0)])


def _samples(stream: Stream, operator: str, place: Place) -> tuple[Type, tuple[Expression, ...]]:
    values = samples(stream.columns, stream.labels)
    if not values:
        raise Mistake(place, f"{operator} needs a field besides the key and the time")
    for type in (value.type for value in values if value.type.is_collection):
        raise Mistake(place, f"{operator} can't take a {type.name}", "first SELECT the fields that it is for")
    type = common_type([value.type for value in values], f"the fields under {operator}", place)
    return type, tuple(widened(value, type) for value in values)


def _build(blueprint: _Blueprint, node: tree.StreamOperator) -> Rearranged:
    feeds, interval = blueprint.feeds, blueprint.interval
    if interval:
        checked_interval(interval, node.place)
    if width_of([value for _, value, _ in blueprint.columns]) > limits.FLATTENED_FIELDS:
        raise Mistake(node.place, f"a record has at most {limits.FLATTENED_FIELDS:,} values")
    reads = [(f.stream.name, f.fingerprint, str(f.pick.scale), str(f.pick.offset), f.span) for f in feeds]
    records = fingerprint(blueprint.shape.name, *reads)
    name = f'"{records}'
    labels = frozenset().union(*(feed.stream.labels for feed in feeds))
    columns = []
    for n, (field, value, first) in enumerate(blueprint.columns):
        origin = fingerprint(records, n)
        labels |= {origin} if value.fingerprint in labels else set()
        columns.append(Column(field, field_like(value, name, n, origin), first))
    starts = [feed.oldest.first_reaching(feed.stream.start * feed.per_record) for feed in feeds]
    delays = [
        feed.stream.lag + max(feed.pick.offset, Fraction(0)) * feed.stream.interval + (interval if feed.drifts else 0)
        for feed in feeds
        if interval and feed.stream.interval
    ]
    arguments = derived(name, feeds[0].stream, columns=tuple(columns), labels=labels, records=records)
    arguments["inputs"] = tuple(feed.stream for feed in feeds)
    arguments["keys"] = max((feed.stream.keys for feed in feeds), key=len)
    arguments |= {"interval": interval, "start": max(starts) if blueprint.start is None else blueprint.start}
    return Rearranged(**arguments, shape=blueprint.shape, feeds=tuple(feeds), delay=max(delays, default=Fraction(0)))


def _reducer(node: tree.StreamOperator, stream: Stream) -> Select:
    if node.symbol not in _REDUCERS:
        raise unknown_word(node.place, f"there is no reducer {node.symbol}", node.symbol, _REDUCERS)
    reducer = _REDUCERS[node.symbol]
    type, values = _samples(stream, reducer, node.place)
    if not type.is_number:
        raise Mistake(node.place, f"{reducer} takes numbers, not a {type.name}")
    if type.is_whole and stream.interval:
        type = Type.RATIONAL
    elif type.is_whole:
        type = Type.DOUBLE if reducer == "AVG" else Type.BIGINT
    elif type is Type.DECIMAL:
        type, values = Type.DOUBLE, tuple(widened(value, Type.DOUBLE) for value in values)
    reduction = Reduction(type, values, reducer)
    name = '"' + fingerprint(reducer, stream.name)
    column = Column(None, field_like(reduction, name, 0, reduction.fingerprint))
    arguments = derived(name, stream, columns=(column,), interval=stream.interval, start=stream.start)
    return Select(**arguments, expressions=(reduction,))


def _parts(symbol: str, operands: Sequence[Record]) -> Parts:
    """Returns which columns of an operator's result each stream's name stands for."""
    names = [name for operand in operands for name in operand.parts]
    if symbol == "UNION":
        return {name: f"{name} is a side of a UNION, so its fields go by their bare names" for name in names}
    if symbol == "#":
        return {name: f"{name} is a side of #, so it has no fields of its own here" for name in names}
    if symbol in ">-&%":
        return operands[0].parts
    if symbol != "+":
        if len(names) > 1:
            return {name: f"{name} is mixed with another stream under {symbol}" for name in names}
        return {name: part if isinstance(part, str) else slice(None) for name, part in operands[0].parts.items()}
    parts: dict[str, slice | str] = {}
    offset = 0
    for operand in operands:
        for name, part in operand.parts.items():
            if isinstance(part, slice):
                start, stop, _ = part.indices(len(operand.stream.columns))
                part = slice(offset + start, offset + stop)
            parts[name] = f"{name} stands twice in this FROM" if name in parts else part
        offset += len(operand.stream.columns)
    return parts
