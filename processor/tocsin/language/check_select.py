"""SELECT."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from tocsin.language import limits, syntax
from tocsin.language.check_algebra import check_from
from tocsin.language.check_clauses import check_width, forget_after_of, format_named, note_storage, topic_named
from tocsin.language.check_expressions import Reader
from tocsin.language.errors import Mistake
from tocsin.language.expressions import Expression, FieldValue, Window, fingerprint
from tocsin.language.names import Record
from tocsin.language.scope import Scope
from tocsin.language.sources import Output
from tocsin.language.streams import Column, Select, Stream

Wanted = tuple[str | None, Expression, int | None]
"""A column's name, its expression and its `first`."""


def check_select(select: syntax.Select, streams: Mapping[str, Stream], scope: Scope) -> Select:
    name = select.name.text
    record = check_from(select.streams, streams, scope)
    record = replace(record, parts={**record.parts, name: slice(None)})
    parent = record.stream
    reader = Reader(scope, record, (parent.sequence.name, parent.records), signal=parent.interval is not None)
    where = reader.condition(select.clauses["WHERE"]) if "WHERE" in select.clauses else None
    interval = None if where else parent.interval
    forget_after = forget_after_of(select.clauses, scope)
    if forget_after and interval:
        message = "a signal has no gaps, so it can't forget apart from its sources"
        raise Mistake(select.clauses["FORGET"].place, message, "put FORGET AFTER on the DECLARE")
    records, start = parent.records, parent.start
    if where or forget_after:
        records, start = fingerprint(name, parent.records, where and where.fingerprint), 0
        reader = Reader(scope, record, (name, records), signal=False)
    wanted = _name_columns(select.name, _wanted(select, record, reader))
    expressions = [expression for _, expression, _ in wanted]
    check_width(expressions, select.name)
    if interval and (filling := _records_to_fill(expressions)):
        records, start = fingerprint(parent.records, filling), start + filling
    note_storage(select.name, select.clauses, scope)
    into = select.clauses.get("INTO")
    return Select(
        name=name,
        columns=tuple(
            Column(field, FieldValue(e.type, (), name, n, e.fingerprint, length=e.length, size=e.size), first)
            for n, (field, e, first) in enumerate(wanted)
        ),
        inputs=(parent,),
        keys=parent.keys,
        labels=parent.labels,
        forget_after=forget_after,
        records=records,
        interval=interval,
        start=start,
        expressions=tuple(expressions),
        where=where,
        output=Output(topic_named(into.topic, scope), format_named(into.format, scope)) if into else None,
    )


def _records_to_fill(expressions: Sequence[Expression]) -> int:
    windows = (node for expression in expressions for node in expression.walk() if isinstance(node, Window))
    return max((window.reach - 1 for window in windows if not window.timed), default=0)


def _wanted(select: syntax.Select, record: Record, reader: Reader) -> list[Wanted]:
    wanted: list[Wanted] = []
    for item in select.items:
        if isinstance(item, syntax.Star):
            columns = record.part(item.stream)
            reader.scope.spend(item.place, len(columns))
            wanted += [(column.name, column.value, column.first) for column in columns]
            continue
        node = item.expression
        name = item.name or (node.field if isinstance(node, syntax.Column) else None)
        values = reader.selected(node)
        if len(values) > 1 and name:
            wanted += [(f"{name.text}_{n}", value, None) for n, value in enumerate(values)]
        else:
            is_run = values[0].length and not isinstance(node, syntax.Column)
            wanted += [(name.text if name else None, value, 0 if is_run else None) for value in values]
    return wanted


def _name_columns(stream: syntax.Name, wanted: Sequence[Wanted]) -> list[Wanted]:
    """A column with no name, or a repeated one, is called after the stream and its position."""
    named: list[Wanted] = []
    plain: set[str] = set()
    numbered: dict[str, list[range]] = {}

    def take(name: str, first: int | None, count: int) -> bool:
        prefix, _, number = (name, "", str(first)) if first is not None else name.rpartition("_")
        if not number.isdecimal() or number != str(int(number)):
            free = name not in plain
            plain.add(name)
            return free
        numbers, taken = range(int(number), int(number) + count), numbered.setdefault(prefix, [])
        if any(numbers.start < other.stop and other.start < numbers.stop for other in taken):
            return False
        taken.append(numbers)
        return True

    position = 0
    for name, value, first in wanted[: limits.FIELDS + 1]:
        count = 1 if first is None else value.length or 1
        if name is None or not take(name, first, count):
            name, first = (f"{stream.text}_{position}", None) if first is None else (stream.text, position)
            if not take(name, first, count):
                raise Mistake(
                    stream.place, f"two of its fields are called {stream.text}_{position}", "name one with AS"
                )
        named.append((name, value, first))
        position += count
    return named
