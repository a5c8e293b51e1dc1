"""A capture is a range of a key's history that an action waits for, such as the records of a dump."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import msgspec

from tocsin.engine.outputs import Outputs
from tocsin.engine.rules.contexts import ActionContext, installed_action
from tocsin.engine.rules.history import Bound, History, HistoryColumn
from tocsin.engine.state.columns import MarkedColumn
from tocsin.engine.state.table import KeyTable
from tocsin.engine.time.timers import Timers
from tocsin.language.model.masks import Masker, shown_field
from tocsin.language.model.plan import Plan
from tocsin.language.model.stages import Stage
from tocsin.language.model.streams import title_of
from tocsin.plugin import MINUTE, Capture, Field, Firing, Offset, Span

SILENCE = 10 * MINUTE
CAPTURES_COLUMN = "captures"
_KEPT_WHILE_SUSPENDED = 10_000
"""How many records of each key are kept for the dumps of a rule that is yet to judge them."""


class Moment(NamedTuple):
    """Where a key stands as a rule fires."""

    latest: int
    present: int
    ahead: int
    """For a window that is judged before its flush: how many records its stream has yet to get, up to that one."""
    behind: Mapping[str, int] | None
    """For a firing that has waited for a backfill: how many records each stream has had since."""


class OpenCapture(msgspec.Struct, omit_defaults=True):
    action: str
    name: str
    memo: bytes
    firing: Firing
    stream: str
    start: Bound
    end: Bound
    has_start: bool
    size: int
    """Where the history ended when last seen."""
    deadline: int | None
    """When to hand over what there is. It is None once that is done, until another record comes."""
    masked: list[str] = []
    """The stream's masked fields, in case an edit has removed the stream by the time that it is handed over."""
    trigger: int | None = None
    """The position of the record that the range counts from."""
    condition: str = ""
    """The rule's condition as it fired, since an edit may change it while the capture is open."""


OpenCaptures = dict[str, OpenCapture]


@dataclass(frozen=True)
class _Hiding:
    """A function that returns a record with pseudonyms in its masked fields."""

    masker: Masker
    fields: tuple[Field, ...]
    masked: frozenset[str]

    def __call__(self, record: Sequence[Any]) -> list[Any]:
        named = zip(self.fields, record[2:], strict=True)
        return [*record[:2], *(self.masker.hide(f, value) if f.name in self.masked else value for f, value in named)]


def hand_over(capture: OpenCapture, history: History, plan: Plan, outputs: Outputs) -> None:
    """Returns the capture's action the records that the history has of its range."""
    complete = capture.has_start and history.has_all_before(capture.end)
    stream, fields, show = plan.streams.get(title := title_of(capture.stream)), history.column.record_fields, None
    if masked := {*capture.masked, *((*stream.masked_names, *stream.masked_keys) if stream else ())}:
        show = _Hiding(plan.masker, tuple(fields), frozenset(masked))
        fields = [shown_field(field) if field.name in masked else field for field in fields]
    records, coordinates = history.cut(capture.start, capture.end, show)
    missing = history.missing(capture.start, capture.end)
    trigger = None if capture.trigger is None else capture.trigger - history.position(capture.start)
    taken = Capture(capture.firing, title, fields, records, complete, missing, coordinates, trigger, capture.condition)
    action = installed_action(plan.catalog, capture.action, capture.firing)
    context = ActionContext(outputs, lambda: capture.firing)
    context.run(action, action.captured, capture.name, msgspec.json.decode(capture.memo), taken)
    context.publish(listed=False)


class Captures:
    """A task's open captures, and their timer handler. A capture holds no records, but keeps the history untrimmed."""

    def __init__(self, stage: Stage, table: KeyTable, timers: Timers, plan: Plan, outputs: Outputs) -> None:
        self._table = table
        self._timers = timers
        self._streams = stage.streams
        self._hand_over = partial(hand_over, plan=plan, outputs=outputs)
        self._spans = {span.stream: [s for s in stage.spans if s.stream == span.stream] for span in stage.spans}
        self.histories: dict[str, HistoryColumn] = {}
        suspended = [step.needs.history for rule in stage.rules if rule.id in stage.suspended for step in rule.steps]
        self._awaited = {span.stream for span in suspended if span}
        self.column = MarkedColumn(CAPTURES_COLUMN, type=OpenCaptures)
        self.open = (table.add_column(self.column) if stage.spans else self.column).values
        self._kind = timers.add(self, in_idle_time=True) if stage.spans else 0

    def reach(self, stream: str) -> tuple[int | None, int | None]:
        """Returns where the earliest range of records starts, and the earliest range of time."""
        starts = [span.start for span in self._spans[stream]]
        starts += [Offset(1 - _KEPT_WHILE_SUSPENDED)] if stream in self._awaited else []
        records, times = ([start.amount for start in starts if start.timed == timed] for timed in (False, True))
        return min(records, default=None), min(times, default=None)

    def start(
        self, slot: int, action: str, name: str, memo: bytes, span: Span, firing: Firing, moment: Moment, condition: str
    ) -> None:
        history = self._history(slot, span.stream)
        ahead = moment.ahead - (moment.behind or {}).get(span.stream, 0)
        start, end = (history.bound(offset, moment.latest, ahead) for offset in (span.start, span.end))
        self.cancel(slot, action, name)
        if self.open[slot] is None:
            self.open[slot] = {}
        stream, deadline = self._streams[span.stream], moment.present + SILENCE
        has_start, masked = history.has_all_from(start, stream.start), sorted(stream.masked_names)
        size, trigger = history.end, history.end - 1 + ahead
        self.open[slot][f"{action} {name}"] = OpenCapture(
            action, name, memo, firing, span.stream, start, end, has_start, size, deadline, masked, trigger, condition
        )
        self._timers.set(deadline, self._table.keys[slot], self._kind)

    def cancel(self, slot: int, action: str, name: str) -> None:
        if captures := self.open[slot]:
            captures.pop(f"{action} {name}", None)
            self.open[slot] = captures or None

    def settle(self, slot: int, present: int) -> None:
        """Hands over the captures that are complete. It is called after each turn of a key that has any open."""
        for capture in self.of(slot):
            history = self._history(slot, capture.stream)
            if history.has_all_before(capture.end):
                self.cancel(slot, capture.action, capture.name)
                self._hand_over(capture, history)
            elif history.end > capture.size:
                if capture.deadline is None or capture.deadline > present + SILENCE:  # Or its timer will do.
                    self._timers.set(present + SILENCE, self._table.keys[slot], self._kind)
                capture.size, capture.deadline = history.end, present + SILENCE

    def first_needed(self, slot: int, stream: str) -> int:
        """Returns the position from which the key's open captures need the stream's history."""
        history = self._history(slot, stream)
        return min([history.end, *(history.position(c.start) for c in self.of(slot) if c.stream == stream)])

    def waiting(self) -> Iterable[int]:
        return self.open

    def deadline(self, slot: int) -> int | None:
        return min((c.deadline for c in self.of(slot) if c.deadline is not None), default=None)

    def on_timer(self, slot: int, present: int) -> None:
        """Hands over what there is of the captures whose key has been silent."""
        due, key = self.deadline(slot), self._table.keys[slot]
        self._table.touch(slot)
        self.flush(slot, lambda capture: capture.deadline == due, keep=True)
        if (deadline := self.deadline(slot)) is not None:
            self._timers.set(deadline, key, self._kind)

    def flush(self, slot: int, chosen: Callable[[OpenCapture], bool], keep: bool) -> None:
        """Hands over what there is of the chosen captures, unless that was done already."""
        for capture in filter(chosen, self.of(slot)):
            if capture.deadline is not None:
                capture.deadline = None
                self._hand_over(capture, self._history(slot, capture.stream))
            if not keep:
                self.cancel(slot, capture.action, capture.name)

    def of(self, slot: int) -> list[OpenCapture]:
        return list(self.open[slot].values()) if self._spans and self.open[slot] else []

    def _history(self, slot: int, stream: str) -> History:
        return self.histories[stream].of(slot)
