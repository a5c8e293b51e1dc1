"""A delete runs through a pipeline as any record does, but no index of its key takes it as an entry.

Its mark goes as far as its tombstone does. Under another key nothing is retired, so there it is an ordinary record.
"""

from tocsin.engine.planning.pipeline import Pipeline
from tocsin.engine.program.program import Value
from tocsin.engine.program.steps import step
from tocsin.engine.program.values import Register, put
from tocsin.engine.shuffle.rows import DELETE
from tocsin.kernels import Many
from tocsin.language.analysis.recomputing import sessions_of
from tocsin.language.model.relations import Outlet
from tocsin.plugin import TIME_MAX


def is_turn_of_delete(deleting: Register, expiring: Many[Register]) -> bool:
    """Steps call this. A delete's time may bring on an expiry, whose turn is not the delete's."""
    if not deleting.word:
        return False
    expiries = 0
    for n in range(len(expiring)):
        expiries += expiring[n].word
    return not expiries


def time_to_send(outlet: Outlet, pipeline: Pipeline) -> Value:
    """Returns the time of the row that leaves the stage in this turn, which is marked if the row comes of a delete.

    A session leaves at its end. By its start it would be late, unless all that follows waited for every open session.
    """
    if sessions := sessions_of(outlet):
        end = pipeline.expressions.value(pipeline.state.plan.inlets[sessions].columns[1].value)
        return pipeline.program.result(pipeline.time.kind, _later, end, pipeline.watermark)
    if not (outlet.keeps_key and pipeline.state.plan.retires_keys):
        return pipeline.time
    expiring = list(pipeline.expiring.values())
    return pipeline.program.result(pipeline.time.kind, _marked, pipeline.time, pipeline.deleting, expiring)


@step
def _later(time: Register, other: Register, result: Register) -> None:
    """Gives the later of two times. A watermark may lie past the year 9999, but a record may not."""
    put(result, min(max(time.word, other.word), TIME_MAX), False)


@step
def _marked(time: Register, deleting: Register, expiring: Many[Register], result: Register) -> None:
    put(result, time.word + DELETE if is_turn_of_delete(deleting, expiring) else time.word, False)
