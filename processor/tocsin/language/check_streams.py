"""DECLARE and SELECT."""

import re

from tocsin.language import limits, syntax
from tocsin.language.check_expressions import Reader
from tocsin.language.errors import Mistake, unknown
from tocsin.language.expressions import Expression, FieldValue, fingerprint
from tocsin.language.plan import Output, Select, Source, Stream
from tocsin.language.scope import Scope, type_named
from tocsin.plugin import Field, Format, Type

_TOPIC_NAME = re.compile(r"(?!\.\.?$)[A-Za-z0-9._-]{1,249}")


def check_declare(declare: syntax.Declare, scope: Scope) -> Source:
    name = declare.name.text
    _check_width(len(declare.fields), declare.name)
    fields: dict[str, Field] = {}
    for declared in declare.fields:
        if declared.name.text in fields:
            raise Mistake(declared.name.place, f"{name} already has a field {declared.name.text}")
        fields[declared.name.text] = _field(declared, scope)
    values = [
        FieldValue(field.type, (), name, position, fingerprint(name, field.name, field.type.widest.name))
        for position, field in enumerate(fields.values())
    ]
    time = declare.clauses.get("TIME")
    return Source(
        name=name,
        fields=tuple(fields.values()),
        values=tuple(values),
        keys={d.name.text: value for d, value in zip(declare.fields, values, strict=True) if d.key},
        forget_after=_forget_after(declare.clauses, scope),
        records=fingerprint(name, time and time.text),
        topic=_topic(declare.location, scope) if declare.origin == "TOPIC" else None,
        file=scope.text(declare.location) if declare.origin == "FILE" else None,
        format=_format(declare.clauses.get("FORMAT"), scope),
        time_field=_time_field(time, fields) if time else None,
    )


def check_select(select: syntax.Select, parent: Stream, scope: Scope) -> Select:
    name = select.name.text
    where = None
    if "WHERE" in select.clauses:
        where = Reader(scope, parent, (parent.sequence.name, parent.records), name).condition(select.clauses["WHERE"])
    forget_after = _forget_after(select.clauses, scope)
    if where or forget_after:
        sequence, records = name, fingerprint(name, parent.records, where and where.fingerprint)
    else:
        sequence, records = parent.sequence.name, parent.records
    columns = _columns(select, Reader(scope, parent, (sequence, records), name))
    into = select.clauses.get("INTO")
    return Select(
        name=name,
        fields=tuple(Field(field, expression.type) for field, expression in columns.items()),
        values=tuple(FieldValue(e.type, (), name, n, e.fingerprint) for n, e in enumerate(columns.values())),
        keys=parent.keys,
        forget_after=forget_after,
        records=records,
        parent=parent,
        expressions=tuple(columns.values()),
        where=where,
        output=Output(_topic(into.topic, scope), _format(into.format, scope)) if into else None,
    )


def _columns(select: syntax.Select, reader: Reader) -> dict[str, Expression]:
    wanted: list[tuple[str | None, Expression]] = []
    for item in select.items:
        if isinstance(item, syntax.Star):
            reader.check_qualifier(item.stream)
            reader.scope.spend(item.place, len(reader.stream.fields))
            wanted += zip((field.name for field in reader.stream.fields), reader.stream.values, strict=True)
        else:
            name = item.name or (item.expression.field if isinstance(item.expression, syntax.Column) else None)
            wanted.append((name.text if name else None, reader.expression(item.expression)))
    _check_width(len(wanted), select.name)
    columns: dict[str, Expression] = {}
    for position, (field, expression) in enumerate(wanted):
        if field is None or field in columns:
            field = f"{select.name.text}_{position}"
        if field in columns:
            raise Mistake(select.name.place, f"two of its fields are called {field}", "name one with AS")
        columns[field] = expression
    return columns


def _check_width(fields: int, stream: syntax.Name) -> None:
    if fields > limits.FIELDS:
        raise Mistake(stream.place, f"a stream has at most {limits.FIELDS:,} fields")


def _field(declared: syntax.DeclaredField, scope: Scope) -> Field:
    type = type_named(declared.type)
    if declared.length:
        scope.count(declared.length, least=1)
        if type is not Type.STRING:
            raise Mistake(declared.type.place, "arrays are not supported by this version of Tocsin")
    if declared.key and not (type.is_whole or type is Type.STRING):
        raise Mistake(declared.type.place, f"a KEY is a STRING or a whole number, not a {type.name}")
    return Field(declared.name.text, type)


def _time_field(name: syntax.Name, fields: dict[str, Field]) -> int:
    if name.text not in fields:
        raise unknown(name.place, f"no field {name.text} is declared", name.text, fields)
    if (type := fields[name.text].type) is not Type.TIMESTAMP:
        raise Mistake(
            name.place,
            f"TIME needs a TIMESTAMP, and {name.text} is a {type.name}",
            f"declare {name.text} TIMESTAMP",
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
