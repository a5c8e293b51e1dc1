"""One stage of a query as one Python function."""

from collections.abc import Callable, Sequence
from typing import Any, cast

from tocsin.compiler.code import Block, Code
from tocsin.compiler.expressions import ExpressionCompiler
from tocsin.compiler.runtime import Runtime
from tocsin.compiler.values import Values
from tocsin.language.expressions import KEY
from tocsin.language.queries import Stage

Row = Sequence[Any]
Compute = Callable[[Row, Row], tuple[tuple[Any, ...] | None, tuple[Any, ...]]]
"""From a key and a row: the values, or None if the row doesn't pass; and what each LOOKUP asked for."""


def compile_stage(stage: Stage, finders: Sequence[Callable[[Any], Row | None]] = ()) -> Compute:
    code, stream = Code(), stage.stream
    expressions = ExpressionCompiler(code, lambda: None)
    values = Values(code, expressions, cast(Runtime, None))  # Only the algebra's reducers need one.
    for n in range(len(stream.keys)):
        expressions.fields[KEY, n] = code.expression("key[N]", N=n)
    fields = values.new_locals(stream, range(len(stream.columns)))
    # A column that is called as a variable comes last, if a field of the key has its name too.
    expressions.variables = {(c.name or "").removeprefix("?"): f for c, f in zip(stream.columns, fields, strict=True)}
    body, probes = Block(code.statements("FIELDS = row", FIELDS=code.tuple(fields))), []
    for joined, find in zip(stage.lookups, finders, strict=True):
        parent, asked = joined.inputs[0], list(map(expressions.compile, joined.match.values))
        for position, column in enumerate(parent.columns):
            values.define(joined, position, column.value, body)
        probes.append(code.local("probe"))
        body += code.statements(
            """
            PROBE = ASKED
            found = FIND(PROBE) or NULLS
            FIELDS = ADDED
            """,
            PROBE=probes[-1],
            ASKED=asked[0] if len(asked) == 1 else code.tuple(asked),
            FIND=find,
            NULLS=tuple(column.null for column in joined.table.columns),
            FIELDS=code.tuple(values.new_locals(joined, range(len(parent.columns), len(joined.columns)))),
            ADDED=code.tuple([code.expression("found[N]", N=n) for n in joined.places]),
        )
    lists = Block()
    results = code.tuple([values.whole(value, lists) for value in stage.values])
    return code.function(
        code.statements(
            """
            def stage(key, row):
                BODY
                if PASSES:
                    LISTS
                    return RESULTS, PROBES
                return None, PROBES
            """,
            BODY=body,
            PASSES=expressions.holds(stage.where) if stage.where else True,
            LISTS=lists,
            RESULTS=results,
            PROBES=code.tuple(probes),
        )
    )
