"""The loop over a batch, around the code of one slot."""

import ast
from fractions import Fraction
from typing import cast

from tocsin.compiler.algebra import needs_passes
from tocsin.compiler.code import Block
from tocsin.compiler.slot import Slot
from tocsin.language.sources import Source
from tocsin.plugin import SECOND, TIME_MAX


class EventLoop:
    """One record is one slot."""

    def __init__(self, slot: Slot) -> None:
        self._slot = slot
        self._code = slot.code
        self._fields = {
            source: slot.values.new_locals(source, range(len(source.columns))) for source in slot.flow.sources
        }
        for source in slot.flow.sources:
            always = slot.flow.tick is None and not needs_passes(slot.flow)
            slot.flags[source] = None if always else slot.code.local("present")

    def around(self, variables: Block) -> list[ast.stmt]:
        [(source, fields)] = self._fields.items()
        flag = self._slot.flags[source]
        block = self._code.statements(
            """
            now = LATEST[number]
            if time > now:
                now = LATEST[number] = time
            """,
            LATEST=self._slot.runtime.latest,
        )
        block += self._code.statements("FLAG = True", FLAG=flag) if flag else []
        return self._function(fields, self._columns(fields), self._slot.see(None), block + self._passes(variables))

    def _function(
        self, fields: list[ast.expr], columns: list[ast.expr], see: list[ast.stmt], each: list[ast.stmt]
    ) -> list[ast.stmt]:
        code, runtime = self._code, self._slot.runtime
        before, tick = Block(), Block()
        if runtime.timers is None:
            before += code.statements("clock = max(clock, max(marks))")
        else:
            tick += code.statements(
                """
                if mark > clock:
                    clock = mark
                    if clock > TIMERS.due:
                        EXPIRE(clock)
                """,
                TIMERS=runtime.timers,
                EXPIRE=runtime.expire,
            )
        each = Block(see + each)
        read = {node.id for statement in tick + each for node in ast.walk(statement) if isinstance(node, ast.Name)}
        taken = {"key": code.expression("keys"), "time": code.expression("times"), "mark": code.expression("marks")}
        taken |= {cast(ast.Name, field).id: column for field, column in zip(fields, columns, strict=True)}
        taken = {name: column for name, column in taken.items() if name in read or name in ("key", "time")}
        return code.statements(
            """
            def loop(source, keys, times, marks, columns, clock):
                BEFORE
                for RECORD in RECORDS:
                    TICK
                    number = CHANGED.get(key)
                    if number is None:
                        number = TOUCH(key, time)
                    EACH
                return clock
            """,
            BEFORE=before,
            RECORD=code.tuple([ast.Name(name, ast.Load()) for name in taken]),
            RECORDS=code.call(zip, list(taken.values())),
            TICK=tick,
            CHANGED=runtime.changed,
            TOUCH=runtime.touch,
            EACH=each,
        )

    def _columns(self, fields: list[ast.expr]) -> list[ast.expr]:
        return [self._code.expression("columns[N]", N=n) for n in range(len(fields))]

    def _passes(self, variables: Block) -> list[ast.stmt]:
        slot, code = self._slot, self._code
        if not needs_passes(slot.flow):
            return variables + slot.body
        spent = [code.statements("FLAG = False", FLAG=slot.flags[source])[0] for source in slot.flow.sources]
        return variables + code.statements(
            """
            WRITERS.clear()
            first_pass = True
            while True:
                again = False
                BODY
                if not again:
                    break
                first_pass = False
                SPENT
            """,
            WRITERS=slot.runtime.writers,
            BODY=slot.body,
            SPENT=Block(spent),
        )


class GridLoop(EventLoop):
    """After each record, runs the key's slots up to the next that needs a record which hasn't come.

    With None for the source, there is no record: a source has ended, and slots go on without it.
    """

    def __init__(self, slot: Slot) -> None:
        super().__init__(slot)
        slot.indexes |= {source: slot.code.local("index") for source in slot.flow.sources}

    def around(self, variables: Block) -> list[ast.stmt]:
        slot, code, grid = self._slot, self._code, self._slot.runtime.grid
        assert grid and slot.flow.tick
        if len(grid.drivers) == 1:
            fields = self._fields[grid.drivers[0]]
            columns = self._columns(fields)
            accept, take = code.statements("pending = source is not None"), self._take_from_one(grid.drivers[0])
        else:
            fields, columns = [code.expression("row")], [code.expression("zip(*columns)")]
            accept = code.statements("if source is not None: PUT(number, source, time, row)", PUT=grid.put)
            take = self._take_from_several()
        for source in slot.flow.sources:
            take += self._take_from_table(source) if source not in grid.drivers else []
            take += code.statements("INDEX = NUMBER", INDEX=slot.indexes[source], NUMBER=slot.number_on_grid(source))
        each = code.statements(
            """
            tick = TICKS[number]
            while True:
                tick = NEXT
                TAKE
                TICKS[number] = tick
                time = ANCHORS[number] + ELAPSED
                now = LATEST[number]
                if time > now:
                    now = LATEST[number] = time = time if time < LAST else LAST
                SLOT
            """,
            TICKS=grid.ticks,
            NEXT=self._next_tick(),
            TAKE=Block(take),
            ANCHORS=grid.anchors,
            ELAPSED=self._elapsed(),
            LATEST=slot.runtime.latest,
            LAST=TIME_MAX,
            SLOT=Block(self._passes(variables)),
        )
        see = code.statements("if source is not None: SEE", SEE=Block(see)) if (see := self._slot.see(None)) else []
        return self._function(fields, columns, see, accept + each)

    def _next_tick(self) -> ast.expr:
        slot, code = self._slot, self._code
        periods = sorted({slot.period(stream) for stream in slot.flow.streams.values() if stream.interval})
        if periods[0] == 1:
            return code.expression("tick + 1")
        apart = [p for n, p in enumerate(periods) if all(p % shorter for shorter in periods[:n])]
        nexts = [code.expression("(tick // PERIOD + 1) * PERIOD", PERIOD=period) for period in apart]
        return code.call(min, nexts) if len(nexts) > 1 else nexts[0]

    def _elapsed(self) -> ast.expr:
        numerator, denominator = ((self._slot.flow.tick or Fraction(0)) * SECOND).as_integer_ratio()
        return self._code.expression("tick * NUMERATOR // DENOMINATOR", NUMERATOR=numerator, DENOMINATOR=denominator)

    def _take_from_one(self, source: Source) -> list[ast.stmt]:
        slot, grid = self._slot, self._slot.runtime.grid
        assert grid
        return self._code.statements(
            """
            FLAG = DUE
            if FLAG:
                if pending:
                    pending = False
                    ANCHORS[number] = time - ELAPSED
                elif source is None and tick <= GRID.horizon:
                    FLAG = False
                else:
                    break
            """,
            FLAG=slot.flags[source],
            DUE=slot.on_grid(source),
            ANCHORS=grid.anchors,
            ELAPSED=self._elapsed(),
            GRID=grid,
        )

    def _take_from_several(self) -> list[ast.stmt]:
        slot, code, grid = self._slot, self._code, self._slot.runtime.grid
        assert grid
        block = code.statements("if (rows := TAKE(number, tick)) is None: break", TAKE=grid.take)
        for n, source in enumerate(grid.drivers):
            block += code.statements(
                "if FLAG := rows[N] is not None: FIELDS = rows[N]",
                FLAG=slot.flags[source],
                N=n,
                FIELDS=code.tuple(self._fields[source]),
            )
        return block

    def _take_from_table(self, source: Source) -> list[ast.stmt]:
        slot, grid = self._slot, self._slot.runtime.grid
        assert grid
        table = grid.tables[source.name]
        return self._code.statements(
            """
            FLAG = DUE and (REPEATS or NUMBER < LENGTH)
            if FLAG:
                FIELDS = ROWS[NUMBER % LENGTH]
            """,
            FLAG=slot.flags[source],
            DUE=slot.on_grid(source),
            REPEATS=table.repeats,
            NUMBER=slot.number_on_grid(source),
            LENGTH=len(table.rows),
            FIELDS=self._code.tuple(self._fields[source]),
            ROWS=table.rows,
        )
