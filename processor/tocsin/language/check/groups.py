"""This module checks a GROUP BY, over tumbling windows or over the live entries of an index."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from tocsin.language.analysis.recomputing import sessions_of, tumbling_of
from tocsin.language.check.expressions import Checker
from tocsin.language.check.keys import Keys, columns_with_keys, filtered, inlet_of, rekeyed, same_key
from tocsin.language.check.names import BOUNDS, Record
from tocsin.language.check.periods import check_periods
from tocsin.language.errors import Mistake
from tocsin.language.model.expressions import Expression, FieldValue, Total, fingerprint, nodes_in
from tocsin.language.model.relations import EntryOutlet, Index, LiveGroups, TumblingWindows, derived, field_like
from tocsin.language.model.streams import Column, Select, Stream
from tocsin.language.syntax import tree
from tocsin.plugin import DAY, SECOND, Aggregate, Over, Type

DEFAULT_GRACE = 30 * SECOND


@dataclass
class Grouping:
    """A grouping is a GROUP BY under construction. It collects aggregates while its SELECT's items are checked."""

    draft: Stream
    """This is the stream of the groups' records, as yet without its totals."""
    inner: Checker
    over: Over
    complete: Callable[[Sequence[Total], tuple[Column, ...]], Stream]
    totals: dict[str, Total] = field(default_factory=dict)

    @property
    def checker(self) -> Checker:
        """Returns the checker for expressions over a group. Each aggregate that it meets is added to `totals`."""
        record = Record(self.draft, {}, "a group", grouped=self.inner.record)
        return Checker(self.inner.scope, record, (self.draft.name, self.draft.records), False, total=self._total)

    @property
    def stream(self) -> Stream:
        """Returns the finished stream. Read it only after all the expressions have been checked."""
        columns = [Column(fingerprint, self._value(fingerprint)) for fingerprint in self.totals]
        return self.complete(list(self.totals.values()), (*self.draft.columns, *columns))

    def _total(self, aggregate: Aggregate, call: tree.Call, depth: int) -> Expression:
        total = self.inner.aggregate_of(aggregate, call, depth, self.over)
        self.totals.setdefault(total.fingerprint, total)
        return self._value(total.fingerprint)

    def _value(self, origin: str) -> FieldValue:
        position = len(self.draft.columns) + list(self.totals).index(origin)
        return field_like(self.totals[origin], self.draft.name, position, origin)


def check_tumbling(
    select: tree.Select, checker: Checker, where: Expression | None, keys: Keys, forget_after: int | None
) -> Grouping:
    """Returns the grouping of a GROUP BY ... EVERY. The quoted names in it are part of the state format."""
    owner, clauses, scope = select.name.text, select.clauses, checker.scope
    periods = check_periods(clauses, scope)
    grace = scope.duration(clauses["GRACE"], least=0) if "GRACE" in clauses else DEFAULT_GRACE
    members = filtered(checker.record.stream, where, owner)
    if (before := tumbling_of(members)) and before.periods.every >= DAY:
        scope.notes.append(
            f"{owner} waits for the next flush of {before.owner}, so it closes {before.periods.spelt()} late; to "
            f"close it on time, group the input of {before.owner} instead"
        )
    if clauses["GROUP"].rolled_up or not same_key(members, keys) or sessions_of(members):
        members = rekeyed(members, keys, owner, clauses["GROUP"].rolled_up)
    arguments = derived(f'"{owner} periods', members, records=fingerprint(members.records, periods.id))
    tumbling = TumblingWindows(**arguments, owner=owner, totals=(), periods=periods, grace=grace)
    bounds = [Column(name, FieldValue(Type.TIMESTAMP, (), "", 0, fingerprint(name, periods.id))) for name in BOUNDS]
    draft = inlet_of(tumbling, f'"{owner} flushes', members.keys, bounds, forget_after)

    def complete(totals: Sequence[Total], columns: tuple[Column, ...]) -> Stream:
        earlier = tumbling_of(checker.record.stream)
        overlap = earlier and earlier.periods.span > 1 and periods.every * periods.span > earlier.periods.every
        if overlap and any(total.name == "SUM" for total in totals):
            scope.notes.append(f"{owner} adds up hopping windows that overlap, so it counts a record several times")
        return replace(draft, columns=columns, outlet=replace(tumbling, totals=tuple(totals)))

    return Grouping(draft, checker.over(members), Over.PERIOD, complete)


def check_live_groups(
    select: tree.Select, checker: Checker, where: Expression | None, keys: Keys, forget_after: int | None
) -> Grouping:
    """Returns the grouping of a GROUP BY with no EVERY, which groups the live entries of an index."""
    owner, written, entries = select.name.text, select.clauses["GROUP"], checker.record.stream
    if not isinstance(index := entries.sequence, Index):
        hint = "add EVERY 1m or SESSION 30m, say; or group an INDEX, with any WHERE in this very SELECT"
        raise Mistake(written.place, "GROUP BY without EVERY is only for the live entries of an index", hint)
    columns = columns_with_keys(entries)
    values, key_values = tuple(column.value for column in columns), tuple(keys.values())
    arguments = derived(f'"{owner} outlet', entries, owner=owner, values=values, key_values=key_values)
    outlet = EntryOutlet(**arguments, rolled_up=written.rolled_up, index=index, where=where)
    for name, type in (('"entry', Type.STRING), ('"alive', Type.BOOLEAN)):
        has_key = type is Type.STRING and bool(entries.masked_keys)  # An entry goes by its key.
        columns.append(Column(name, FieldValue(type, (), "", 0, name, mask=has_key)))
    inlet = inlet_of(outlet, f'"{owner} of {index.name} by {",".join(keys)}', keys, columns, forget_after)
    name = f'"{owner} groups'
    draft = LiveGroups(**derived(name, inlet, records=fingerprint(name, inlet.records)), owner=owner, totals=())

    def complete(totals: Sequence[Total], columns: tuple[Column, ...]) -> Stream:
        asks = _reads_expired([*totals, *key_values, *filter(None, [where])], entries, index)
        members = replace(inlet, outlet=replace(outlet, keeps_expired=asks))
        return replace(draft, inputs=(members,), columns=columns, totals=tuple(totals))

    return Grouping(draft, checker.over(inlet), Over.ENTRIES, complete)


def _reads_expired(expressions: Sequence[Expression], entries: Stream, index: Index) -> bool:
    """Returns whether any expression reads the index's `expired`, or a field that is computed from it."""
    origins = {index.columns[-1].value.fingerprint}

    def reads(some: Sequence[Expression]) -> bool:
        return any(field.fingerprint in origins for field in nodes_in(some, FieldValue))

    for stream in reversed(entries.spine):
        if isinstance(stream, Select):
            origins |= {expression.fingerprint for expression in stream.expressions if reads([expression])}
    return reads(expressions)
