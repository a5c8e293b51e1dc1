"""This module checks a SEQUENCE statement."""

from collections.abc import Mapping
from dataclasses import replace

from tocsin.language import limits
from tocsin.language.check.expressions import Checker
from tocsin.language.check.keys import as_events, check_keys, rekeyed, same_key
from tocsin.language.check.names import whole_record
from tocsin.language.check.scope import Scope
from tocsin.language.errors import Mistake
from tocsin.language.model.expressions import Expression, FieldValue, Window, fingerprint, nodes_in
from tocsin.language.model.relations import derived, field_like, held_by
from tocsin.language.model.sequences import TAKEN, EventSequence, Origin, SequenceStep, taken_fields
from tocsin.language.model.sources import Source
from tocsin.language.model.streams import Column, Stream
from tocsin.language.syntax import tree

MATCHED = "matched"


def check_sequence(written: tree.Sequence, streams: Mapping[str, Stream], scope: Scope) -> EventSequence:
    name, parent = written.name.text, streams[written.streams.text]
    keys = check_keys(written.keys, Checker.of(whole_record(parent), scope), {}) if written.keys else parent.keys
    if written.keys and written.keys.rolled_up:
        raise Mistake(written.keys.place, "only GROUP BY takes ROLLUP")
    events = as_events(parent, scope) if same_key(parent, keys) else rekeyed(parent, keys, name)
    within, draft = scope.duration(written.within), _Draft(written, events, scope)
    if (events.forgets_after or within + 1) <= within:
        scope.notes.append(f"the keys of {name} may be forgotten before its WITHIN is over, which ends their attempts")
    if events.sources[1:] and not all(isinstance(source, Source) and source.reorder for source in events.sources):
        scope.notes.append(f"{name} takes the records of several topics as they come, so give each topic a REORDER")
    for step in written.steps:
        draft.add_step(step)
    draft.add_lists()
    meanings = [(step.times, step.condition.fingerprint) for step in draft.steps]
    records = fingerprint("sequence", name, events.records, within, *meanings)
    arguments = derived(name, events, columns=held_by(name, draft.columns), records=records)
    return EventSequence(**arguments, steps=tuple(draft.steps), within=within, taken=tuple(draft.origins))


class _Draft:
    """This collects a sequence's steps and the columns of its matches. A condition reads the columns so far."""

    def __init__(self, written: tree.Sequence, events: Stream, scope: Scope) -> None:
        self._written, self._events, self._scope = written, events, scope
        self.steps: list[SequenceStep] = []
        self.columns = [Column(name, key) for name, key in events.keys.items()]
        self.origins: list[Origin] = []
        self._length = 0
        keys = {(name, key.fingerprint) for name, key in events.keys.items()}
        self._fields = {n: c for n, c in enumerate(events.columns) if (c.name, c.value.fingerprint) not in keys}
        """These are the input's columns by position, but for those that only repeat the key."""

    def add_step(self, written: tree.Step) -> None:
        name, times = written.name.text, self._times(written)
        if name in (self._written.name.text, self._written.streams.text):
            raise Mistake(written.name.place, f"{name} is the name of a stream here", "give the step another name")
        if any(step.name == name for step in self.steps):
            raise Mistake(written.name.place, f"there is already a step {name}", f"to repeat it, write {name}{{2}}")
        self.steps.append(SequenceStep(name, self._condition(written), self._length, times))
        self._length += times
        if self._length > limits.MATCH_RECORDS or len(self.steps) > limits.MATCH_RECORDS:
            message = f"a sequence has at most {limits.MATCH_RECORDS} steps, and takes at most as many records"
            raise Mistake(written.name.place, message, "for more, test COUNT(* : 5m) or the like in one step")
        for position, column in self._fields.items() if times else ():
            origin = fingerprint("step", self._length, column.value.fingerprint)
            value = field_like(column.value, TAKEN, len(self.columns), origin)
            self._add(Column(f"{name}.{column.name}", value, column.first), Origin(position, self._length - 1))

    def add_lists(self) -> None:
        """Adds `matched.field` for each field that a list can hold, unless a step has taken that name."""
        if any(step.name == MATCHED for step in self.steps):
            return
        for position, column in self._fields.items():
            if not ((value := column.value).length or value.type.is_collection):
                origin = fingerprint(MATCHED, value.fingerprint)
                values = FieldValue(value.type.listed, (), TAKEN, len(self.columns), origin, mask=value.masked)
                self._add(Column(f"{MATCHED}.{column.name}", values), Origin(position, None))

    def _add(self, column: Column, origin: Origin) -> None:
        self._scope.count_terms(self._written.name.place)
        self.columns.append(column)
        self.origins.append(origin)

    def _times(self, written: tree.Step) -> int:
        if not written.negated:
            return self._scope.count(written.times, least=1) if written.times else 1
        if written.times:
            raise Mistake(written.times.place, "a NOT step takes no {n}, since one record is enough to end an attempt")
        if not self.steps:
            hint = "to test what came before, write COUNT_IF(condition : 5m) = 0 in the first step"
            raise Mistake(written.name.place, "a sequence can't begin with a NOT step", hint)
        return 0

    def _condition(self, written: tree.Step) -> Expression:
        events, name = self._events, written.name.text
        # `step.key` is the key itself, which the result has only once.
        taking = [step.name for step in self.steps if step.times]
        columns = (*events.columns, *self.columns[len(events.keys) :])
        parts: dict[str, slice | str] = {self._written.streams.text: slice(len(events.columns))}
        reasons = {step.name.text: f"the step {step.name.text} comes later" for step in self._written.steps}
        reasons |= {step.name: f"{step.name} is a NOT step, which takes no record" for step in self.steps}
        reasons[name] = f"a step reads its own record without the {name}. before a field"
        record = replace(whole_record(replace(events, columns=columns)), parts=parts, title=self._written.streams.text)
        record = replace(record, unreadable={step: why for step, why in reasons.items() if step not in taking})
        checker = replace(Checker.of(whole_record(events), self._scope), record=record)
        condition = checker.condition(written.condition)
        if any(map(taken_fields, nodes_in([condition], Window))):
            message = "a window takes in all of a key's records, so it can't read a step's field"
            raise Mistake(written.condition.place, message)
        return condition
