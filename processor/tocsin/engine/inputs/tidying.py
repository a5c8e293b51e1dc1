"""This module tidies decoded records before their keys and times are taken, whatever format they came in."""

from bisect import bisect_left
from collections.abc import Iterable, Sequence

import numpy as np

from tocsin.columns import null_positions, replaced, taken, whole_array
from tocsin.columns.flat import Array
from tocsin.language.model.sources import Source
from tocsin.plugin import Decoded, Field, walk

BAD_KEY = "the message key"
"""The reason for a refusal begins with this if the message's key can't be read."""


def tidied(source: Source, decoded: Decoded) -> Decoded:
    """Refuses the records that lack a vital value, fills in defaults, and sorts the items of each message by time."""
    if decoded.deletes:
        _complete_deletes(source, decoded)
    if source.has_secrets:
        _unquote(source, decoded)
    if decoded.unreadable:
        refuse_unreadable(decoded, _vital(source))
    for place, declared in enumerate(source.declared):
        if (default := declared.default) is not None:
            missing = null_positions(decoded.columns[place])
            decoded.columns[place] = replaced(decoded.columns[place], missing, [default] * len(missing))
    if decoded.origins is None or source.time_field is None:
        return decoded
    order = _time_order(decoded.origins, decoded.columns[source.time_field])
    return decoded if (order[1:] > order[:-1]).all() else decoded.taken(order.tolist())


def refuse_unreadable(decoded: Decoded, names: Iterable[str]) -> None:
    """Refuses each record in which one of these fields is unreadable."""
    for name in names:
        for n, fault in decoded.unreadable.get(name, {}).items():
            item = f"item {n - bisect_left(decoded.origins, decoded.origins[n])}: " if decoded.origins else ""
            decoded.refused.setdefault(n, f"{item}field {name}: {fault.reason}")


def _complete_deletes(source: Source, decoded: Decoded) -> None:
    """Gives each delete the key and the time that its missing `after` would have had. It needs no other field."""
    for place, declared in enumerate(source.declared):
        field, column = declared.field, decoded.columns[place]
        if field.name in source.keys:
            way = tuple("before" if step == "after" else step for step in field.location.steps)
        elif place == source.time_field:
            field, way = Field(field.name, field.type), ("ts_ms",)
        else:
            for n in decoded.deletes if field.name in decoded.unreadable and source.is_table else ():
                decoded.unreadable[field.name].pop(n, None)
            continue
        blanks = (None, 0) if place == source.time_field else (None,)  # Debezium puts zero in a NOT NULL column.
        missing = [n for n in decoded.deletes if column[n] in blanks]
        found = Decoded([]).converted(field, [walk(decoded.deletes[n], way) for n in missing])
        decoded.columns[place] = replaced(column, missing, found)


def _unquote(source: Source, decoded: Decoded) -> None:
    """Replaces the reasons, since they quote the payload, and a masked value may have strayed into any field."""
    for n, reason in decoded.refused.items():
        decoded.refused[n] = f"{BAD_KEY if reason.startswith(BAD_KEY) else 'the payload'} can't be read"
    for field in (field for field in source.fields if field.name in decoded.unreadable):
        faults, reason = decoded.unreadable[field.name], f"the value is not a {field.type_name}"
        decoded.unreadable[field.name] = {n: fault._replace(reason=reason) for n, fault in faults.items()}


def _vital(source: Source) -> list[str]:
    """Returns the fields that a record can't do without, which are its key and its time.

    A table's row needs all its fields, since a NULL limit would switch its rules off.
    """
    return [
        field.name
        for place, field in enumerate(source.fields)
        if source.is_table or field.name in source.keys or place == source.time_field
    ]


def _time_order(origins: Sequence[int], times: Sequence[int | None]) -> Array:
    """Returns the order of each message's items by time. Ties keep their order, and undated items their place."""
    order = np.arange(len(times))
    dated = np.delete(order, null_positions(times))
    order[dated] = dated[np.lexsort((whole_array(taken(times, dated)), whole_array(origins)[dated]))]
    return order
