"""The step that a window takes for each record."""

import ast

from tocsin.compiler.code import Block, Code
from tocsin.compiler.expressions import ExpressionCompiler
from tocsin.compiler.runtime import Runtime
from tocsin.language.expressions import Window
from tocsin.plugin import Fold

TOO_OLD = "records too old for a window"


def compile_window(
    window: Window, now: ast.expr, too_old: list[int], code: Code, expressions: ExpressionCompiler, runtime: Runtime
) -> Block:
    """Leaves the result in a local, which `expressions` reads from then on."""
    value, result, state = code.local("value"), code.local("window"), runtime.window(window)
    block = Block(code.statements("VALUE = OPERAND", VALUE=value, OPERAND=expressions.compile(window.operands[0])))
    timed = isinstance(window.aggregate, Fold) and window.aggregate.timed
    item = code.expression("None if VALUE is None else (time, VALUE)", VALUE=value) if timed else value
    if not isinstance(state, list):
        block += code.statements("RESULT = PUSH(number, ITEM)", RESULT=result, PUSH=state.push, ITEM=item)
    elif window.timed:
        block += code.statements(
            """
            horizon = NOW - WIDTH
            if time <= horizon:
                TOO_OLD()
                SYMPTOM[0] += 1
            RESULT = LOGS[number].push(time, ITEM, horizon)
            """,
            NOW=now,
            WIDTH=window.width,
            TOO_OLD=runtime.counter(TOO_OLD),
            SYMPTOM=too_old,
            RESULT=result,
            LOGS=state,
            ITEM=item,
        )
    else:
        block += code.statements(
            """
            count = COUNTS[number] = COUNTS[number] + 1
            RESULT = LOGS[number].push(count, ITEM, count - REACH)
            if count < REACH:
                RESULT = None
            """,
            COUNTS=runtime.window_counts(window),
            RESULT=result,
            LOGS=state,
            ITEM=item,
            REACH=window.reach,
        )
    block += code.statements("RESULT = FITTING", RESULT=result, FITTING=expressions.fitting(result, window.type))
    expressions.windows[window.fingerprint] = result
    return block
