"""This module checks a DECLARE statement."""

from dataclasses import replace

from tocsin.language.check.clauses import check_width, forget_after_of, format_named, note_storage, topic_named
from tocsin.language.check.fields import check_field, path_of
from tocsin.language.check.scope import Scope
from tocsin.language.errors import Mistake, unknown
from tocsin.language.model.encodings import Encodings
from tocsin.language.model.expressions import KEY, FieldValue, fingerprint
from tocsin.language.model.sources import Declared, Source
from tocsin.language.model.streams import Column
from tocsin.language.syntax import tree
from tocsin.plugin import DocumentFormat, Field, Path


def check_declare(declare: tree.Declare, scope: Scope) -> Source:
    name = declare.name.text
    explode = _explode(declare.clauses, scope)
    checked: dict[str, Declared] = {}
    for declared in declare.fields:
        if declared.name.text in checked:
            raise Mistake(declared.name.place, f"{name} already has a field {declared.name.text}")
        checked[declared.name.text] = check_field(declared, explode, scope)
    fields = {field: declared.field for field, declared in checked.items()}
    masked = {declared.name.text for declared in declare.fields if "MASK" in declared.clauses}
    values = {}
    for n, field in enumerate(fields.values()):
        origin = _origin(name, checked[field.name])
        mask = field.name in masked
        values[field.name] = FieldValue(
            field.type, (), name, n, origin, length=field.length, size=field.size, mask=mask
        )
    check_width(list(values.values()), declare.name, scope)
    note_storage(declare.name, declare.clauses, scope)
    keys = [declared.name.text for declared in declare.fields if declared.key]
    time = declare.clauses.get("TIME")
    time_field = _time_field(time, fields) if time else None
    if time and time.text in masked:
        raise Mistake(time.place, f"every firing shows its time, so the TIME field {time.text} takes no MASK")
    interval = scope.seconds(declare.interval) if declare.interval else None
    if (reorder := declare.clauses.get("REORDER")) and interval:
        raise Mistake(reorder.place, "a signal's records go by their number, so it takes no REORDER")
    file = None if declare.origin == "TOPIC" else scope.text(declare.location)
    return Source(
        name=name,
        columns=tuple(Column(field, value) for field, value in values.items()),
        inputs=(),
        keys={key: replace(values[key], stream=KEY, position=n) for n, key in enumerate(keys)},
        labels=frozenset(values[label].origin for label in (*keys, *([time.text] if time else []))),
        forget_after=forget_after_of(declare.clauses, scope),
        records=fingerprint(name, time and time.text, str(interval), explode and explode.legs),
        interval=interval,
        start=0,
        topic=topic_named(declare.location, scope) if file is None else None,
        file=file,
        is_text=declare.origin == "TEXTFILE" or (file or "").lower().endswith(".txt"),
        oneshot="ONESHOT" in declare.clauses,
        format=_formats(declare, scope),
        time_field=time_field,
        declared=tuple(checked.values()),
        explode=explode,
        is_table=declare.is_table,
        reorder=scope.duration(reorder) if reorder else 0,
        has_secrets=scope.text(declare.location) in scope.masked_inputs,
    )


def _explode(clauses: tree.Clauses, scope: Scope) -> Path | None:
    word = clauses.get("OR")
    if word and (word.text.upper() != "MESSAGE" or "EXPLODE" not in clauses):
        raise Mistake(word.place, "OR has only one use here", "write EXPLODE 'items' OR MESSAGE")
    return replace(path_of(clauses["EXPLODE"], scope), or_message=bool(word)) if "EXPLODE" in clauses else None


def _origin(stream: str, declared: Declared) -> str:
    """Returns a field's fingerprint. A field that is read another way gets another, so its windows start afresh."""
    field = declared.field
    way = field.location.steps, field.unit, field.base64_scale, declared.default, declared.header, declared.metadata
    times = [(field.zone, field.format)] if field.zone or field.format else []
    return fingerprint(stream, field.name, field.type.widest.name, field.length, way, *times)


def _formats(declare: tree.Declare, scope: Scope) -> Encodings:
    clauses = declare.clauses
    formats = format_named(tree.Encodings(clauses.get("FORMAT"), clauses.get("KEY")), scope)
    paths = [clauses.get("EXPLODE"), *(field.clauses.get("PATH") for field in declare.fields if not field.key)]
    for node in filter(None, paths):
        if not isinstance(formats.value.format, DocumentFormat):
            raise Mistake(node.place, f"{formats.value.format.name} has no nested values, so it takes no path")
    if formats.key and not any(field.key for field in declare.fields):
        raise Mistake(clauses["KEY"].place, f"{declare.name.text} has no KEY field")
    return formats


def _time_field(name: tree.Name, fields: dict[str, Field]) -> int:
    if name.text not in fields:
        raise unknown(name.place, f"no field {name.text} is declared", name.text, fields)
    if (type := fields[name.text].type_name) != "TIMESTAMP":
        hint = f"declare {name.text} TIMESTAMP"
        raise Mistake(name.place, f"TIME needs a TIMESTAMP, and {name.text} is a {type}", hint)
    return list(fields).index(name.text)
