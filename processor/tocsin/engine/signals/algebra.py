"""These are the operators of the stream algebra. Each reads its operands' recent records from buffers.

An operator finds its next record in one of three ways, cheapest first:
- in step with an operand, whose number it shares or divides;
- on the time grid, if no operand is ever late and it never looks ahead;
- by a cursor, waiting for its operands. It may then have several records in a turn, so a turn that
  moves a cursor is gone through again.
"""

import math
from collections.abc import Sequence
from fractions import Fraction
from functools import partial

from tocsin.engine.expressions import arithmetic
from tocsin.engine.operators.storing import field_at, write_fields
from tocsin.engine.planning.pipeline import Pipeline
from tocsin.engine.program import basics
from tocsin.engine.program.program import Block, Value
from tocsin.engine.program.steps import step
from tocsin.engine.program.values import BARE, TRUTH, WHOLE, Register, put
from tocsin.engine.signals.buffers import BufferColumn, BufferWindow, has_entries
from tocsin.engine.signals.grid import Grid
from tocsin.engine.state.typed_columns import WholeColumn
from tocsin.language.model.relations import Union
from tocsin.language.model.stages import Stage
from tocsin.language.model.streams import Feed, Pick, Rearranged, Shape
from tocsin.plugin import WHOLE_MAX


def waits(stream: Rearranged) -> bool:
    """Says whether the stream finds its records by a cursor, and so may have several in a turn."""
    return not _leaders(stream) and (stream.interval is None or stream.delay > 0)


def needs_passes(stage: Stage) -> bool:
    """Says whether a turn of the stage may have to go through its operators more than once."""
    return any(map(waits, stage.all_of(Rearranged))) or any(union.overlaps for union in stage.all_of(Union))


def _leaders(stream: Rearranged) -> list[Feed]:
    """Returns the feeds whose new record is the one event that makes a record of this stream."""
    first = stream.feeds[0]
    if first.span:
        return [first] if first.pick.scale % first.per_record == 0 else []
    if stream.interval is None:
        return [first]
    return [] if stream.delay else [feed for feed in stream.feeds if feed.pick == Pick(Fraction(1))]


def _reads_in_place(stream: Rearranged, feed: Feed) -> bool:
    return not feed.span and feed.pick == Pick(Fraction(1)) and any(feed is leader for leader in _leaders(stream))


def _kept(stream: Rearranged, feed: Feed) -> int:
    """Returns how many positions of the feed's buffer the stream may yet read."""
    late = math.ceil(stream.delay / feed.stream.interval) if feed.stream.interval else 0
    return (late + 2) * feed.per_record + max(0, math.ceil(-feed.oldest.offset))


class Algebra:
    """This plans one stage's algebra operators, which share a buffer wherever they read the same feed."""

    def __init__(self, pipeline: Pipeline, grid: Grid | None) -> None:
        self._pipeline, self._program, self._cursor, self._grid = pipeline, pipeline.program, pipeline.cursor, grid
        self._buffers: dict[str, BufferColumn] = {}
        self._kept: dict[str, int] = {}
        for stream in pipeline.stage.all_of(Rearranged):
            for feed in stream.feeds:
                self._kept[feed.fingerprint] = max(_kept(stream, feed), self._kept.get(feed.fingerprint, 0))

    def add(self, stream: Rearranged) -> None:
        """Adds the operator for a stream, after the buffers that it is the first to need."""
        pipeline, program = self._pipeline, self._program
        for feed in stream.feeds:
            if feed.fingerprint not in self._buffers and not _reads_in_place(stream, feed):
                self._add_buffer(feed)
        with pipeline.operator(f"next record of {stream.title}"):
            flag = pipeline.flags[stream] = program.result(TRUTH, basics.move, program.false)
            with program.block() as block:
                if waits(stream):
                    self._wait(stream, flag, block)
                else:
                    pipeline.indexes[stream] = self._number(stream, block)
                    self._read(stream, flag, block)

    def _add_buffer(self, feed: Feed) -> None:
        with self._pipeline.operator(f"buffer of {feed.stream.title}", feed.stream):
            column = self._buffers[feed.fingerprint] = self._pipeline.state.add(BufferColumn(feed), feed.stream)
            column.add_steps(self._pipeline, self._kept[feed.fingerprint])

    def _number(self, stream: Rearranged, block: Block) -> Value:
        """Leaves the block unless a record is due, and returns that record's number."""
        pipeline, program = self._pipeline, self._program
        if not (leaders := _leaders(stream)):
            assert self._grid
            block.leave_unless(basics.is_true, pipeline.first_pass)
            number = program.call(self._grid.number_now, self._grid.period(stream), gives=WHOLE)
            block.leave_if(basics.is_null, number)
            return number
        for flag in dict.fromkeys(pipeline.flag(feed.stream) for feed in leaders):
            block.leave_unless(basics.is_true, flag)
        index, every = pipeline.index(leaders[0].stream), int(leaders[0].pick.scale / leaders[0].per_record)
        if every <= 1:
            return index
        quotient = program.number(0)
        block.leave_unless(_divides, index, every, quotient)
        return quotient

    def _wait(self, stream: Rearranged, flag: Register, block: Block) -> None:
        """Adds the steps that read the record at the stream's cursor, and ask for another pass if the cursor moves."""
        pipeline, program, grid = self._pipeline, self._program, self._grid
        column = pipeline.state.add(WholeColumn(f"cursor:{stream.records}", stream.start), stream)
        index = pipeline.indexes[stream] = program.fetch(field_at(self._cursor, column))
        if stream.interval and grid:
            block.leave_unless(basics.is_true, program.call(grid.has_reached, index, grid.period(stream), gives=TRUTH))
        following = program.number(0)
        with program.block() as found:
            with program.block() as ready:
                self._read(stream, flag, ready)
                program.add(_scaled, index, 1, 1, 1, following)
                found.leave()
            skip = partial(_skip_lost, [self._buffers[feed.fingerprint] for feed in stream.feeds], stream.feeds)
            program.move(program.call(skip, self._cursor.slot, index, gives=BARE), following)
        program.add(write_fields, self._cursor, column.offset, column.fields, [following])
        with program.if_true(program.result(TRUTH, arithmetic.compare_wholes, following, index, arithmetic.GREATER)):
            program.move(program.true, pipeline.again)

    def _read(self, stream: Rearranged, flag: Register, block: Block) -> None:
        """Leaves the block unless the operands' records are there. Otherwise it defines the record."""
        pipeline, program, index = self._pipeline, self._program, self._pipeline.indexes[stream]
        values: list[Value] = []
        if stream.shape is Shape.ALTERNATING:
            values += [Register.of(kind) for kind in self._buffers[stream.feeds[0].fingerprint].entries.kinds]
            pick = stream.feeds[0].pick
            now, then = (self._at(each, index) for each in (pick, Pick(pick.scale, pick.offset + pick.scale)))
            moves_on = program.result(TRUTH, arithmetic.compare_wholes, now, then, arithmetic.LESS)
            for feed, test in zip(stream.feeds, (basics.is_true, basics.is_false), strict=True):
                with program.when(test, moves_on):
                    for found, register in zip(self._found(stream, feed, block), values, strict=True):
                        program.move(pipeline.expressions.as_kind(found, register.kind), register)  # type: ignore[arg-type]
        else:
            for feed in stream.feeds:
                in_place = _reads_in_place(stream, feed)
                values += map(pipeline.expressions.value, feed.values) if in_place else self._found(stream, feed, block)
        program.move(program.true, flag)
        pipeline.expressions.fields |= {(stream.name, position): value for position, value in enumerate(values)}

    def _found(self, stream: Rearranged, feed: Feed, block: Block) -> list[Value]:
        """Leaves the block unless the feed's buffer has what the record needs, and returns those values."""
        column, index = self._buffers[feed.fingerprint], self._pipeline.indexes[stream]
        end = self._at(Pick(feed.pick.scale, feed.pick.offset + 1), index)
        block.leave_unless(has_entries, self._cursor, column.offset, end, feed.span or 1)
        if feed.span:
            return [BufferWindow(column, self._pipeline, end, feed.span, stream.shape is Shape.NEWEST_FIRST)]
        return [column.field(self._cursor, end, position=n) for n in range(len(feed.values))]

    def _at(self, pick: Pick, index: Value) -> Value:
        """Returns `pick.at(index)`. Only intervals of very many digits need Python's numbers for that."""
        divisor = math.lcm(pick.scale.denominator, pick.offset.denominator)
        scale, offset = int(pick.scale * divisor), int(pick.offset * divisor)
        if divisor * max(scale, 1) + abs(offset) > WHOLE_MAX:
            return self._program.call(pick.at, index, gives=BARE)
        return self._program.result(BARE, _scaled, index, scale, offset, divisor)


def _skip_lost(buffers: Sequence[BufferColumn], feeds: Sequence[Feed], slot: int, index: int) -> int:
    """Returns the number of the next record to try. An operator that an edit has added starts where its buffers do."""
    held = [(feed, column.log(slot)) for feed, column in zip(feeds, buffers, strict=True)]
    if any(feed.pick.at(index) >= buffer.end for feed, buffer in held):
        return index
    return max(index, *(feed.oldest.first_reaching(buffer.first) for feed, buffer in held))


@step
def _scaled(index: Register, scale: int, offset: int, divisor: int, result: Register) -> None:
    put(result, index.word // divisor * scale + (index.word % divisor * scale + offset) // divisor, False)


@step
def _divides(index: Register, divisor: int, result: Register) -> bool:
    put(result, index.word // divisor, False)
    return not index.word % divisor
