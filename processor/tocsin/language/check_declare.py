"""DECLARE."""

from dataclasses import replace

from tocsin.language import limits, syntax
from tocsin.language.check_clauses import check_width, forget_after_of, format_named, note_storage, topic_named
from tocsin.language.errors import Mistake, unknown
from tocsin.language.expressions import KEY, FieldValue, fingerprint
from tocsin.language.scope import Scope, type_named
from tocsin.language.sources import Source
from tocsin.language.streams import Column
from tocsin.plugin import Field, Type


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
    check_width(list(values.values()), declare.name)
    note_storage(declare.name, declare.clauses, scope)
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
        forget_after=forget_after_of(declare.clauses, scope),
        records=fingerprint(name, time and time.text, str(interval)),
        interval=interval,
        start=0,
        topic=topic_named(declare.location, scope) if file is None else None,
        file=file,
        is_text=declare.origin == "TEXTFILE" or (file or "").lower().endswith(".txt"),
        oneshot="ONESHOT" in declare.clauses,
        format=format_named(declare.clauses.get("FORMAT"), scope),
        time_field=time_field,
    )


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
