"""These steps write and read riders, the columns that cross a change of key only for dumps."""

from tocsin.engine.expressions.planner import kind_of_value
from tocsin.engine.planning.pipeline import Pipeline
from tocsin.engine.program import basics
from tocsin.engine.program.program import Value
from tocsin.engine.program.values import TRUTH, WHOLE, Register
from tocsin.language.model.carried import COORDINATES, Carried
from tocsin.language.model.relations import Inlet


def add_coordinates(pipeline: Pipeline) -> None:
    """Adds the steps that note the partition and offset of the turn's message. They are NULL in a timer's turn."""
    program, stage = pipeline.program, pipeline.stage
    if not stage.spans and pipeline.state.plan.with_coordinates.isdisjoint(root.name for root in stage.roots):
        return
    pipeline.coordinates = [Register.of(WHOLE) for _ in COORDINATES]
    with program.if_true(pipeline.first_pass):
        for register in pipeline.coordinates:
            program.move(Register.of(WHOLE), register)
        for root in (root for root in stage.roots if (root.name, COORDINATES[0]) in pipeline.riders):
            with program.if_true(pipeline.flags[root]):
                for id, register in zip(COORDINATES, pipeline.coordinates, strict=True):
                    program.move(pipeline.riders[root.name, id], register)


def riders_to(inlet: Inlet, pipeline: Pipeline) -> list[Value]:
    """Returns the values of the riders that go with this turn's row, in the order of `Plan.riders`."""
    program, plan = pipeline.program, pipeline.state.plan
    values: list[Value] = [*pipeline.coordinates] if inlet.name in plan.with_coordinates else []
    for carried in (carried for carried in plan.carried_through(inlet) if carried.sent):
        flag, kinds = pipeline.flag(pipeline.stage.streams[carried.origin.name]), map(kind_of_value, carried.sent)
        registers = [program.result(kind, basics.move, Register.of(kind)) for kind in kinds]
        with program.if_true(flag):
            for sent, register in zip(carried.sent, registers, strict=True):
                program.move(pipeline.expressions.value(sent), register)
        values += [flag, *registers]
    return values


def add_carried(stream: Carried, pipeline: Pipeline) -> None:
    program, inlet = pipeline.program, stream.inlet
    if not stream.sent:
        pipeline.expressions.define(stream, stream.reads)
        return
    has_record, *values = (pipeline.riders[inlet.name, rider.id] for rider in stream.riders)
    with pipeline.operator(f"records of {stream.title} under the new key"):
        flag = pipeline.flags[stream] = program.result(TRUTH, basics.move, program.false)
        with program.if_true(pipeline.flags[inlet]):
            program.add(basics.any_true, [has_record], flag)
    pipeline.expressions.fields |= {(stream.name, position): value for position, value in enumerate(values)}
