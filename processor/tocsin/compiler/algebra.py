"""The operators of the stream algebra. Each reads its operands' recent records from buffers.

An operator finds its next record in one of three ways, cheapest first:
- in step with an operand, whose number it shares or divides;
- on the time grid, if no operand is ever late and it never looks ahead;
- by a cursor, waiting for its operands. It may then have several records in a slot, so a slot that
  moves a cursor is gone through again.
"""

import ast
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import partial

from tocsin.compiler.code import Block
from tocsin.compiler.runtime import Column
from tocsin.compiler.slot import Slot
from tocsin.compiler.vectors import View
from tocsin.language.flows import Flow
from tocsin.language.relations import Union
from tocsin.language.streams import Feed, Pick, Rearranged, Shape


def waits(stream: Rearranged) -> bool:
    return not _leaders(stream) and (stream.interval is None or stream.delay > 0)


def needs_passes(flow: Flow) -> bool:
    return any(map(waits, flow.all_of(Rearranged))) or any(union.overlaps for union in flow.all_of(Union))


def _leaders(stream: Rearranged) -> list[Feed]:
    """The feeds whose new record is the one event that makes a record of this stream."""
    first = stream.feeds[0]
    if first.span:
        return [first] if first.pick.scale % first.per_record == 0 else []
    if stream.interval is None:
        return [first]
    return [] if stream.delay else [feed for feed in stream.feeds if feed.pick == Pick(Fraction(1))]


def _reads_in_place(stream: Rearranged, feed: Feed) -> bool:
    return not feed.span and feed.pick == Pick(Fraction(1)) and any(feed is leader for leader in _leaders(stream))


def _kept(stream: Rearranged, feed: Feed) -> int:
    """How many positions of the feed's buffer the stream may yet read."""
    late = math.ceil(stream.delay / feed.stream.interval) if feed.stream.interval else 0
    return (late + 2) * feed.per_record + max(0, math.ceil(-feed.oldest.offset))


@dataclass(frozen=True)
class _Reading:
    """The locals that a test of a buffer leaves."""

    buffer: ast.expr
    items: ast.expr
    end: ast.expr


class Algebra:
    def __init__(self, slot: Slot) -> None:
        self._slot = slot
        self._code = slot.code
        self._buffers: dict[str, Column] = {}
        self._stored: dict[str, _Reading] = {}
        """The locals that filling each buffer leaves, with its end from before."""
        self._kept: dict[str, int] = {}
        for stream in slot.flow.streams.values():
            for feed in stream.feeds if isinstance(stream, Rearranged) else ():
                assert isinstance(stream, Rearranged)
                self._kept[feed.fingerprint] = max(_kept(stream, feed), self._kept.get(feed.fingerprint, 0))

    def add(self, stream: Rearranged) -> None:
        slot, code = self._slot, self._code
        buffered = [feed for feed in stream.feeds if not _reads_in_place(stream, feed)]
        for feed in buffered:
            self._fill(feed)
        due, number = ([], None) if waits(stream) else self._when(stream)
        index = slot.indexes[stream] = number if isinstance(number, ast.Name) else code.local("index")
        readings, tests = self._look_up(stream, buffered, index)
        if number is None:
            self._wait(stream, tests)
        else:
            if index is not number:
                due.append(code.expression("(INDEX := NUMBER) >= 0", INDEX=index, NUMBER=number))
            self._flag(stream, due + tests)
        self._read(stream, dict(zip(map(id, buffered), readings, strict=True)))

    def _look_up(self, stream: Rearranged, feeds: list[Feed], index: ast.expr) -> tuple[list[_Reading], list[ast.expr]]:
        """Where record `index` finds its operands' records, and the tests for their being there."""
        code = self._code
        if stream.feeds[0].span and _leaders(stream):
            # The window ends at the first field of the record that was just stored.
            stored = self._stored[feeds[0].fingerprint]
            reading = replace(stored, end=code.local("end"))
            test = code.expression("(END := FIRST + 1) >= SPAN", END=reading.end, FIRST=stored.end, SPAN=feeds[0].span)
            return [reading], [test]
        readings = [self._new_reading() for _ in feeds]
        if stream.shape is not Shape.ALTERNATING:
            return readings, [self._test(feed, reading, index) for feed, reading in zip(feeds, readings, strict=True)]
        pick, after = feeds[0].pick, code.expression("INDEX + 1", INDEX=index)
        turn = ast.Compare(self._position(pick, index), [ast.NotEq()], [self._position(pick, after)])
        return readings[:1] * 2, [ast.IfExp(turn, *(self._test(feed, readings[0], index) for feed in feeds))]

    def _flag(self, stream: Rearranged, tests: list[ast.expr]) -> None:
        flag = self._slot.flags[stream] = self._code.local("present")
        every = tests[0] if len(tests) == 1 else ast.BoolOp(ast.And(), tests)
        # Python compares faster where it jumps on the result.
        self._slot.body += self._code.statements("FLAG = True if EVERY else False", FLAG=flag, EVERY=every)

    def _when(self, stream: Rearranged) -> tuple[list[ast.expr], ast.expr]:
        """The tests for a record being due, and its number."""
        slot, code = self._slot, self._code
        if not (leaders := _leaders(stream)):
            once = [code.expression("first_pass")] if needs_passes(slot.flow) else []
            return [*once, slot.on_grid(stream)], slot.number_on_grid(stream)
        due, index = [slot.flag(feed.stream) for feed in leaders], slot.index(leaders[0].stream)
        if (step := int(leaders[0].pick.scale / leaders[0].per_record)) == 1:
            return due, index
        due.append(code.expression("not INDEX % STEP", INDEX=index, STEP=step))
        return due, code.expression("INDEX // STEP", INDEX=index, STEP=step)

    def _wait(self, stream: Rearranged, tests: list[ast.expr]) -> None:
        slot, code = self._slot, self._code
        index, slot.flags[stream] = slot.indexes[stream], code.local("present")
        due = (
            code.expression("INDEX * PERIOD <= tick", INDEX=index, PERIOD=slot.period(stream))
            if stream.interval
            else True
        )
        slot.body += code.statements(
            """
            INDEX = CURSORS[number]
            FLAG = False
            if DUE:
                FLAG = READY
                CURSORS[number] = INDEX + 1 if FLAG else SKIP(number, INDEX)
                again = again or CURSORS[number] > INDEX
            """,
            INDEX=index,
            CURSORS=slot.runtime.cursor(stream),
            FLAG=slot.flags[stream],
            DUE=due,
            READY=tests[0] if len(tests) == 1 else ast.BoolOp(ast.And(), tests),
            SKIP=partial(_skip_lost, stream.feeds, [self._buffers[feed.fingerprint] for feed in stream.feeds]),
        )

    def _fill(self, feed: Feed) -> None:
        slot, code = self._slot, self._code
        if feed.fingerprint in self._buffers:
            return
        self._buffers[feed.fingerprint] = slot.runtime.buffer(feed)
        stored = self._stored[feed.fingerprint] = self._new_reading()
        block = Block()
        if feed.span and (feed.per_record > 1 or feed.values[0].length):
            store = code.statements(
                "ITEMS += VALUES", ITEMS=stored.items, VALUES=slot.values.flattened(feed.values, block)
            )
        else:
            values = [slot.values.whole(value, block) for value in feed.values]
            item = values[0] if len(values) == 1 else code.tuple(values)
            store = code.statements("ITEMS.append(ITEM)", ITEMS=stored.items, ITEM=item)
        block += code.statements(
            """
            BUFFER = BUFFERS[number]
            END = len(ITEMS := BUFFER.items)
            if POSITION - BUFFER.base != END or END > MOST:
                BUFFER.make_room(POSITION, KEPT)
                END = len(ITEMS)
            STORE
            """,
            BUFFER=stored.buffer,
            ITEMS=stored.items,
            END=stored.end,
            BUFFERS=self._buffers[feed.fingerprint],
            POSITION=self._position(Pick(Fraction(feed.per_record)), slot.index(feed.stream)),
            KEPT=self._kept[feed.fingerprint],
            MOST=self._kept[feed.fingerprint] * 2 + 16,
            STORE=Block(store),
        )
        slot.add(feed.stream, block)

    def _new_reading(self) -> _Reading:
        return _Reading(self._code.local("buffer"), self._code.local("items"), self._code.local("end"))

    def _test(self, feed: Feed, reading: _Reading, index: ast.expr) -> ast.expr:
        return self._code.expression(
            "SPAN <= (END := PAST - (BUFFER := BUFFERS[number]).base) <= len(ITEMS := BUFFER.items)",
            SPAN=feed.span or 1,
            END=reading.end,
            PAST=self._position(Pick(feed.pick.scale, feed.pick.offset + 1), index),
            BUFFER=reading.buffer,
            BUFFERS=self._buffers[feed.fingerprint],
            ITEMS=reading.items,
        )

    def _position(self, pick: Pick, index: ast.expr) -> ast.expr:
        divisor = math.lcm(pick.scale.denominator, pick.offset.denominator)
        steps = (
            (ast.Mult(), pick.scale * divisor, 1),
            (ast.Add(), pick.offset * divisor, 0),
            (ast.FloorDiv(), divisor, 1),
        )
        for operator, operand, neutral in steps:
            if operand != neutral:
                index = ast.BinOp(index, operator, ast.Constant(int(operand)))
        return index

    def _read(self, stream: Rearranged, readings: dict[int, _Reading]) -> None:
        slot, code, block = self._slot, self._code, Block()
        first = 0
        for feed in stream.feeds[:1] if stream.shape is Shape.ALTERNATING else stream.feeds:
            reading = readings.get(id(feed))
            if reading is None:
                for position, value in enumerate(feed.values, start=first):
                    slot.values.define(stream, position, value, block)
            elif feed.span:
                step, newest_first = int(feed.pick.scale), stream.shape is Shape.NEWEST_FIRST
                view = View.of(reading.buffer, reading.items, reading.end, feed.span, step, newest_first, code)
                slot.expressions.vectors[stream.name, 0] = view
            else:
                names = slot.values.new_locals(stream, range(first, first + len(feed.values)))
                target = names[0] if len(names) == 1 else code.tuple(names)
                block += code.statements("TARGET = ITEMS[END - 1]", TARGET=target, ITEMS=reading.items, END=reading.end)
            first += len(feed.values)
        slot.add(stream, block)


def _skip_lost(feeds: Sequence[Feed], buffers: Sequence[Column], number: int, index: int) -> int:
    """An operator that an edit has added starts where its operands' buffers do."""
    held = [(feed, column[number]) for feed, column in zip(feeds, buffers, strict=True)]
    if any(feed.pick.at(index) >= buffer.end for feed, buffer in held):
        return index
    return max(index, *(feed.oldest.first_reaching(buffer.base) for feed, buffer in held))
