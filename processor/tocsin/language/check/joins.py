"""This module checks `a UNION b`, and `a + b` where the two aren't both signals."""

from collections.abc import Sequence

from tocsin.language.analysis.recomputing import having_of, tumbling_of
from tocsin.language.check.operators import widened, widest_of
from tocsin.language.check.scope import Scope
from tocsin.language.errors import Mistake, Place
from tocsin.language.model.expressions import Constant, Expression, FieldValue, constant, fingerprint, largest_size
from tocsin.language.model.relations import Inlet, Outlet, Paired, Union, derived, field_like, held_by
from tocsin.language.model.streams import Column, Stream
from tocsin.plugin import Type


def union(a: Stream, b: Stream, place: Place, scope: Scope) -> Union:
    """Returns `a UNION b`. Fields are matched by name, and one that a side lacks is NULL in its records."""
    _check_keys(a, b, place)
    _check_union_names(a, b, place, scope)
    records = fingerprint("union", a.records, b.records)
    name = '"' + fingerprint("union", a.name, b.name)
    sides = [_by_name(a, place), _by_name(b, place)]
    labels, columns = a.labels | b.labels, []
    values: list[tuple[Expression, ...]] = []
    for field, column in (sides[0] | sides[1]).items():
        found = [side[field] for side in sides if field in side]
        if len({(c.first, c.value.length) for c in found}) > 1:
            raise Mistake(place, f"{field} has another length on each side of the UNION", "rename one with AS")
        type = common_type([c.value.type for c in found], f"the fields called {field}", place)
        length = column.value.length
        if key := a.keys.get(field) or b.keys.get(field):
            origin, type = list(a.keys.values())[key.position].origin, key.type
            values.append((key, key))
        else:
            origin = fingerprint("union", *(c.value.origin for c in found))
            null = constant(None, type) if length is None else Constant(type, (), [None] * length, length=length)
            values.append(tuple(widened(side[field].value, type) if field in side else null for side in sides))
        labels |= {origin} if all(c.value.origin in labels for c in found) else set()
        size = largest_size([c.value for c in found])
        mask = any(value.masked for value in values[-1])
        value = FieldValue(type, (), name, 0, origin, length=length, size=size, mask=mask)
        columns.append(Column(field, value, column.first))
    arguments = derived(name, a, inputs=(a, b), columns=held_by(name, columns), labels=labels, records=records)
    return Union(**arguments, sides=tuple(zip(*values, strict=True)))


def pair(a: Stream, b: Stream, place: Place, scope: Scope) -> Paired:
    """Returns `a + b`, in which each record of `a` is followed by the key's latest record of `b`."""
    _check_keys(a, b, place)
    check_key_names(a, b, place, scope)
    _check_empty_windows(a, b, place, scope)
    name = '"' + fingerprint("pair", a.name, b.name)
    latest = [Column(c.name, field_like(c.value, name, 0, _latest(c.value.origin)), c.first) for c in b.columns]
    labels = a.labels | set(map(_latest, b.labels))
    return Paired(**derived(name, a, inputs=(a, b), columns=held_by(name, [*a.columns, *latest]), labels=labels))


def common_type(types: Sequence[Type], what: str, place: Place) -> Type:
    if all(type.is_number for type in types):
        return widest_of(types)
    if all(type.is_list and type.item.is_number for type in types):
        return widest_of(type.item for type in types).listed
    if len(set(types)) > 1:
        names = " and ".join(dict.fromkeys(type.name for type in types))
        raise Mistake(place, f"{what} mix {names}", "first SELECT the fields that belong together")
    return types[0]


def check_key_names(a: Stream, b: Stream, place: Place, scope: Scope) -> None:
    """Refuses keys of different names. They are seldom the same thing, and then no record would find its partner."""
    for ours, theirs in zip(a.keys, b.keys, strict=False):
        if ours != theirs:
            hint = f"if {ours} and {theirs} are the same thing, DECLARE them under one name"
            if not (a.interval and b.interval):
                hint += (
                    f", or rename one with SELECT {theirs} AS {ours}, ... PARTITION BY {', '.join(a.keys)}; "
                    f"if not, first re-key the left side with PARTITION BY {', '.join(b.keys)}"
                )
            left, right = " and ".join(a.keys), " and ".join(b.keys)
            message = f"one of these streams is keyed by {left}, and the other by {right}"
            scope.refuse_if_new(Mistake(place, message, hint))


def check_key_masks(a: Stream, b: Stream, place: Place) -> None:
    """Refuses a key that only one side masks. Both have the same values, so the other side would show them."""
    for (ours, our_key), (theirs, their_key) in zip(a.keys.items(), b.keys.items(), strict=False):
        if our_key.masked != their_key.masked:
            message = f"the key {ours if our_key.masked else theirs} is masked in only one of these streams"
            raise Mistake(place, message, "declare it with MASK in both")


def _check_empty_windows(a: Stream, b: Stream, place: Place, scope: Scope) -> None:
    """Adds a note if the right side of a `+` can have an empty tumbling window where the left side has none.

    In `requests + errors`, the errors of the last bad minute would be paired with every good minute after it.
    """
    left, right = tumbling_of(a), tumbling_of(b)
    if not (left and right and left.periods.every == right.periods.every):
        return
    if having_of(b):
        scope.notes.append(
            f"where {right.owner} fails its HAVING, the + in line {place.line} takes an earlier period's totals; "
            "put the condition after the +"
        )
    grouped = _before_any_new_key(right.inputs[0]).records
    has_all = grouped in {stream.records for stream in _before_any_new_key(left.inputs[0]).spine}
    if not (right.periods.fill or (has_all and right.periods.span >= left.periods.reach)):
        scope.notes.append(
            f"where {right.owner} has an empty period, the + in line {place.line} takes an earlier one's totals; "
            f"add FILL {right.periods.spelt()} to {right.owner}, so that it flushes the empty period"
        )


def _before_any_new_key(stream: Stream) -> Stream:
    first = stream.sequence
    if isinstance(first, Inlet) and isinstance(first.outlet, Outlet):
        return _before_any_new_key(first.outlet.inputs[0])
    return stream


def _check_union_names(a: Stream, b: Stream, place: Place, scope: Scope) -> None:
    """Checks the names of a UNION's keys.

    A UNION pairs nothing, so different names can be meant, as for senders and receivers. They only get a note, unless
    one side's key is a plain field of the other, or the key has several fields. The shuffle places such a key by its
    names too, so its records of the two sides would come to different partitions.
    """
    if list(a.keys) == list(b.keys):
        return
    for one, other in ((a, b), (b, a)):
        for name in (column.name for column in one.columns if column.name in other.keys.keys() - one.keys):
            message = f"{name} is the key of one side of this UNION, and a mere field of the other"
            scope.refuse_if_new(
                Mistake(place, message, f"re-key that side with PARTITION BY {name}, or rename its field")
            )
    ours, theirs = (" and ".join(stream.keys) for stream in (a, b))
    if len(a.keys) > 1:
        renames = ", ".join(f"{old} AS {new}" for new, old in zip(a.keys, b.keys, strict=True) if old != new)
        message = f"one side of this UNION is keyed by {ours}, and the other by {theirs}, so equal keys would not meet"
        hint = f"first rename the right side's with SELECT {renames}, ... PARTITION BY {', '.join(a.keys)}"
        scope.refuse_if_new(Mistake(place, message, hint))
        return
    scope.notes.append(f"the UNION in line {place.line} takes the key {theirs} to be the same thing as {ours}")


def _latest(origin: str) -> str:
    return fingerprint("latest", origin)


def _check_keys(a: Stream, b: Stream, place: Place) -> None:
    types: list[list[Expression]] = [list(stream.keys.values()) for stream in (a, b)]
    reordered = a.keys.keys() == b.keys.keys() and list(a.keys) != list(b.keys)
    if reordered or [key.type.widest for key in types[0]] != [key.type.widest for key in types[1]]:
        keys = " and ".join(", ".join(f"{n} {k.type.name}" for n, k in s.keys.items()) or "no key" for s in (a, b))
        hint = "give them one with PARTITION BY; for values that all keys share, use a TABLE"
        raise Mistake(place, f"these streams don't have the same key: they have {keys}", hint)
    check_key_masks(a, b, place)


def _by_name(stream: Stream, place: Place) -> dict[str, Column]:
    columns = {column.name: column for column in stream.columns if column.name}
    if len(columns) < len(stream.columns):
        message = "UNION matches fields by name, and some of these have none, or the same"
        raise Mistake(place, message, "SELECT that side into a stream first")
    return columns
