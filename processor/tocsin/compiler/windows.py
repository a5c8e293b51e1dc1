"""The step that a window takes for each record."""

import ast
import operator

from tocsin.compiler.code import Block, Code
from tocsin.compiler.expressions import ExpressionCompiler
from tocsin.compiler.runtime import Column, Ring, Runtime
from tocsin.language.expressions import Window
from tocsin.plugin import Fold

TOO_OLD = "records too old for a window"


def compile_window(
    window: Window, now: ast.expr, too_old: list[int], code: Code, expressions: ExpressionCompiler, runtime: Runtime
) -> Block:
    """Leaves the result in a local, which `expressions` reads from then on."""
    value, result = code.local("value"), code.local("window")
    block = Block(code.statements("VALUE = OPERAND", VALUE=value, OPERAND=expressions.compile(window.operands[0])))
    state = runtime.window(window)
    step = _Step(window, now, code, expressions, value, result)
    if not isinstance(state, list):
        block += step.in_ring(state)
    elif window.timed:
        block += step.by_time(state, too_old, runtime)
    else:
        block += step.by_count(state, runtime)
    expressions.windows[window.fingerprint] = result
    return block


class _Step:
    def __init__(
        self,
        window: Window,
        now: ast.expr,
        code: Code,
        expressions: ExpressionCompiler,
        value: ast.expr,
        result: ast.expr,
    ) -> None:
        self._window = window
        self._code = code
        self._expressions = expressions
        self._value = value
        self._holes = {"VALUE": value, "RESULT": result, "WIDTH": window.width, "NOW": now}

    def in_ring(self, ring: Ring) -> list[ast.stmt]:
        code, window = self._code, self._window
        assert isinstance(window.aggregate, Fold)
        total = code.expression("total + cells[cell + 1]")
        if window.aggregate.finish is operator.truediv:
            total = code.expression("TOTAL / WIDTH", TOTAL=total, WIDTH=float(window.width))
        elif window.aggregate.finish:
            total = code.call(window.aggregate.finish, [total, window.width])
        return code.statements(
            """
            cell = NEXT[number]
            if cell < WIDTH and VALUE is not None:
                NEXT[number] = cell + 1
                base = number * STRIDE
                cells = RING.cells
                total = cells[base] = cells[base] + VALUE
                cell += base
                cells[cell] = VALUE
                RESULT = USUAL
            else:
                RESULT = UNUSUAL
            """,
            NEXT=ring.values,
            RING=ring,
            STRIDE=window.width + 1,
            USUAL=self._fitting(total, nullable=window.aggregate.finish not in (None, operator.truediv)),
            UNUSUAL=self._fitting(code.expression("PUSH(number, VALUE)", PUSH=ring.push, VALUE=self._value)),
            **self._holes,
        )

    def by_time(self, logs: Column, too_old: list[int], runtime: Runtime) -> list[ast.stmt]:
        push = self._code.expression(
            "LOGS[number].push(NOW, ITEM, horizon)", LOGS=logs, ITEM=self._item(), **self._holes
        )
        return self._code.statements(
            """
            horizon = NOW - WIDTH
            if time <= horizon:
                VALUE = TOO_OLD()
                SYMPTOM[0] += 1
            RESULT = PUSH
            """,
            SYMPTOM=too_old,
            TOO_OLD=runtime.counter(TOO_OLD),
            PUSH=self._fitting(push),
            **self._holes,
        )

    def by_count(self, logs: Column, runtime: Runtime) -> list[ast.stmt]:
        window = self._window
        return self._code.statements(
            """
            count = COUNTS[number] = COUNTS[number] + 1
            RESULT = LOGS[number].push(count, ITEM, count - REACH)
            RESULT = FITTING if count >= REACH else None
            """,
            COUNTS=runtime.window_counts(window),
            LOGS=logs,
            ITEM=self._item(),
            REACH=window.reach,
            FITTING=self._fitting(self._holes["RESULT"]),
            **self._holes,
        )

    def _item(self) -> ast.expr:
        aggregate = self._window.aggregate
        if isinstance(aggregate, Fold) and aggregate.timed:
            return self._code.expression("None if VALUE is None else (NOW, VALUE)", **self._holes)
        return self._value

    def _fitting(self, value: object, nullable: bool = True) -> ast.expr:
        return self._expressions.fitting(self._code.node(value), self._window.type, nullable)
