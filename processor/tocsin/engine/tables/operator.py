"""This module has the LOOKUP operator, which adds the fields of a table's row to a record. It has no state."""

from collections.abc import Callable
from typing import Any

from tocsin.engine.expressions.planner import Expressions
from tocsin.engine.outputs import Count
from tocsin.engine.planning.pipeline import Pipeline
from tocsin.engine.program import basics
from tocsin.engine.program.program import Value
from tocsin.engine.program.values import OBJECT, Register
from tocsin.language.analysis.nulls import expects_misses
from tocsin.language.model.relations import LookedUp

MISSES, LOOKALIKES = "lookup_misses", "lookalike_keys"


def add_lookup(stream: LookedUp, pipeline: Pipeline) -> None:
    state, subject = pipeline.state, f"{stream.table.name} in {stream.owner}"
    pipeline.add_windows(stream.match.values)
    misses = None if expects_misses(state.plan, stream) else pipeline.symptom(MISSES, subject, stream)
    find = state.finder(stream, pipeline.symptom(LOOKALIKES, subject, stream))
    with pipeline.operator(f"lookup of {subject}", stream):
        look_up(stream, find, pipeline.expressions, misses)


def look_up(
    stream: LookedUp, find: Callable[[Any], Any], expressions: Expressions, misses: Count | None = None
) -> Value:
    """Defines the stream's columns, and returns what the table is asked for."""
    program, parent, asked = expressions.program, stream.inputs[0], list(map(expressions.value, stream.match.values))
    probe = asked[0] if len(asked) == 1 else program.tuple(asked)
    row = program.call(find, probe, gives=OBJECT)
    with program.when(basics.is_null, row):
        program.move(Register.of(OBJECT, tuple(column.null for column in stream.table.columns)), row)
        if misses is not None:
            program.add(basics.add_one, misses)
    expressions.define(stream, [column.value for column in parent.columns])
    expressions.define_items(stream, range(len(parent.columns), len(stream.columns)), row, stream.places)
    return probe
