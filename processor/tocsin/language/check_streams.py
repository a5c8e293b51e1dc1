"""DECLARE and SELECT."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

from tocsin.language import limits, syntax
from tocsin.language.check_algebra import check_from
from tocsin.language.check_expressions import Reader
from tocsin.language.errors import Mistake, unknown
from tocsin.language.expressions import KEY, Expression, FieldValue, Window, fingerprint
from tocsin.language.names import Record, width_of
from tocsin.language.scope import Scope, type_named
from tocsin.language.streams import Column, Output, Select, Source, Stream
from tocsin.plugin import Field, Format, Type

_TOPIC_NAME = re.compile(r"(?!\.\.?$)[A-Za-z0-9._-]{1,249}")
_STORAGE_CLAUSES = ("VOLATILE", "FILE", "RETENTION", "HOLD", "DISPOSABLE")

Wanted = tuple[str | None, Expression, int | None]
"""A column's name, its expression and its `first`."""


def check_declare(declare: syntax.Declare, scope: Scope) -> Source:
    name = declare.name.text
    fields: dict[str, Field] = {}
    for declared in declare.fields:
        if declared.name.text in fields:
            raise Mistake(declared.name.place, f"{name} already has a field {declared.name.text}")
        fields[declared.name.text] = _field(declared, scope)
    values = {
        f.name: FieldValue(
            f.type, (), name, n, fingerprint(name, f.name, f.type.widest.name, f.length), length=f.length, size=f.size
        )
        for n, f in enumerate(fields.values())
    }
    _check_width(list(values.values()), declare.name)
    _note_storage(declare.name, declare.clauses, scope)
    keys = [declared.name.text for declared in declare.fields if declared.key]
    time = declare.clauses.get("TIME")
    time_field = _time_field(time, fields) if time else None
    interval = scope.seconds(declare.interval) if declare.interval else None
    file = None if declare.origin == "TOPIC" else scope.text(declare.location)
    return Source(
        name=name,
        columns=tuple(Column(field, value) for field, value in values.items()),
        inputs=(),
        keys={key: replace(values[key], stream=KEY, position=n) for n, key in enumerate(keys)},
        labels=frozenset(values[label].origin for label in (*keys, *([time.text] if time else []))),
        forget_after=_forget_after(declare.clauses, scope),
        records=fingerprint(name, time and time.text, str(interval)),
        interval=interval,
        start=0,
        topic=_topic(declare.location, scope) if file is None else None,
        file=file,
        is_text=declare.origin == "TEXTFILE" or (file or "").lower().endswith(".txt"),
        oneshot="ONESHOT" in declare.clauses,
        format=_format(declare.clauses.get("FORMAT"), scope),
        time_field=time_field,
    )


def check_select(select: syntax.Select, streams: Mapping[str, Stream], scope: Scope) -> Select:
    name = select.name.text
    record = check_from(select.streams, streams, scope)
    record = replace(record, parts={**record.parts, name: slice(None)})
    parent = record.stream
    reader = Reader(scope, record, (parent.sequence.name, parent.records), signal=parent.interval is not None)
    where = reader.condition(select.clauses["WHERE"]) if "WHERE" in select.clauses else None
    interval = None if where else parent.interval
    forget_after = _forget_after(select.clauses, scope)
    if forget_after and interval:
        message = "a signal has no gaps, so it can't forget apart from its sources"
        raise Mistake(select.clauses["FORGET"].place, message, "put FORGET AFTER on the DECLARE")
    records, start = parent.records, parent.start
    if where or forget_after:
        records, start = fingerprint(name, parent.records, where and where.fingerprint), 0
        reader = Reader(scope, record, (name, records), signal=False)
    wanted = _name_columns(select.name, _wanted(select, record, reader))
    expressions = [expression for _, expression, _ in wanted]
    _check_width(expressions, select.name)
    if interval and (filling := _records_to_fill(expressions)):
        records, start = fingerprint(parent.records, filling), start + filling
    _note_storage(select.name, select.clauses, scope)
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
        output=Output(_topic(into.topic, scope), _format(into.format, scope)) if into else None,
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


def _check_width(values: Sequence[Expression], stream: syntax.Name) -> None:
    if len(values) > limits.FIELDS:
        raise Mistake(stream.place, f"a stream has at most {limits.FIELDS:,} fields")
    if width_of(values) > limits.FLATTENED_FIELDS:
        raise Mistake(stream.place, f"a record has at most {limits.FLATTENED_FIELDS:,} values")


def _note_storage(stream: syntax.Name, clauses: syntax.Clauses, scope: Scope) -> None:
    for clause in _STORAGE_CLAUSES:
        if clause in clauses:
            scope.notes.append(f"{clause} on {stream.text} does nothing; INTO TOPIC is how a stream is kept")


def _field(declared: syntax.DeclaredField, scope: Scope) -> Field:
    type = type_named(declared.type)
    count = scope.count(declared.length, least=1) if declared.length else None
    if count and count > limits.FLATTENED_FIELDS:
        raise Mistake(declared.type.place, f"this is at most {limits.FLATTENED_FIELDS:,} long")
    field = Field(declared.name.text, type, *((None, count) if type is Type.STRING else (count, None)))
    if declared.key and (field.length or not (type.is_whole or type is Type.STRING)):
        raise Mistake(declared.type.place, f"a KEY is a STRING or a whole number, not a {field.type_name}")
    return field


def _time_field(name: syntax.Name, fields: dict[str, Field]) -> int:
    if name.text not in fields:
        raise unknown(name.place, f"no field {name.text} is declared", name.text, fields)
    if (type := fields[name.text].type_name) != "TIMESTAMP":
        raise Mistake(
            name.place, f"TIME needs a TIMESTAMP, and {name.text} is a {type}", f"declare {name.text} TIMESTAMP"
        )
    return list(fields).index(name.text)


def _forget_after(clauses: syntax.Clauses, scope: Scope) -> int | None:
    return scope.duration(clauses["FORGET"]) if "FORGET" in clauses else None


def _topic(node: syntax.Node, scope: Scope) -> str:
    topic = scope.text(node)
    if not _TOPIC_NAME.fullmatch(topic):
        raise Mistake(node.place, "Kafka allows no topic of this name", "use up to 249 letters, digits, . _ and -")
    return topic


def _format(name: syntax.Name | None, scope: Scope) -> Format:
    formats = scope.catalog.formats
    if name and name.text.upper() not in formats:
        raise unknown(name.place, f"there is no format {name.text}", name.text, formats)
    return formats[name.text.upper() if name else "JSON"]
