"""UNION has the records of both its inputs. It has no state."""

from typing import Any

from tocsin.engine.expressions.planner import kind_of_value
from tocsin.engine.planning.pipeline import Pipeline
from tocsin.engine.program import basics
from tocsin.engine.program.program import Lazy, Value
from tocsin.engine.program.values import OBJECT, TRUTH, Register
from tocsin.language.model.relations import Union


def add_union(union: Union, pipeline: Pipeline) -> None:
    """Adds the steps that copy either input's record to the union's fields, and raise its flag."""
    program, expressions = pipeline.program, pipeline.expressions
    left, right = map(pipeline.flag, union.inputs)
    fields = [Register.of(kind_of_value(column.value)) for column in union.columns]
    expressions.fields |= {(union.name, position): field for position, field in enumerate(fields)}

    def take(values: list[Value]) -> None:
        for value, field in zip(values, fields, strict=True):
            program.move(expressions.as_kind(value, field.kind), field)
        program.move(program.true, flag)

    with pipeline.operator(f"union {union.title}"):
        flag = pipeline.flags[union] = program.result(TRUTH, basics.move, program.false)
        with program.if_true(left):
            take(list(map(expressions.value, union.sides[0])))
        if not union.overlaps:
            with program.if_true(right):
                take(list(map(expressions.value, union.sides[1])))
            return
        # The right side's records wait for later passes, until no earlier stream can give the left side another.
        queue: list[Any] = []
        with program.if_true(right):
            program.call(queue.append, program.tuple(list(map(expressions.value, union.sides[1]))))
        with program.if_true(program.call(bool, queue, gives=TRUTH)):
            with program.when(basics.is_false, flag), program.when(basics.is_false, pipeline.again):
                row = program.call(queue.pop, 0, gives=OBJECT)
                take([Lazy(field.kind, basics.item, row, place) for place, field in enumerate(fields)])
            with program.if_true(program.call(bool, queue, gives=TRUTH)):
                program.move(program.true, pipeline.again)
