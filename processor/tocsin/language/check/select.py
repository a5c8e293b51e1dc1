"""SELECT."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from tocsin.language import limits
from tocsin.language.check.algebra import check_from
from tocsin.language.check.clauses import check_width, forget_after_of, format_named, note_storage, topic_named
from tocsin.language.check.expressions import Reader
from tocsin.language.check.groups import check_grouping
from tocsin.language.check.keys import check_keys, filtered, rekeyed, same_key
from tocsin.language.check.lookups import check_lookup
from tocsin.language.check.names import whole_record
from tocsin.language.check.scope import Scope
from tocsin.language.errors import Mistake
from tocsin.language.model.expressions import Expression, Mapped, Window, fingerprint
from tocsin.language.model.relations import field_like
from tocsin.language.model.sources import Output, Source
from tocsin.language.model.streams import Column, Select, Stream
from tocsin.language.syntax import tree as syntax

Wanted = tuple[str | None, Expression, int | None]
"""A column's name, its expression and its `first`."""


def check_select(
    select: syntax.Select, streams: Mapping[str, Stream], tables: Mapping[str, Source], scope: Scope
) -> Select:
    name, clauses = select.name.text, select.clauses
    _check_key_clauses(clauses)
    record = check_from(select.streams, streams, scope)
    for lookup in select.lookups:
        record = check_lookup(lookup, Reader.of(record, scope), name, tables)
    reader = Reader.of(replace(record, parts={**record.parts, name: slice(None)}), scope)
    where = reader.condition(clauses["WHERE"]) if "WHERE" in clauses else None
    forget_after = forget_after_of(clauses, scope)
    if "GROUP" in clauses:
        return _check_grouped(select, reader, where, forget_after)
    if "PARTITION" in clauses:
        keys = check_keys(clauses["PARTITION"], reader, _aliases(select))
        if not same_key(record.stream, keys):
            inlet = rekeyed(filtered(record.stream, where, name), keys, name, forget_after=forget_after)
            reader, where, forget_after = reader.over(inlet), None, None
    parent = reader.record.stream
    interval = None if where else parent.interval
    if forget_after and interval:
        message = "a signal has no gaps, so it can't forget apart from its sources"
        raise Mistake(clauses["FORGET"].place, message, "put FORGET AFTER on the DECLARE")
    records, start = parent.records, parent.start
    if where or forget_after:
        records, start = fingerprint(name, parent.records, where and where.fingerprint), 0
        reader = Reader(scope, reader.record, (name, records), signal=False)
    wanted = _wanted(select.items, reader)
    if interval and (filling := _records_to_fill([expression for _, expression, _ in wanted])):
        records, start = fingerprint(parent.records, filling), start + filling
    stream = _select(select, parent, wanted, scope)
    return replace(stream, forget_after=forget_after, records=records, interval=interval, start=start, where=where)


def _check_key_clauses(clauses: syntax.Clauses) -> None:
    for clause, needed in (("EVERY", "GROUP"), ("GRACE", "EVERY")):
        if clause in clauses and needed not in clauses:
            raise Mistake(clauses[clause].place, f"{clause} is for a GROUP BY ... EVERY")
    if "PARTITION" in clauses and ("GROUP" in clauses or clauses["PARTITION"].rolled_up):
        message = "GROUP BY sets the key by itself" if "GROUP" in clauses else "only GROUP BY takes ROLLUP"
        raise Mistake(clauses["PARTITION"].place, message)


def _aliases(select: syntax.Select) -> dict[str, syntax.Node]:
    return {item.name.text: item.expression for item in select.items if isinstance(item, syntax.Named) and item.name}


def _check_grouped(select: syntax.Select, reader: Reader, where: Expression | None, forget_after: int | None) -> Select:
    keys = check_keys(select.clauses["GROUP"], reader, _aliases(select))
    grouping = check_grouping(select, reader, where, keys, forget_after)
    items = []
    for item in select.items:
        if isinstance(item, syntax.Star):
            raise Mistake(item.place, "a group has no fields but its key", "name the keys and the aggregates")
        is_key = item.name and item.name.text in keys and not reader.record.has(item.name.text)
        items.append(
            syntax.Named(syntax.Column(item.name.place, None, item.name), None) if item.name and is_key else item
        )
    wanted = _wanted(items, grouping.reader)
    chosen = {name for name, _, _ in wanted}
    wanted += [(column.name, column.value, None) for column in grouping.draft.columns if column.name not in chosen]
    return _select(select, grouping.stream, wanted, reader.scope)


def _select(select: syntax.Select, parent: Stream, wanted: Sequence[Wanted], scope: Scope) -> Select:
    """With the very records of its parent."""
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
    return Select(
        name=name,
        columns=tuple(
            Column(field, field_like(e, name, n, e.fingerprint), first) for n, (field, e, first) in enumerate(wanted)
        ),
        inputs=(parent,),
        keys=parent.keys,
        labels=parent.labels,
        forget_after=None,
        records=parent.records,
        interval=None,
        start=0,
        expressions=tuple(expressions),
        where=None,
        output=Output(topic_named(into.topic, scope), format_named(into.format, scope)) if into else None,
    )


def _check_key_is_not_hidden(select: syntax.Select, parent: Stream, wanted: Sequence[Wanted], scope: Scope) -> None:
    """A rule and its message would take such a field for the key, and a page would name the wrong thing."""
    record, aliases = whole_record(parent), _aliases(select)
    for name, value, first in wanted:
        if name is None or name not in parent.keys or first is not None:
            continue
        written = aliases.get(name)
        is_renamed = isinstance(written, syntax.Column) and written.field.text != name
        if record.hides_key(name, value) or (is_renamed and value.fingerprint != parent.keys[name].fingerprint):
            place = (written or select.name).place
            hint = "give it another name with AS; to make it the key, then PARTITION BY that name"
            scope.object_to(Mistake(place, f"this field {name} would hide the key of {select.name.text}", hint))


def _records_to_fill(expressions: Sequence[Expression]) -> int:
    windows = (node for expression in expressions for node in expression.walk() if isinstance(node, Window))
    return max((window.reach - 1 for window in windows if not window.timed), default=0)


def _wanted(items: Sequence[syntax.Star | syntax.Named], reader: Reader) -> list[Wanted]:
    wanted: list[Wanted] = []
    for item in items:
        if isinstance(item, syntax.Star):
            columns = reader.record.part(item.stream)
            reader.scope.spend(item.place, len(columns))
            wanted += [(column.name, column.value, column.first) for column in columns]
            continue
        node = item.expression
        name = item.name or (node.field if isinstance(node, syntax.Column) else None)
        values = reader.selected(node)
        if len(values) > 1 and name:
            wanted += [(f"{name.text}_{n}", value, None) for n, value in enumerate(values)]
        else:
            is_run = values[0].length and isinstance(values[0], Mapped)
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
