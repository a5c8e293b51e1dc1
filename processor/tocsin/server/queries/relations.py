"""This module defines the relations that a plan offers to queries, and makes their rows from state and firings."""

from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import Any

import msgspec
from confluent_kafka import Message

from tocsin.control.alert_episodes import alert_severity, alerts_of_key
from tocsin.delivery.correlation.effects import group_values
from tocsin.engine.expressions.queries import Row, compile_query_step
from tocsin.engine.groups.session_state import SessionsColumn
from tocsin.engine.groups.tumbling_state import TumblingColumn
from tocsin.engine.operators.entries import Entries, in_columns
from tocsin.engine.rules.firing import EPISODE_COLUMN
from tocsin.engine.state.blocks import ENTRIES, START
from tocsin.kafka.records.messages import decode_firing
from tocsin.language.model.expressions import Expression, FieldValue, VariableValue, Window, fingerprint
from tocsin.language.model.masks import Masker, shown_stream
from tocsin.language.model.plan import Plan
from tocsin.language.model.queries import QueryStep, Relation
from tocsin.language.model.relations import Index, Inlet, Outlet, Sessions, held_by
from tocsin.language.model.stages import Stage
from tocsin.language.model.streams import Column, Select, Stream
from tocsin.plugin import MILLISECOND, Field, Firing, Type, from_text, show

ENTRY_TIME = "entry_time"
FIRINGS_KEPT = 1_000
HANDLING = ("handling", "acknowledged_by", "silenced_by", "inhibited_by", "in_group")
"""The rows of `alerts` end with these columns. They are NULL here, and `handling.py` fills them in."""

RowsOf = Callable[[str, Row, Mapping[str, Any]], Iterable[tuple[object, Row]]]
"""Takes a task's name, a key and its saved state. Yields the rows, each with what tells it from the key's others."""


@dataclass(frozen=True)
class Offer:
    """A relation whose rows come from the state, and how to make them."""

    kind: str
    relation: Relation
    column: str
    """The prefix of the names of the state columns that it reads."""
    rows_of: RowsOf
    id_of: Callable[[Row], Row] = lambda key: key
    """What stands for a key in the ids of its rows, which clients see."""
    plan_column: object = None
    """The state column itself, where only that can read its version 1."""
    is_saved_in_parts: bool = False
    """If this is set, a block may have only some of the column's entries."""


class Relations:
    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        offers = [self._index(stream) for stream in plan.streams.values() if isinstance(stream, Index)]
        offers += [self._groups(inlet) for inlet in plan.inlets.values() if not isinstance(inlet.outlet, Outlet)]
        taken = {offer.relation.stream.name for offer in offers}
        alerts, variables, firings = (f"@{n}" if n in taken else n for n in ("alerts", "variables", "firings"))
        self.alerts = _FiringRows(plan, alerts, {"since": Type.TIMESTAMP}, HANDLING[1:], ["grouped_by", *HANDLING])
        offers.append(Offer("alerts", self.alerts.relation, EPISODE_COLUMN, self._open_alerts))
        offers += [self._variables(variables)] if plan.variables else []
        offers = [_masked(offer, plan.masker) for offer in offers] if plan.has_masks else offers
        self.from_state = {offer.relation.stream.name: offer for offer in offers}
        own = {"time": Type.TIMESTAMP, "status": Type.STRING, "reason": Type.STRING, "episode": Type.STRING}
        own |= {"committed": Type.TIMESTAMP, "is_shadow": Type.BOOLEAN}
        self.firings = _FiringRows(plan, firings, own, ["episode", "committed", "is_shadow"])
        self.kinds = {name: offer.kind for name, offer in self.from_state.items()} | {firings: "firings"}
        self.by_name = {name: offer.relation for name, offer in self.from_state.items()}
        self.by_name[firings] = self.firings.relation
        self.key_names = {alerts: self.alerts.key_names, firings: self.firings.key_names}
        """By relation, the columns of the key's fields whose own names are taken there."""
        self.by_name |= {f"@{n}": self.by_name[name] for name, n in self.kinds.items() if n == name.lstrip("@")}

    def firing_row(self, message: Message) -> tuple[str, Row] | None:
        """Returns the id and the row of the firing in a message of `<app>.firings`, or None if it isn't listed."""
        firing, listed, effects = decode_firing(message.value() or b"")
        if not listed:
            return None
        reason = firing.reason or ("SHADOW: nothing was sent" if firing.is_shadow else None)
        own = firing.status, reason, firing.episode, message.timestamp()[1] * MILLISECOND, firing.is_shadow
        return firing.id, self.firings.row(firing, [effect.payload for effect in effects], firing.time, *own)

    def _stage_of(self, stream: Stream) -> Stage:
        return next(stage for stage in self.plan.stages if stream.name in stage.own)

    def _index(self, index: Index) -> Offer:
        own_task, column, entries = self._stage_of(index).task_name, Entries.name_for(index), index.inputs[0]
        keys, places = _keys_missing(index, entries.columns)
        time = [] if ENTRY_TIME in index.readable else _columns({ENTRY_TIME: Type.TIMESTAMP})

        def rows_of(task_name: str, key: Row, key_state: Mapping[str, Any]) -> Iterator[tuple[object, Row]]:
            if task_name == own_task and (entry := key_state.get(column)) and entry["time"] is not None:
                yield 0, (*[key[n] for n in places], *in_columns(entries, entry), *[entry["time"]][: len(time)])

        stream = _stream(index.name, [*keys, *entries.columns, *time])
        return Offer("index", Relation(stream, list(index.keys), [ENTRY_TIME] if time else []), column, rows_of)

    def _groups(self, inlet: Inlet) -> Offer:
        """Offers the open windows or sessions, without the fields that read a sliding window or a variable."""
        assert not isinstance(inlet.outlet, Outlet)
        select, stage = self.plan.streams[inlet.outlet.owner], self._stage_of(inlet.outlet)
        assert isinstance(select, Select)
        known = {
            column: expression
            for column, expression in zip(select.columns, select.expressions, strict=True)
            if _is_known_early(expression)
        }
        having = select.where if select.where and _is_known_early(select.where) else None
        keys, places = _keys_missing(select, list(known))
        compute = compile_query_step(QueryStep(inlet, list(known.values()), having))
        column = SessionsColumn(inlet.outlet) if isinstance(inlet.outlet, Sessions) else TumblingColumn(inlet.outlet)

        def rows_of(task_name: str, key: Row, key_state: Mapping[str, Any]) -> Iterator[tuple[object, Row]]:
            if task_name == stage.task_name and column.name in key_state:
                for start, record in _open_windows(column, key_state):
                    if (values := compute(key, record)[0]) is not None:
                        yield start, (*[key[n] for n in places], *values)

        relation = Relation(_stream(select.name, [*keys, *known]), ["window_start", *select.keys])
        in_parts = isinstance(column, TumblingColumn) and column.has_panes
        return Offer("groups", relation, column.name, rows_of, plan_column=column, is_saved_in_parts=in_parts)

    def _variables(self, name: str) -> Offer:
        """Offers each key's variables. A variable that belongs with another key is NULL."""
        variables, stages = self.plan.variables, self.plan.stages
        # Those that the plan leaves unused are there for stored rules, on any stream.
        unused = variables.keys() - {used for stage in stages for used in stage.variable_users}
        homes = {stage.task_name: stage for stage in stages if stage.variable_users or unused}
        roots = {task_name: max(stage.roots, key=lambda root: len(root.keys)) for task_name, stage in homes.items()}
        keys = _KeyColumns(roots.values())
        titles = {n: f"?{n}" if n in keys.types else n for n in variables}
        types = keys.types | {titles[n]: variable.type for n, variable in variables.items()}
        masked = {*keys.masked, *(titles[n] for n in self.plan.scope.masked_variables)}

        def rows_of(task_name: str, key: Row, key_state: Mapping[str, Any]) -> Iterator[tuple[object, Row]]:
            if task_name in homes and any(variable.column_name in key_state for variable in variables.values()):
                values = []
                for n, variable in variables.items():
                    unset = variable.initial if n in unused or n in homes[task_name].variable_users else None
                    saved = key_state.get(variable.column_name)
                    values.append(unset if saved is None else saved["value"])
                yield task_name, (*keys.of(self.plan.masker.key(roots[task_name], tuple(key))), *values)

        relation = Relation(_stream(name, _columns(types, masked)), list(keys.types), has_variables=True)
        return Offer("variables", relation, "variable:", rows_of)

    def _open_alerts(self, task_name: str, key: Row, key_state: Mapping[str, Any]) -> Iterator[tuple[object, Row]]:
        for firing, payloads in alerts_of_key(key_state, self.plan.catalog):
            groups = (msgspec.json.encode(values).decode() for values in map(group_values, payloads) if values)
            row = self.alerts.row(firing, payloads, firing.time)
            yield firing.id, (*row, next(groups, None), *(None for _ in HANDLING))


class _KeyColumns:
    """The key fields of several streams side by side. A name that has two types becomes text."""

    def __init__(self, streams: Iterable[Stream]) -> None:
        self.types: dict[str, Type] = {}
        shown: set[str] = set()
        for name, key in (item for stream in streams for item in stream.keys.items()):
            if self.types.setdefault(name, key.type.widest) is not key.type.widest or key.masked:
                self.types[name] = Type.STRING
            shown |= set() if key.masked else {name}
        self.masked = self.types.keys() - shown
        """The names of the fields that hold nothing but pseudonyms."""

    def of(self, key: Mapping[str, Any]) -> Iterator[Any]:
        for name, type in self.types.items():
            try:
                yield None if key.get(name) is None else from_text(show(key[name]), type)
            except ValueError:  # An earlier plan gave it another type.
                yield None


class _FiringRows:
    """Makes rows of firings. `own` has the time first, and then the other columns that `row` is given values for.

    The caller adds the texts of the `last` columns to each row.
    """

    def __init__(
        self, plan: Plan, name: str, own: Mapping[str, Type], hidden: Sequence[str], last: Sequence[str] = ()
    ) -> None:
        self.name, self._keys = name, _KeyColumns(plan.streams.values())
        time, *others = own
        before = {time: own[time]} | dict.fromkeys(("rule", "severity"), Type.STRING)
        after = {n: own[n] for n in others} | dict.fromkeys(("message", "id", "stream", "dump"), Type.STRING)
        after |= dict.fromkeys(("key", "record", *last), Type.STRING)
        titles = {n: f"key_{n}" if n in before | after else n for n in self._keys.types}
        self.key_names = {name: title for name, title in titles.items() if title != name}
        keys = [_columns({titles[n]: t}, {titles[m] for m in self._keys.masked}) for n, t in self._keys.types.items()]
        columns = [*_columns(before), *(column for [column] in keys), *_columns(after)]
        self.relation = Relation(_stream(name, columns), [time, "rule"], [*hidden, "stream", "dump", "key", "record"])

    def row(self, firing: Firing, payloads: Iterable[Any], time: int, *others: Any) -> Row:
        notes, severity = firing.annotations, alert_severity(firing, payloads)
        texts = (msgspec.json.encode(value).decode() for value in (firing.key, firing.record))
        described = notes.get("message"), firing.id, firing.stream, notes.get("dump"), *texts
        return time, firing.rule, severity, *self._keys.of(firing.key), *others, *described


def _masked(offer: Offer, masker: Masker) -> Offer:
    """Returns the offer with its rows masked as they are made, so a query has no real value to show or to probe."""
    stream = offer.relation.stream
    places = [place for place, column in enumerate(stream.columns) if column.value.masked]
    fields = [Field("", column.value.type, column.value.length) for column in stream.columns]

    def rows_of(task_name: str, key: Row, key_state: Mapping[str, Any]) -> Iterator[tuple[object, Row]]:
        for mark, row in offer.rows_of(task_name, key, key_state):
            yield mark, tuple(masker.hide(fields[n], value) if n in places else value for n, value in enumerate(row))

    def id_of(key: Row) -> Row:
        return [masker.pseudonym(msgspec.json.encode(key).decode())]

    relation = replace(offer.relation, stream=shown_stream(stream))
    return replace(offer, relation=relation, rows_of=rows_of, id_of=id_of)


def _open_windows(column: TumblingColumn | SessionsColumn, key_state: Mapping[str, Any]) -> Iterable[tuple[int, Row]]:
    """Returns the start of each window that a key has open, with its record so far."""
    if isinstance(column, SessionsColumn):
        return [(record[0], record) for record in column.so_far(key_state)]
    saved = key_state[column.name]
    panes, opened = saved[ENTRIES], saved[ENTRIES].get("start")
    if not opened or saved.get(START) or None in opened:  # A later block has all the panes.
        return []
    starts = list(takewhile(opened[-1].__ge__, column.coming(panes)))
    sketches = column.sketches.load(key_state.get(column.sketches.name, []))
    return zip(starts, column.so_far(panes, starts, sketches, key_state.get(column.baselines.name)), strict=True)


def _is_known_early(expression: Expression) -> bool:
    return not any(isinstance(node, Window | VariableValue) for node in expression.walk())


def _keys_missing(stream: Stream, columns: Sequence[Column]) -> tuple[list[Column], list[int]]:
    """Returns the key's fields that are not among the columns, and their places in the key."""
    names = {column.name for column in columns}
    missing = {n: Column(name, value) for n, (name, value) in enumerate(stream.keys.items()) if name not in names}
    return list(missing.values()), list(missing)


def _columns(types: Mapping[str, Type], masked: Container[str] = ()) -> list[Column]:
    return [
        Column(name, FieldValue(type, (), "", 0, fingerprint("column", name), mask=name in masked))
        for name, type in types.items()
    ]


def _stream(name: str, columns: Sequence[Column]) -> Stream:
    return Stream(name, held_by(name, columns), (), {}, frozenset(), None, name, None, 0)
