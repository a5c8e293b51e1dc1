"""GROUP BY: by periods of time, or over an index's live entries."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from tocsin.language.check.expressions import Reader
from tocsin.language.check.keys import Keys, columns_with_keys, filtered, inlet_of, rekeyed, same_key
from tocsin.language.check.names import BOUNDS, Record
from tocsin.language.errors import Mistake
from tocsin.language.model.expressions import Expression, FieldValue, Total, fingerprint
from tocsin.language.model.relations import EntryOutlet, Index, LiveGroups, TumblingWindows, derived, field_like
from tocsin.language.model.streams import Column, Stream
from tocsin.language.syntax import tree as syntax
from tocsin.plugin import SECOND, Aggregate, Over, Type

DEFAULT_GRACE = 30 * SECOND


@dataclass
class Grouping:
    """A GROUP BY while its SELECT's items are checked, which is when its aggregates become known."""

    draft: Stream
    """The stream of the groups' records, as yet without its totals."""
    inner: Reader
    over: Over
    complete: Callable[[Sequence[Total], tuple[Column, ...]], Stream]
    totals: dict[str, Total] = field(default_factory=dict)

    @property
    def reader(self) -> Reader:
        record = Record(self.draft, {}, "a group", grouped=self.inner.record)
        return Reader(self.inner.scope, record, (self.draft.name, self.draft.records), False, total=self._total)

    @property
    def stream(self) -> Stream:
        columns = [Column(fingerprint, self._value(fingerprint)) for fingerprint in self.totals]
        return self.complete(list(self.totals.values()), (*self.draft.columns, *columns))

    def _total(self, aggregate: Aggregate, call: syntax.Call, depth: int) -> Expression:
        total = self.inner.aggregate_of(aggregate, call, depth, self.over)
        self.totals.setdefault(total.fingerprint, total)
        return self._value(total.fingerprint)

    def _value(self, origin: str) -> FieldValue:
        position = len(self.draft.columns) + list(self.totals).index(origin)
        return field_like(self.totals[origin], self.draft.name, position, origin)


def check_grouping(
    select: syntax.Select, reader: Reader, where: Expression | None, keys: Keys, forget_after: int | None
) -> Grouping:
    if "EVERY" in select.clauses:
        return _by_tumbling(select, reader, where, keys, forget_after)
    return _over_entries(select, reader, where, keys, forget_after)


def _by_tumbling(
    select: syntax.Select, reader: Reader, where: Expression | None, keys: Keys, forget_after: int | None
) -> Grouping:
    owner, clauses, scope = select.name.text, select.clauses, reader.scope
    every = scope.duration(clauses["EVERY"])
    grace = scope.duration(clauses["GRACE"], least=0) if "GRACE" in clauses else DEFAULT_GRACE
    members = filtered(reader.record.stream, where, owner)
    if clauses["GROUP"].rolled_up or not same_key(members, keys):
        members = rekeyed(members, keys, owner, clauses["GROUP"].rolled_up)
    arguments = derived(f'"{owner} periods', members, records=fingerprint(members.records, every))
    tumbling = TumblingWindows(**arguments, owner=owner, totals=(), every=every, grace=grace)
    bounds = [Column(name, FieldValue(Type.TIMESTAMP, (), "", 0, fingerprint(name, every))) for name in BOUNDS]
    draft = inlet_of(tumbling, f'"{owner} flushes', members.keys, bounds, forget_after)
    return Grouping(
        draft,
        reader.over(members),
        Over.PERIOD,
        lambda totals, columns: replace(draft, columns=columns, outlet=replace(tumbling, totals=tuple(totals))),
    )


def _over_entries(
    select: syntax.Select, reader: Reader, where: Expression | None, keys: Keys, forget_after: int | None
) -> Grouping:
    owner, written, entries = select.name.text, select.clauses["GROUP"], reader.record.stream
    if not isinstance(index := entries.sequence, Index):
        hint = "add EVERY 1m, say; or group an INDEX, with any WHERE in this very SELECT"
        raise Mistake(written.place, "GROUP BY without EVERY is only for the live entries of an index", hint)
    columns = columns_with_keys(entries)
    outlet = EntryOutlet(
        **derived(f'"{owner} outlet', entries),
        owner=owner,
        values=tuple(column.value for column in columns),
        key_values=tuple(keys.values()),
        rolled_up=written.rolled_up,
        index=index,
        where=where,
    )
    for name, type in (('"entry', Type.STRING), ('"alive', Type.BOOLEAN)):
        has_key = type is Type.STRING and bool(entries.masked_keys)  # An entry goes by its key.
        columns.append(Column(name, FieldValue(type, (), "", 0, name, mask=has_key)))
    inlet = inlet_of(outlet, f'"{owner} of {index.name} by {",".join(keys)}', keys, columns, forget_after)
    name = f'"{owner} groups'
    draft = LiveGroups(**derived(name, inlet, records=fingerprint(name, inlet.records)), owner=owner, totals=())
    return Grouping(
        draft,
        reader.over(inlet),
        Over.ENTRIES,
        lambda totals, columns: replace(draft, columns=columns, totals=tuple(totals)),
    )
