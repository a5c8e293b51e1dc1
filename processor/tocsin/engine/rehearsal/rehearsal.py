"""This module decides when a task's records are rehearsed, and how many of them at once."""

from tocsin.columns import Keys
from tocsin.engine.operators.reader import Reader
from tocsin.engine.outputs import Count
from tocsin.engine.planning.pipeline import Pipeline
from tocsin.engine.program.program import Value
from tocsin.engine.program.steps import step
from tocsin.engine.rehearsal.passes import PassProgram
from tocsin.engine.rehearsal.results import MOST_ROWS
from tocsin.engine.state.key_index import Cursor
from tocsin.guards.failures import Listening
from tocsin.kernels import Ints
from tocsin.language.analysis.batch_calls import NEVER, BatchCalls
from tocsin.language.model.expressions import FunctionCall

_MOST_ARGUMENTS = 8 * MOST_ROWS
"""A rehearsal takes fewer records where each has many calls, so that its rows of arguments stay below this."""
_FEWEST_ROWS = 16
"""Rehearsals are at least this many records apart, so that they cost little where each record misses."""


class Rehearsal:
    """A task has one if its stage calls a batch function. It makes it before the pipeline is planned.

    A rehearsal reaches as far as it may until the pipeline misses. That shows that something unforeseen has happened,
    such as a change of a variable. The next rehearsal then starts at once, and reaches twice as far as that one was
    right. So the rows that are computed in vain are never many more than those that are used.
    """

    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline, self._calls = pipeline, BatchCalls(pipeline.stage)
        self._results = pipeline.state.batch_results
        self._passes: list[PassProgram] = []
        self._keys = Keys.of([])
        calls = sum(site.length or 1 for each in self._calls.passes for site in each.sites.values())
        self._most = max(min(MOST_ROWS, _MOST_ARGUMENTS // max(calls, 1)), _FEWEST_ROWS)
        self._start, self._reach = 0, self._most
        self._due = Count()
        """This is the row at which the next rehearsal starts."""
        self._has_missed = False
        pass_of, program = self._calls.pass_of, pipeline.program
        pipeline.expressions.batch_steps = self._add_call
        paces = {f"{call.name.lower()} for {'a batch' if n < NEVER else 'each record'}" for call, n in pass_of.items()}
        name = f"call {', '.join(sorted(paces))}"
        with pipeline.operator(name), program.when(_is_due, pipeline.cursor, self._due):
            program.call(self._rehearse)

    def plan(self, reader: Reader) -> None:
        """Builds the passes. Call it once the pipeline is planned."""
        numbers = range(1, len(self._calls.passes) + 1)
        self._passes = [PassProgram(self._pipeline, reader, self._calls, number) for number in numbers]

    def begin(self, keys: Keys) -> None:
        """Starts a batch, whose records have these keys."""
        self._keys, self._due.value = keys, 0

    def end(self) -> None:
        """Frees the batch's results, and those that timers have asked for."""
        self._keys = self._keys[:0]
        for results in self._results.values():
            results.clear()

    def _add_call(self, call: FunctionCall, values: list[Value]) -> Value:
        results, is_rehearsed = self._pipeline.state.results_of(call), self._calls.pass_of.get(call, NEVER) < NEVER
        results.missed = self._missed
        if_open = results.settle_missed if is_rehearsed else results.settle
        return results.add_steps(self._pipeline.expressions, self._pipeline.cursor, values, if_open)

    def _rehearse(self) -> None:
        if not self._has_missed:
            self._reach = min(2 * self._reach, self._most)
        self._start, self._has_missed = self._pipeline.cursor.row, False
        self._due.value = self._start + self._reach
        if len(keys := self._keys[self._start : self._due.value]) == 1:
            self._has_missed = True  # Its one call is left to the pipeline, and says nothing of how far to reach.
            return
        for each in self._passes:
            with Listening(lambda _: None):  # The pipeline will meet the same failures.
                each.run(keys, self._start)
            for results in self._results.values():
                results.compute_new()

    def _missed(self) -> None:
        if self._keys and not self._has_missed:
            right = max(self._pipeline.cursor.row + 1 - self._start, _FEWEST_ROWS)
            self._due.value, self._reach, self._has_missed = self._start + right, min(2 * right, self._most), True


@step
def _is_due(cursor: Cursor, due: Ints) -> bool:
    return bool(cursor.row >= due[0])
