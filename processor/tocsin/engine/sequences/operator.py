"""SEQUENCE keeps each key's attempts, and emits a record when one of them matches."""

from collections.abc import Iterator
from typing import Any

from tocsin.engine.expressions.planner import kind_of_value
from tocsin.engine.outputs import OVER_A_CAP
from tocsin.engine.planning.pipeline import Pipeline
from tocsin.engine.program import basics
from tocsin.engine.program.program import Lazy, Value
from tocsin.engine.program.values import BARE, OBJECT, TRUTH, Register
from tocsin.engine.sequences import matching
from tocsin.engine.sequences.attempts import Attempts, Matcher, Read, Test
from tocsin.engine.sequences.watching import Watched
from tocsin.engine.state.logs import LOG_WIDTH, Buffer
from tocsin.engine.time.bounds import NO_WATERMARK
from tocsin.engine.time.deadlines import Deadlines
from tocsin.kernels import Many
from tocsin.language import limits
from tocsin.language.model.expressions import KEY, Expression, FieldValue, Op, Operation
from tocsin.language.model.sequences import TAKEN, EventSequence, SequenceStep, taken_fields
from tocsin.plugin import Type

_HASHED = (Type.STRING, Type.BIGINT, Type.TIMESTAMP)


def add_sequence(sequence: EventSequence, pipeline: Pipeline) -> None:
    """Adds the steps that take each record through its key's attempts, and says where a match's fields are."""
    pipeline.add_windows(step.condition for step in sequence.steps)
    with pipeline.operator(f"sequence {sequence.title}"):
        _Operator(sequence, pipeline).add_steps()


class _Operator:
    def __init__(self, sequence: EventSequence, pipeline: Pipeline) -> None:
        self._sequence, self._pipeline, self._program = sequence, pipeline, pipeline.program
        self._value, self._parent = pipeline.expressions.value, sequence.inputs[0]
        self._cap = limits.SCANNED_RECORDS if any(map(_scans, sequence.steps)) else limits.SEQUENCE_RECORDS
        self._places = sorted({origin.column for origin in sequence.taken})
        self._values = [self._value(self._parent.columns[place].value) for place in self._places]
        self._column = column = pipeline.state.add(Attempts(sequence, self._places), sequence)
        self._matcher = matcher = Matcher(cursor=pipeline.cursor, offset=column.offset, entries=column.entries)
        matcher.length, matcher.within, matcher.waits = sequence.length, sequence.within, sequence.makes_records
        takers, match = Buffer(column.chain_words.fields), Buffer(column.entries.fields)
        matcher.buffers = takers, match  # They own the memory of their logs.
        matcher.chain_words, matcher.takers, matcher.match = column.chain_words, takers.log, match.log
        matcher.tests = Many([self._test(number, step) for number, step in enumerate(sequence.steps)])
        self._watched = pipeline.state.sequences[sequence] = Watched(matcher)

    def add_steps(self) -> None:
        sequence, pipeline, program, matcher = self._sequence, self._pipeline, self._program, self._matcher
        self._define_fields()
        flag = pipeline.flags[sequence] = program.result(TRUTH, basics.move, program.false)
        deadlines = self._deadlines() if sequence.makes_records else None
        if deadlines:
            with program.if_true(pipeline.expiring[sequence]):
                self._watched.add_steps(program, pipeline.cursor.slot, pipeline.time)
                program.add(matching.time_out, matcher)
                program.move(program.true, flag)
                self._end_turn(deadlines, Register.of(BARE, NO_WATERMARK))
        with program.if_true(pipeline.flag(self._parent)):
            self._watched.add_steps(program, pipeline.cursor.slot, pipeline.time)
            self._add_record(flag)
            # A timer that a record set in the past would fire at a restart, but otherwise only when time moves.
            self._end_turn(deadlines, pipeline.present)

    def _add_record(self, flag: Register) -> None:
        pipeline, program, matcher, steps = self._pipeline, self._program, self._matcher, self._sequence.steps
        begins = program.fetch(self._value(steps[0].condition))
        with program.when(matching.begin_turn, matcher, pipeline.time):
            # A record that meets a NOT step ends an attempt before that can take it.
            for test in sorted(matcher.tests, key=lambda test: not test.is_not):
                if test.low < test.high:
                    self._add_test(test, steps[test.number], begins)
        with program.when(matching.is_wanted, matcher, begins) as block:
            with program.when(matching.has_no_room, matcher, self._cap):
                program.call(self._refuse, pipeline.key, pipeline.time, program.tuple(self._values))
                block.leave()
            program.add(matching.take, matcher, begins, pipeline.time, pipeline.present, self._values, flag)

    def _add_test(self, test: Test, step: SequenceStep, begins: Register) -> None:
        """Adds the loop over a step's attempts. What depends on the record alone is tested once, before it."""
        program, matcher, parts = self._program, self._matcher, list(_conjuncts(step.condition))
        with program.block() as block:
            for value in [begins] if test.number == 0 else (self._value(p) for p in parts if not taken_fields(p)):
                block.leave_unless(basics.is_true, value)
            program.add(matching.seek, matcher, test, [self._value(own) for _, own in _equalities(step.condition)])
            with program.loop() as loop:
                loop.leave_unless(matching.has_next, matcher, test)
                met: Value = program.true
                if others := tuple(filter(taken_fields, parts)):
                    met = self._value(Operation(Type.BOOLEAN, others, Op.AND))
                program.add(matching.judge, matcher, test, met, self._pipeline.time)

    def _end_turn(self, deadlines: Deadlines | None, earliest: Register) -> None:
        since = Register.of(BARE, 0)
        with self._program.when(matching.end_turn, self._matcher, earliest, since):
            if deadlines:
                deadlines.add_steps(self._program, self._pipeline.cursor, since)

    def _deadlines(self) -> Deadlines:
        pipeline, state, sequence = self._pipeline, self._pipeline.state, self._sequence
        chain = pipeline.expiries[sequence].start
        timeout = matching.Timeout(matcher=self._matcher, turn=pipeline.turn, chain=chain, timers=state.timers)
        deadlines = Deadlines(state.table, state.timers, self._column.offset + LOG_WIDTH, sequence.within)
        # Idle time flushes no tumbling window, so it can't show that a flush is not to come.
        in_idle_time = not any(root.awaits_watermark for root in self._parent.origins)
        handler = _Timer(self._column, sequence.within, timeout)
        deadlines.arm(state.timers.add(handler, in_idle_time))
        deadlines.fire_by(matching.fire, timeout)
        return deadlines

    def _define_fields(self) -> None:
        sequence, fields, matcher = self._sequence, self._pipeline.expressions.fields, self._matcher
        fields |= {(sequence.name, n): fields[KEY, n] for n in range(len(sequence.keys))}
        for position, origin in enumerate(sequence.taken, start=len(sequence.keys)):
            field = self._read(position)
            if origin.record is None:
                fields[sequence.name, position] = Lazy(OBJECT, matching.list_matched, matcher, field)
            else:
                fields[sequence.name, position] = Lazy(field.kind, matching.read_matched, matcher, field)
                fields[TAKEN, position] = Lazy(field.kind, matching.read_taken, matcher, field)

    def _test(self, number: int, step: SequenceStep) -> Test:
        low, high = max(step.start, 1), step.start + (step.times or 1)
        test = Test(number=number, low=low, high=high, is_not=not step.times)
        test.equal = Many([self._read(field.position) for field, _ in _equalities(step.condition)])
        test.reads = Many([self._read(position) for position in {f.position for f in taken_fields(step.condition)}])
        return test

    def _read(self, position: int) -> Read:
        origin = self._sequence.taken[position - len(self._sequence.keys)]
        value = self._parent.columns[origin.column].value
        offset = self._column.entries.offsets[self._column.first_field + self._places.index(origin.column)]
        is_text = value.type is Type.STRING
        return Read(record=origin.record or 0, offset=offset, kind=kind_of_value(value), is_text=is_text)

    def _refuse(self, key: Any, time: int, row: tuple[Any, ...]) -> None:
        outputs = self._pipeline.state.outputs
        reason = f"over the cap of {self._cap:,} records in one key's attempts"
        outputs.refuse(self._sequence.title, reason, self._parent, key, time, row, self._places)
        outputs.add_one(OVER_A_CAP)


class _Timer:
    """This handles the timer of a last NOT, in the cases that the queue's kernel hands over."""

    def __init__(self, column: Attempts, within: int, timeout: matching.Timeout) -> None:
        self._column, self._within, self._timeout = column, within, timeout

    def deadline(self, slot: int) -> int | None:
        since: int | None = self._column.fields.row(self._column.place(slot) + LOG_WIDTH * 8)[0]
        return None if since is None else since + self._within

    def waiting(self) -> tuple[int, ...]:
        return ()  # Sweeps set its timers.

    def on_timer(self, slot: int, present: int) -> None:
        matching.fire(self._timeout, slot, present)


def _conjuncts(condition: Expression) -> Iterator[Expression]:
    if isinstance(condition, Operation) and condition.op is Op.AND:
        yield from (part for operand in condition.operands for part in _conjuncts(operand))
    else:
        yield condition


def _scans(step: SequenceStep) -> bool:
    """Says whether each record may have to be tested in vain against each of the attempts at this step."""
    compared = filter(taken_fields, _conjuncts(step.condition))
    differs = (isinstance(part, Operation) and part.op is Op.UNEQUAL for part in compared)
    return not any(_equalities(step.condition)) and not all(differs)


def _equalities(condition: Expression) -> Iterator[tuple[FieldValue, Expression]]:
    """Yields each `step.field` that has to equal a value of the record at hand, with that value."""
    for part in _conjuncts(condition):
        if isinstance(part, Operation) and part.op is Op.EQUAL:
            for field, own in (part.operands, part.operands[::-1]):
                is_hashed = field.type.widest is own.type.widest and own.type.widest in _HASHED
                if is_hashed and isinstance(field, FieldValue) and field.stream == TAKEN and not taken_fields(own):
                    yield field, own
