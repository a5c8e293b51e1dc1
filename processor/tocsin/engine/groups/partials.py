"""This module has what tumbling windows and sessions share: a partial result of each total, for each open window."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from tocsin.columns import Column, as_list
from tocsin.columns.flat import Array
from tocsin.engine.expressions.planner import Expressions, kind_of_value
from tocsin.engine.groups.totals import fitted, fold_result, null_of, result_of_all, whole_results
from tocsin.engine.outputs import Count
from tocsin.engine.program.program import Value
from tocsin.engine.program.steps import python_step, step
from tocsin.engine.program.values import FLOAT, Register
from tocsin.engine.state.layout import StateField
from tocsin.engine.state.typed_columns import LogColumn
from tocsin.engine.windows.folds import Folder, add_items, merge
from tocsin.kernels import Ints, Many, Struct
from tocsin.language.model.expressions import Total
from tocsin.plugin import Fold, Sketch, Tally

LACKING = -1
"""The count of a total that an edit has added too late for the window."""
Baselines = dict[str, Any]
"""A key's last value in its flushed windows, by the fingerprint of the total that starts from it."""


class Partials(Struct):
    """What the kernels need to know of a window's partial results."""

    folders: Many[Folder]
    folds: Many[int]
    """Where each folder's partial result lies in an entry."""
    counts: Many[int]
    """Where the counts of the other totals lie."""
    window: Ints
    """The open window that the current record has joined."""
    item: Ints
    """Room for a time and a value, and for a WHOLE's second word."""


class PartialsColumn(LogColumn):
    """A key's entries are its open windows, oldest first. Each has its bounds, and then the totals' partial results."""

    def __init__(
        self,
        name: str,
        totals: Sequence[Total],
        bounds: Sequence[str],
        has_many: bool = False,
        fields: Sequence[StateField] = (),
    ) -> None:
        """`has_many` says that a key has too many entries to write them all whenever one has changed."""
        self._has_many = has_many
        self.totals, self.partials = totals, Partials(item=np.zeros(3, np.int64))
        self.folders = {
            n: Folder(total.aggregate, kind_of_value(total.operands[0]), Count(), skips_failures=True)
            for n, total in enumerate(totals)
            if isinstance(total.aggregate, Fold)
        }
        entries, firsts = list(map(StateField, bounds)), []
        for n, total in enumerate(totals):
            firsts.append(len(entries))
            entries.append(StateField(f"{total.fingerprint}:count", initial=LACKING))
            parts = self.folders[n].partials.fields[1:] if n in self.folders else []
            entries += [part._replace(id=f"{total.fingerprint}:{part.id}") for part in parts]
        super().__init__(name, entries, fields, pins_key=True)
        self._offsets = [self.entries.offsets[first] for first in firsts]
        self.partials.folders = Many(list(self.folders.values()))
        self.partials.folds = Many([self._offsets[n] for n in self.folders])
        self.partials.counts = Many([offset for n, offset in enumerate(self._offsets) if n not in self.folders])

    @property
    def has_sketches(self) -> bool:
        return len(self.folders) < len(self.totals)

    def spans(self, slots: Array) -> tuple[Array, Array, Array]:
        """Has a key's few windows always written whole, so that the server need not keep them between blocks.

        A hopping window has too many panes for that.
        """
        firsts, unsaved, ends = super().spans(slots)
        return firsts, unsaved if self._has_many else firsts, ends

    def is_used(self, slot: int) -> bool:
        log = self.log(slot)
        return log.first < log.end

    def are_used(self, slots: Array) -> Array:
        firsts, _, ends = self.spans(slots)
        return firsts < ends

    def add_steps(self, expressions: Expressions, time: Value, sketch: Callable[..., None], *window: Value) -> None:
        """Adds the steps that take a record into the window that it has joined.

        For a total that is no fold, they call `sketch` with `window`, the total's fingerprint and the value.
        """
        program = expressions.program
        for n, (total, offset) in enumerate(zip(self.totals, self._offsets, strict=True)):
            value = expressions.value(total.operands[0])
            if n in self.folders:
                program.add(_fold_in, self.partials, offset, self.folders[n], time, value)
                continue
            with program.when(_counts, self.partials, offset, value):
                program.call(sketch, *window, total.fingerprint, value)

    def totals_of(
        self,
        entries: Mapping[str, Column],
        sketches: Sequence[Mapping[str, Any] | None],
        baselines: Sequence[Baselines],
        no_result: Callable[[], None],
    ) -> list[Column]:
        """Returns the totals of some windows. It moves any baselines on past those windows.

        The sketches are needed, for each window, only if a total has any.
        """
        found: list[Column] = []
        for n, total in enumerate(self.totals):
            counts = as_list(entries.get(f"{total.fingerprint}:count", [LACKING] * len(entries["start"])))
            if n not in self.folders:
                name = total.fingerprint
                summaries = [own[name] if own and name in own else new_summariser(total, None) for own in sketches]
            elif set(counts) == {LACKING}:
                summaries = counts
            else:
                summaries = self._summaries(entries, n)
                counts = from_baselines(total, list(counts), summaries, baselines)
            found.append(_results(total, counts, summaries, no_result))
        return found

    def _summaries(self, entries: Mapping[str, Column], n: int) -> list[Any]:
        parts = [_part(entries, self.totals[n], part) for part in self.folders[n].partials.fields[1:]]
        return list(zip(*parts, strict=True)) if self.folders[n].has_tuples else as_list(parts[0])


def merge_partials(partials: Partials, window: Ints, later: Ints) -> None:
    """Kernels call this to merge a later entry's totals into a window's. Of a sketch it adds only the count."""
    for k in range(len(partials.folds)):
        if _is_known(window, later, partials.folds[k]):
            merge(partials.folders[k], window + partials.folds[k], later + partials.folds[k])
    for k in range(len(partials.counts)):
        if _is_known(window, later, partials.counts[k]):
            window[partials.counts[k]] += later[partials.counts[k]]


def _is_known(window: Ints, later: Ints, offset: int) -> bool:
    if later[offset] == LACKING:
        window[offset] = LACKING
    return bool(window[offset] != LACKING)


@python_step
def _fold_in(partials: Partials, offset: int, folder: Folder, time: Register, value: Register) -> None:
    if not value.null and partials.window[offset] != LACKING:
        partials.item[0], partials.item[1] = time.word, value.word
        add_items(folder, partials.window + offset, partials.item + (1 - folder.timed), 0, 1)


@step
def _counts(partials: Partials, offset: int, value: Register) -> bool:
    if value.null or partials.window[offset] == LACKING:
        return False
    partials.window[offset] += 1
    return True


def _part(entries: Mapping[str, Column], total: Total, part: StateField) -> Column:
    """Returns one field of a total's partial results. They may hold NaN, which the column reads as NULL."""
    column = entries[f"{total.fingerprint}:{part.id}"]
    return [math.nan if value is None else value for value in column] if part.kind == FLOAT else column


def from_baselines(total: Total, counts: list[int], summaries: list[Any], baselines: Sequence[Baselines]) -> list[int]:
    fold, name = total.aggregate, total.fingerprint
    if isinstance(fold, Fold) and fold.baseline:
        for n, own in enumerate(baselines):
            if counts[n] > 0:
                before, own[name] = own.get(name), fold.baseline(summaries[n])
                if before is not None:
                    counts[n], summaries[n] = counts[n] + 1, fold.combine(before, summaries[n])
    return counts


def _results(total: Total, counts: list[int], summaries: list[Any], no_result: Callable[[], None]) -> list[Any]:
    if min(counts) > 0 and (usual := whole_results(total, summaries, counts)):
        return usual
    fold = total.aggregate

    def result(count: int, summary: Any) -> Any:
        finish = partial(fold_result, fold, summary, count) if isinstance(fold, Fold) else summary.result
        return fitted(total, finish, no_result)

    return [null_of(total) if n == LACKING else result(n, each) for n, each in zip(counts, summaries, strict=True)]


class _AllValues:
    """Stands in for a sketch by keeping every value, for an aggregate that has none."""

    def __init__(self, tally: Tally, saved: list[Any] | None) -> None:
        self._tally = tally
        self._values = saved or []
        self.add: Callable[[Any], None] = self._values.append

    def result(self) -> Any:
        return result_of_all(self._tally, self._values)

    def save(self) -> list[Any]:
        return self._values


def new_summariser(total: Total, saved: Any) -> Any:
    aggregate = total.aggregate
    assert not isinstance(aggregate, Fold)
    return aggregate.load(saved) if isinstance(aggregate, Sketch) else _AllValues(aggregate, saved)
