"""This module runs a part of a stage's program for one key, with no record from outside."""

from tocsin.engine.program.steps import execute
from tocsin.engine.program.values import Register
from tocsin.engine.state.key_index import Cursor, record_at, touch
from tocsin.engine.time.bounds import NO_WATERMARK
from tocsin.kernels import Struct, kernel


class Turn(Struct):
    """These are the registers that say which key a turn is for, and when."""

    cursor: Cursor
    time: Register
    watermark: Register
    present: Register
    idled_to: Register


@kernel
def run_turn(turn: Turn, first: int, slot: int, time: int, watermark: int, present: int) -> None:
    """Marks the key as changed, sets the turn's registers, and runs the chain that starts at `first`."""
    cursor = turn.cursor
    touch(cursor.index, slot)
    cursor.slot.word, cursor.record = slot, record_at(cursor.index, slot)
    turn.time.word, turn.watermark.word, turn.present.word, turn.idled_to.word = time, watermark, present, NO_WATERMARK
    execute(first)
