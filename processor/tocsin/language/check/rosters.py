"""This module checks the EXPECT of an INDEX, which names a roster: a table of the keys that ought to report."""

from collections.abc import Mapping
from dataclasses import replace

from tocsin.language.check.keys import Keys, rekeyed, same_key
from tocsin.language.errors import Mistake, Place, unknown
from tocsin.language.model.expressions import Expression, fingerprint
from tocsin.language.model.relations import LookedUp, Match, derived, field_like, held_by
from tocsin.language.model.sources import Source
from tocsin.language.model.streams import Column, Stream
from tocsin.language.syntax import tree


def with_roster(parent: Stream, keys: Keys, owner: str, written: tree.Name, tables: Mapping[str, Source]) -> LookedUp:
    """Returns the stream under the index's key, followed by those fields of the roster that it lacks.

    It always goes through the shuffle. Only that tells which partition owns a key that no producer has yet written, and
    gives a partition with no records a watermark.
    """
    if written.text not in tables:
        raise unknown(written.place, f"there is no TABLE {written.text}", written.text, tables)
    table = tables[written.text]
    _check_keys(table, keys, owner, written.place)
    inlet = replace(rekeyed(parent, keys, owner), local=False)
    if same_key(parent, keys):
        inlet = replace(inlet, columns=inlet.columns[: len(parent.columns)])
    own = {column.name: column.value for column in inlet.columns} | dict(inlet.keys)
    places, added = [], []
    for place, column in enumerate(table.columns):
        if column.name in table.keys:
            continue
        if column.name in own:
            _check_alike(column, own[column.name], table, parent.title, written.place)
        else:
            places.append(place)
            added.append(Column(column.name, field_like(column.value, "", 0, fingerprint(column.value.origin, owner))))
    name = f'"{owner} with {table.name}'
    arguments = derived(name, inlet, columns=held_by(name, [*inlet.columns, *added]))
    return LookedUp(
        **arguments, table=table, match=Match(tuple(inlet.keys.values())), places=tuple(places), owner=owner
    )


def _check_keys(table: Source, keys: Keys, owner: str, place: Place) -> None:
    if not keys:
        raise Mistake(place, f"{owner} has no key for {table.name} to list", "give the index one with BY")
    is_shuffled = table.keys.keys() == keys.keys() and list(table.keys) != list(keys)
    if is_shuffled or [key.type.widest for key in table.keys.values()] != [key.type.widest for key in keys.values()]:
        wanted = ", ".join(f"{name} {key.type.name} KEY" for name, key in keys.items())
        raise Mistake(place, f"{table.name} needs the same key as {owner}", f"declare it with {wanted}")
    for column, key in zip((table.columns[n] for n in table.key_places), keys.values(), strict=True):
        _check_alike(column, key, table, owner, place)


def _check_alike(column: Column, value: Expression, table: Source, stream: str, place: Place) -> None:
    """Checks that the roster's field can stand in for the stream's."""
    if (column.value.type.widest, column.value.length) != (value.type.widest, value.length):
        message = f"{column.name} has one type in {table.name}, and another in {stream}"
        raise Mistake(place, message, "give both the same type, or one of them another name")
    if column.value.masked and not value.masked:
        raise Mistake(place, f"{column.name} is masked in {table.name}, but not in {stream}", "declare both MASK")
