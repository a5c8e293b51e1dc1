"""This module checks an INDEX statement."""

from collections.abc import Mapping

from tocsin.language.check.expressions import Checker
from tocsin.language.check.keys import as_events, check_keys, rekeyed, same_key
from tocsin.language.check.names import whole_record
from tocsin.language.check.rosters import with_roster
from tocsin.language.check.scope import Scope
from tocsin.language.errors import Mistake, Place
from tocsin.language.model.expressions import FieldValue, fingerprint
from tocsin.language.model.relations import Index, LookedUp, derived, held_by
from tocsin.language.model.sources import Source, sources_of
from tocsin.language.model.streams import Column, Stream
from tocsin.language.syntax import tree
from tocsin.plugin import SECOND, Type

DEFAULT_TTL = 120 * SECOND
EXPIRED = "expired"


def check_index(
    written: tree.Index, streams: Mapping[str, Stream], tables: Mapping[str, Source], scope: Scope
) -> Index:
    name, parent = written.name.text, streams[written.streams.text]
    if any(column.name == EXPIRED for column in parent.columns):
        message = f"{parent.name} has a field {EXPIRED}, and an index adds its own"
        raise Mistake(written.streams.place, message, "SELECT the stream first, and rename or drop that field")
    checker = Checker.of(whole_record(parent), scope)
    keys = check_keys(written.keys, checker, {}) if written.keys else parent.keys
    if written.keys and written.keys.rolled_up:
        raise Mistake(written.keys.place, "only GROUP BY takes ROLLUP")
    roster = with_roster(parent, keys, name, written.roster, tables) if written.roster else None
    ttl, ttl_column = _ttl(written.ttl, checker.over(roster) if roster else checker)
    if written.roster and roster:
        _check_roster(roster, ttl, written.roster.place)
        if roster.table.file and any(source.topic for source in sources_of(parent)):
            scope.notes.append(
                f"the rows of a FILE have no dates, so on a backlog {name} expects a key of {roster.table.name} "
                "from before it was listed, and may page for it; keep the roster in a TOPIC"
            )
    entries = roster or (as_events(parent, scope) if same_key(parent, keys) else rekeyed(parent, keys, name))
    if ttl and ttl_column is None and (entries.forgets_after or ttl + 1) <= ttl:
        scope.notes.append(f"the keys of {name} are forgotten before their TTL is over, so they never expire")
    expired = Column(EXPIRED, FieldValue(Type.BOOLEAN, (), name, 0, fingerprint(name, EXPIRED)))
    columns = held_by(name, [*entries.columns, expired])
    records = fingerprint("index", name, entries.records)
    arguments = derived(name, entries, columns=columns, records=records)
    return Index(**arguments, ttl=ttl, ttl_column=ttl_column, roster=roster)


def _check_roster(roster: LookedUp, ttl: int | None, place: Place) -> None:
    if ttl is None:
        raise Mistake(place, "with TTL NONE no key expires, so EXPECT would notice none", "give the index a TTL")
    if any(column.name == EXPIRED for column in roster.columns):
        raise Mistake(place, f"{roster.table.name} has a field {EXPIRED}, and an index adds its own", "rename it")


def _ttl(node: tree.Node | None, checker: Checker) -> tuple[int | None, int | None]:
    """Returns an index's `ttl` and `ttl_column`."""
    if node is None:
        return DEFAULT_TTL, None
    if not isinstance(node, tree.Column):
        return checker.scope.duration(node), None
    if node.field.text.upper() == "NONE" and not checker.record.has(node.field.text):
        return None, None
    value = checker.expression(node)
    columns = [column.value for column in checker.record.stream.columns]
    if value not in columns or not value.type.is_number or value.type is Type.RATIONAL:
        raise Mistake(node.place, "TTL takes a duration, NONE, or a field that holds seconds")
    return DEFAULT_TTL, columns.index(value)
