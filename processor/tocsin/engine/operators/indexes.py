"""INDEX keeps the latest record of each key as its entry, and emits a record when that entry expires."""

from tocsin.engine.operators.deletes import is_turn_of_delete
from tocsin.engine.operators.entries import Entries, Expiry, expire_by_ttl
from tocsin.engine.operators.rosters import Roster
from tocsin.engine.operators.storing import KeptColumns, KeyPart, field_at, is_marked
from tocsin.engine.planning.pipeline import Pipeline
from tocsin.engine.program import basics
from tocsin.engine.program.program import Value
from tocsin.engine.program.steps import step
from tocsin.engine.program.values import TRUTH, Register
from tocsin.engine.state.key_index import Cursor
from tocsin.engine.state.layout import Layout, store
from tocsin.engine.time.deadlines import Deadlines
from tocsin.kernels import Many
from tocsin.language.model.relations import Index


def add_index(index: Index, pipeline: Pipeline) -> None:
    """Adds the steps that store each record as its key's entry, and that watch for the entry's expiry."""
    program, state, cursor, parent = pipeline.program, pipeline.state, pipeline.cursor, index.inputs[0]
    values, expired = pipeline.expressions.columns(parent), pipeline.expiring[index]
    kept = KeptColumns(parent, range(len(values)), values)
    with pipeline.operator(f"index {index.title}"):
        expiry = Expiry(turn=pipeline.turn, chain=pipeline.expiries[index].start, timers=state.timers)
        column = state.add_entries(Entries(index, kept, state.timers, expiry))
        expiry.parts, expiry.offset, expiry.ttl = column.parts, column.offset, index.ttl or 0
        flag = pipeline.flags[index] = program.result(TRUTH, basics.move, expired)
        given = [pipeline.time, pipeline.present, *kept.values]
        operands = cursor, column.offset, column.fields, given, pipeline.deleting, list(pipeline.expiring.values())
        arrives = (
            _heed_roster(state.add_roster(column, index.roster), pipeline) if index.roster else pipeline.flag(parent)
        )
        with program.if_true(arrives), program.when(_enters, *operands):
            program.move(program.true, flag)
            if index.ttl_column is not None:
                program.call(column.watch, cursor.slot)
            elif index.ttl is not None:
                deadlines = Deadlines(state.table, state.timers, column.offset + 1, index.ttl)
                deadlines.arm(column.kind)
                if not state.early_windows:
                    deadlines.fire_by(expire_by_ttl, expiry)
                deadlines.add_steps(program, cursor, pipeline.present)
    stored = (field_at(cursor, column, position) for position in range(2, len(column.fields.kinds)))
    columns: list[Value] = [*(value if isinstance(value, KeyPart) else next(stored) for value in values), expired]
    pipeline.expressions.fields |= {(index.name, position): value for position, value in enumerate(columns)}


def _heed_roster(roster: Roster, pipeline: Pipeline) -> Register:
    """Adds the steps that end a key's wait. Returns whether the turn has a record that may become the entry."""
    program, cursor, index = pipeline.program, pipeline.cursor, roster.entries.index
    arrives = program.result(TRUTH, basics.move, pipeline.flag(index.inputs[0]))
    with program.when(is_marked, cursor, *roster.waits.mark):
        with program.if_true(pipeline.expiring[index]):
            program.call(roster.waits.reset, cursor.slot)
        with program.if_true(arrives):
            program.move(program.call(roster.hear, cursor.slot, pipeline.present, gives=TRUTH), arrives)
    return arrives


@step
def _enters(
    cursor: Cursor, offset: int, fields: Layout, values: Many[Register], deleting: Register, expiring: Many[Register]
) -> bool:
    """Stores the record as the entry. Fails, and stores nothing, if the record is a delete or older than the entry."""
    if is_turn_of_delete(deleting, expiring) or values[0].word < cursor.record[offset]:
        return False
    store(cursor.record + offset, fields, 0, values)
    return True
