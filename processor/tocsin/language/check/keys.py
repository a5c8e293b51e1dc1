"""This module checks the new key of a PARTITION BY, GROUP BY or INDEX ... BY, and routes records to it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from tocsin.language.analysis.recomputing import sessions_of
from tocsin.language.check.expressions import Checker
from tocsin.language.check.scope import Scope
from tocsin.language.errors import Mistake
from tocsin.language.model.expressions import KEY, Expression, FieldValue, fingerprint
from tocsin.language.model.relations import Inlet, Outlet, Sessions, TumblingWindows, derived, field_like, held_by
from tocsin.language.model.streams import Column, Select, Stream
from tocsin.language.syntax import tree
from tocsin.plugin import Type

Keys = Mapping[str, Expression]


def check_keys(written: tree.Keys, checker: Checker, aliases: Mapping[str, tree.Node]) -> Keys:
    """Returns the values of a key by name. Each is a field of the record, or else an expression named with AS."""
    keys: dict[str, Expression] = {}
    for column in written.columns:
        name = column.field.text
        by_alias = column.stream is None and name in aliases and not checker.record.has(name)
        value = checker.expression(aliases[name] if by_alias else column)
        if column.stream is None and not by_alias and name in aliases and not isinstance(aliases[name], tree.Column):
            message = f"{name} is both a field and one of this SELECT's expressions"
            raise Mistake(column.place, message, "give the expression another name")
        if name in keys:
            raise Mistake(column.place, f"{name} is in the key twice")
        if not can_be_key(value):
            message = f"a key is a STRING, a whole number, a BOOLEAN or a TIMESTAMP, not a {value.type.name}"
            raise Mistake(column.place, message, "select it with to_integer or to_string, under a name of its own")
        old = [key for key in checker.record.stream.keys.values() if key.fingerprint == value.fingerprint]
        keys[name] = old[0] if old else value
    return keys


def can_be_key(value: Expression) -> bool:
    return value.type.is_whole or value.type in (Type.STRING, Type.BOOLEAN, Type.TIMESTAMP)


def same_key(stream: Stream, keys: Keys) -> bool:
    return list(stream.keys.items()) == list(keys.items())


def filtered(stream: Stream, where: Expression | None, owner: str) -> Stream:
    """Returns a stream of the records that pass `where`, for use inside the SELECT called `owner`."""
    if where is None:
        return stream
    name = f'"{owner} where'
    records = fingerprint(owner, stream.records, where.fingerprint)
    values = tuple(column.value for column in stream.columns)
    arguments = derived(name, stream, columns=held_by(name, stream.columns), records=records)
    return Select(**arguments, expressions=values, where=where)


def rekeyed(stream: Stream, keys: Keys, owner: str, rolled_up: bool = False, forget_after: int | None = None) -> Inlet:
    """Returns the stream under a new key: an inlet that starts another stage, fed by an outlet in this one."""
    columns = columns_with_keys(stream)
    values = tuple(column.value for column in columns)
    arguments = derived(f'"{owner} outlet', stream)
    outlet = Outlet(**arguments, owner=owner, values=values, key_values=tuple(keys.values()), rolled_up=rolled_up)
    return inlet_of(outlet, f'"{owner} by {",".join(keys)}', keys, columns, forget_after)


def are_events(stream: Stream) -> bool:
    """Returns whether the stream's records are plain events as they are. See `as_events`."""
    return not (any(ancestor.interval for ancestor in stream.lineage) or sessions_of(stream))


def as_events(stream: Stream, scope: Scope) -> Stream:
    """Returns the stream as plain events.

    Signals run on their time grid, so whatever takes their records as they come needs a stage of its own. So does what
    holds sessions against the watermark, since an outlet dates them by their ends.
    """
    if are_events(stream):
        return stream
    inlet = rekeyed(stream, stream.keys, stream.name.lstrip('"') + " events")
    return scope.operators.setdefault(inlet.name, replace(inlet, columns=inlet.columns[: len(stream.columns)]))


def columns_with_keys(stream: Stream) -> list[Column]:
    """Returns the stream's columns and then its key fields, so that a SELECT which sets a new key can read the old."""
    carried = {column.name for column in stream.columns}
    return [*stream.columns, *(Column(name, key) for name, key in stream.keys.items() if name not in carried)]


def inlet_of(
    outlet: Outlet | TumblingWindows | Sessions,
    name: str,
    keys: Keys,
    columns: Sequence[Column],
    forget_after: int | None,
) -> Inlet:
    """Returns the inlet for an outlet. It needs no shuffle if the new key is the old one, or includes it."""
    origins = {key.fingerprint for key in keys.values()}
    unchanged = not isinstance(outlet, Outlet) or outlet.keeps_key
    narrower = bool(outlet.keys) and {key.fingerprint for key in outlet.keys.values()} <= origins
    local = unchanged or (narrower and isinstance(outlet, Outlet) and not outlet.rolled_up)
    arguments = derived(name, outlet, inputs=(), columns=held_by(name, columns), keys=key_fields(keys))
    arguments |= {"labels": outlet.labels | origins, "records": fingerprint(name, outlet.records)}
    arguments["forget_after"] = forget_after or outlet.forgets_after
    return Inlet(**arguments, outlet=outlet, local=local)


def key_fields(keys: Keys) -> dict[str, FieldValue]:
    """Returns the values of a new key as they are read after the change of key."""
    return {name: field_like(key, KEY, n, key.fingerprint) for n, (name, key) in enumerate(keys.items())}
