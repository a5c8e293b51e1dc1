"""An outlet is the operator by which records leave a stage, under a new key, for another stage's inlet."""

from tocsin.engine.operators.deletes import time_to_send
from tocsin.engine.operators.riders import riders_to
from tocsin.engine.planning.pipeline import Pipeline
from tocsin.engine.program import basics
from tocsin.engine.program.program import Value
from tocsin.engine.program.steps import step
from tocsin.engine.program.values import OBJECT, Register
from tocsin.engine.shuffle.senders import EntrySender, Sender
from tocsin.engine.state.layout import Layout, store
from tocsin.engine.state.logs import Log, append
from tocsin.kernels import Many
from tocsin.kernels.cpython import PyObject_Size
from tocsin.language import limits
from tocsin.language.model.relations import EntryOutlet, Outlet

REFUSED = "refused"


def add_outlet(outlet: Outlet, pipeline: Pipeline) -> None:
    program, expressions, state, parent = pipeline.program, pipeline.expressions, pipeline.state, outlet.inputs[0]
    inlet = state.plan.inlets[outlet]
    state.senders.append(sender := Sender(inlet, state.plan.carried(inlet), state.outputs, state.plan.riders(inlet)))
    pipeline.add_windows(outlet.reads)
    with pipeline.operator(f"new key for {outlet.owner}", parent), program.block() as block:
        parts = _key_parts(sender, pipeline)
        if outlet.null_keys == "dropped":
            block.leave_if(has_null, parts)
        with program.when(_is_fit, [] if outlet.keeps_key else parts, limits.KEY_LENGTH, outlet.null_keys == "kept"):
            carried = [expressions.value(outlet.values[n]) for n in sender.carried]
            values = [pipeline.watermark, time_to_send(outlet, pipeline), *parts, *carried, *riders_to(inlet, pipeline)]
            program.add(collect, sender.buffer.log, sender.buffer.entries, values)
            block.leave()
        _refuse(sender, parts, pipeline)


def add_entry_outlet(outlet: EntryOutlet, pipeline: Pipeline) -> None:
    program, expressions, state, parent = pipeline.program, pipeline.expressions, pipeline.state, outlet.inputs[0]
    inlet, at = state.plan.inlets[outlet], (pipeline.cursor.slot, pipeline.watermark, pipeline.time)
    state.senders.append(sender := EntrySender(inlet, state.plan.carried(inlet), state.outputs, state.table))
    pipeline.add_windows(outlet.reads)
    with pipeline.operator(f"group of each entry for {outlet.owner}", parent), program.block() as block:
        state.add(sender.groups, outlet.index)
        has_gone = program.false if outlet.keeps_expired else expressions.value(outlet.index.columns[-1].value)
        is_alive = program.when(basics.is_false, has_gone)
        with is_alive, program.if_true(expressions.value(outlet.where) if outlet.where else None):
            parts = _key_parts(sender, pipeline)
            with program.when(_is_fit, [] if outlet.keeps_key else parts, limits.KEY_LENGTH, False):
                row = program.tuple([expressions.value(outlet.values[n]) for n in sender.carried])
                program.call(sender.send, *at, parts[0] if len(parts) == 1 else program.tuple(parts), row)
                block.leave()
            _refuse(sender, parts, pipeline)
        program.call(sender.send, *at)


def _key_parts(sender: Sender, pipeline: Pipeline) -> list[Value]:
    return [pipeline.program.fetch(pipeline.expressions.value(value)) for value in sender.outlet.key_values]


def _refuse(sender: Sender, parts: list[Value], pipeline: Pipeline) -> None:
    program, outlet = pipeline.program, sender.outlet
    if not outlet.keeps_key:
        record = program.tuple(pipeline.expressions.columns(outlet.inputs[0]))
        program.call(sender.refuse, pipeline.key, pipeline.time, program.tuple(parts), record)
        program.add(basics.add_one, pipeline.symptom(REFUSED, outlet.owner, outlet.inputs[0]))


@step
def _is_fit(parts: Many[Register], longest: int, takes_null: bool) -> bool:
    for n in range(len(parts)):
        if parts[n].null:
            if not takes_null:
                return False
        elif parts[n].kind == OBJECT and PyObject_Size(parts[n].word) > longest:
            return False
    return True


@step
def has_null(parts: Many[Register]) -> bool:
    nulls = 0
    for n in range(len(parts)):
        nulls += parts[n].null
    return nulls > 0


@step
def collect(log: Log, entries: Layout, values: Many[Register]) -> None:
    store(append(log, entries), entries, 0, values)
