"""This module checks a SELECT statement."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from tocsin.language import limits
from tocsin.language.check.clauses import check_width, forget_after_of, format_named, note_storage, topic_named
from tocsin.language.check.counters import check_grouped_counters, note_rekeyed_counters
from tocsin.language.check.expressions import Checker
from tocsin.language.check.groups import check_live_groups, check_tumbling
from tocsin.language.check.keys import check_keys, filtered, rekeyed, same_key
from tocsin.language.check.lookups import check_lookup
from tocsin.language.check.names import whole_record
from tocsin.language.check.scope import Scope
from tocsin.language.check.sessions import check_sessions
from tocsin.language.check.timed_joins import check_joins, with_where
from tocsin.language.errors import Mistake
from tocsin.language.model.encodings import Output
from tocsin.language.model.expressions import Expression, Mapped, Window, fingerprint, nodes_in
from tocsin.language.model.relations import derived, field_like
from tocsin.language.model.sources import Source
from tocsin.language.model.streams import Column, Select, Stream
from tocsin.language.syntax import tree
from tocsin.language.syntax.aliases import linked

Wanted = tuple[str | None, Expression, int | None]
"""This holds the name, the expression and the `Column.first` of a column that is yet to be made."""


def check_select(
    select: tree.Select, streams: Mapping[str, Stream], tables: Mapping[str, Source], scope: Scope
) -> Select:
    select = linked(select)
    name, clauses = select.name.text, select.clauses
    _check_key_clauses(clauses)
    record = check_joins(select, streams, tables, scope)
    for lookup in select.lookups:
        record = check_lookup(lookup, Checker.of(record, scope), name, tables, select)
    checker = Checker.of(replace(record, parts={**record.parts, name: slice(None)}), scope)
    where = checker.condition(clauses["WHERE"]) if "WHERE" in clauses else None
    if narrowed := with_where(record, where):
        record, checker, where = narrowed, checker.over(narrowed.stream), None
    forget_after = forget_after_of(clauses, scope)
    if "GROUP" in clauses:
        return _check_grouped(select, checker, where, forget_after)
    if "PARTITION" in clauses:
        keys = check_keys(clauses["PARTITION"], checker, tree.aliases(select.items))
        if not same_key(record.stream, keys):
            inlet = rekeyed(filtered(record.stream, where, name), keys, name, forget_after=forget_after)
            checker, where, forget_after = checker.over(inlet), None, None
    parent = checker.record.stream
    interval = None if where else parent.interval
    if forget_after and interval:
        message = "a signal has no gaps, so it can't forget apart from its sources"
        raise Mistake(clauses["FORGET"].place, message, "put FORGET AFTER on the DECLARE")
    records, start = parent.records, parent.start
    if where or forget_after:
        records, start = fingerprint(name, parent.records, where and where.fingerprint), 0
        checker = Checker(scope, checker.record, (name, records), signal=False)
    wanted = _wanted(select.items, checker)
    if "PARTITION" in clauses:
        note_rekeyed_counters(name, record.stream, keys, [expression for _, expression, _ in wanted], scope)
    if interval and (filling := _records_to_fill([expression for _, expression, _ in wanted])):
        records, start = fingerprint(parent.records, filling), start + filling
    stream = _select(select, parent, wanted, scope)
    return replace(stream, forget_after=forget_after, records=records, interval=interval, start=start, where=where)


def _check_key_clauses(clauses: tree.Clauses) -> None:
    if "HAVING" in clauses and "GROUP" not in clauses:
        raise Mistake(clauses["HAVING"].place, "HAVING is for a GROUP BY", "write WHERE to choose records")
    if "SESSION" in clauses and "EVERY" in clauses:
        raise Mistake(clauses["SESSION"].place, "a GROUP BY takes EVERY or SESSION, not both")
    for clause, needed in (("SESSION", "GROUP"), ("MAX", "SESSION")):
        if clause in clauses and needed not in clauses:
            raise Mistake(clauses[clause].place, f"{clause} is for a GROUP BY ... SESSION")
    of_every = ("OVER", "ZONE", "FILL") if "SESSION" in clauses else ("GRACE", "OVER", "ZONE", "FILL")
    for clause, needed in (("EVERY", "GROUP"), *((each, "EVERY") for each in of_every)):
        if clause in clauses and needed not in clauses:
            raise Mistake(clauses[clause].place, f"{clause} is for a GROUP BY ... EVERY")
    if "PARTITION" in clauses and ("GROUP" in clauses or clauses["PARTITION"].rolled_up):
        message = "GROUP BY sets the key by itself" if "GROUP" in clauses else "only GROUP BY takes ROLLUP"
        raise Mistake(clauses["PARTITION"].place, message)


def _check_grouped(select: tree.Select, checker: Checker, where: Expression | None, forget_after: int | None) -> Select:
    keys = check_keys(select.clauses["GROUP"], checker, tree.aliases(select.items))
    check_grouping = check_tumbling if "EVERY" in select.clauses else check_live_groups
    check_grouping = check_sessions if "SESSION" in select.clauses else check_grouping
    grouping = check_grouping(select, checker, where, keys, forget_after)
    items = []
    for item in select.items:
        if isinstance(item, tree.Star):
            raise Mistake(item.place, "a group has no fields but its key", "name the keys and the aggregates")
        if item.name and item.name.text in keys and not checker.record.has(item.name.text):
            item = tree.Named(tree.Column(item.name.place, None, item.name), None)
        items.append(item)
    wanted = _wanted(items, grouping.checker)
    chosen = {name for name, _, _ in wanted}
    wanted += [(column.name, column.value, None) for column in grouping.draft.columns if column.name not in chosen]
    having = grouping.checker.condition(select.clauses["HAVING"]) if "HAVING" in select.clauses else None
    check_grouped_counters(select, checker.record.stream, keys, list(grouping.totals.values()), checker.scope)
    stream = _select(select, grouping.stream, wanted, checker.scope)
    if having is None:
        return stream
    records = fingerprint(stream.name, stream.records, having.fingerprint)
    return replace(stream, records=records, where=having, is_having=True)


def _select(select: tree.Select, parent: Stream, wanted: Sequence[Wanted], scope: Scope) -> Select:
    """Returns a SELECT that has one record for each record of its parent."""
    name = select.name.text
    wanted = _name_columns(select.name, wanted)
    _check_key_is_not_hidden(select, parent, wanted, scope)
    expressions = [expression for _, expression, _ in wanted]
    check_width(expressions, select.name, scope)
    note_storage(select.name, select.clauses, scope)
    into = select.clauses.get("INTO")
    masked = [*(field for field, e, _ in wanted if e.masked), *parent.masked_keys]
    if into and masked:
        scope.notes.append(f"{name} writes the real values of {masked[0]} to its topic, though that field is masked")
    columns = [
        Column(field, field_like(e, name, n, e.fingerprint), first) for n, (field, e, first) in enumerate(wanted)
    ]
    output = Output(topic_named(into.topic, scope), format_named(into.format, scope)) if into else None
    dotted = next((column.name for column in columns if "." in (column.name or "")), None)
    if output and dotted and (format := output.format.value.format).takes_schema:
        hint = f"name the fields that you want, as in {dotted} AS {dotted.replace('.', '_')}"
        raise Mistake(select.name.place, f"{format.name} allows no field called {dotted}", hint)
    return Select(**derived(name, parent, columns=tuple(columns)), expressions=tuple(expressions), output=output)


def _check_key_is_not_hidden(select: tree.Select, parent: Stream, wanted: Sequence[Wanted], scope: Scope) -> None:
    """Refuses a field that has a key's name and another value.

    A rule and its message would take it for the key, and a page would name the wrong thing.
    """
    record, aliases = whole_record(parent), tree.aliases(select.items)
    for name, value, first in wanted:
        if name is None or name not in parent.keys or first is not None:
            continue
        written = aliases.get(name)
        is_renamed = isinstance(written, tree.Column) and written.field.text != name
        if record.hides_key(name, value) or (is_renamed and value.fingerprint != parent.keys[name].fingerprint):
            place = (written or select.name).place
            hint = "give it another name with AS; to make it the key, then PARTITION BY that name"
            scope.refuse_if_new(Mistake(place, f"this field {name} would hide the key of {select.name.text}", hint))


def _records_to_fill(expressions: Sequence[Expression]) -> int:
    counted = (window for window in nodes_in(expressions, Window) if not (window.timed or window.fades))
    return max((window.reach + window.held_back - 1 for window in counted), default=0)


def _wanted(items: Sequence[tree.Star | tree.Named], checker: Checker) -> list[Wanted]:
    wanted: list[Wanted] = []
    for item in items:
        if isinstance(item, tree.Star):
            columns = checker.record.part(item.stream)
            checker.scope.count_terms(item.place, len(columns))
            wanted += [(column.name, column.value, column.first) for column in columns]
            continue
        node = item.expression
        name = item.name or (node.field if isinstance(node, tree.Column) else None)
        values = checker.selected(node)
        if len(values) > 1 and name:
            wanted += [(f"{name.text}_{n}", value, None) for n, value in enumerate(values)]
        else:
            is_run = values[0].length and isinstance(values[0], Mapped)
            wanted += [(name.text if name else None, value, 0 if is_run else None) for value in values]
    return wanted


def _name_columns(stream: tree.Name, wanted: Sequence[Wanted]) -> list[Wanted]:
    """Returns the columns, all named. One with no name of its own is called after the stream and its position."""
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
                message = f"two of its fields are called {stream.text}_{position}"
                raise Mistake(stream.place, message, "name one with AS")
        named.append((name, value, first))
        position += count
    return named
