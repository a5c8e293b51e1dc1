"""When a rule fires. What happens then is the engine's work."""

import ast

from tocsin.compiler.code import Block, Code
from tocsin.compiler.expressions import ExpressionCompiler
from tocsin.compiler.runtime import RuleRuntime
from tocsin.language.expressions import Expression, FunctionCall, Operation
from tocsin.language.plan import Rule
from tocsin.plugin import Type


def compile_rule(
    rule: Rule, state: RuleRuntime, index: ast.expr, row: ast.expr, code: Code, expressions: ExpressionCompiler
) -> Block:
    values = code.tuple([expressions.compile(e) for step in rule.steps for e in step.expressions.values()])
    fire = code.statements(
        "FIRE(number, time, INDEX, ROW, VALUES, clock)", FIRE=state.fire, INDEX=index, ROW=row, VALUES=values
    )
    if rule.throttle:
        fire = code.statements(
            """
            last = LAST[number]
            if last is None or now - last[0] >= THROTTLE:
                FIRE
            """,
            LAST=state.last,
            THROTTLE=rule.throttle,
            FIRE=Block(fire),
        )
    # The condition is skipped while UNTIL decides, unless its failures would then go uncounted.
    plain = not rule.hold and (not rule.episodic or (rule.until and _cannot_fail(rule.condition)))
    block = Block([] if plain else code.statements("met = CONDITION", CONDITION=expressions.compile(rule.condition)))
    ready = expressions.holds(rule.condition) if plain else code.expression("met")
    if rule.hold:
        ready = code.expression("met and now - since >= HOLD", HOLD=rule.hold)
        block += code.statements(
            """
            if met:
                since = SINCE[number]
                if since is None:
                    since = SINCE[number] = now
            elif met is False:
                SINCE[number] = None
            """,
            SINCE=state.since,
        )
    if not rule.episodic:
        return Block(block + code.statements("if READY: FIRE", READY=ready, FIRE=Block(fire)))
    block += code.statements(
        """
        if EPISODES[number] is None:
            if READY:
                FIRE
        elif OVER:
            RESOLVE(number, time, INDEX, ROW)
        """,
        EPISODES=state.episodes,
        READY=ready,
        FIRE=Block(fire),
        OVER=expressions.holds(rule.until) if rule.until else code.expression("met is False"),
        RESOLVE=state.resolve,
        INDEX=index,
        ROW=row,
    )
    return block


def _cannot_fail(condition: Expression) -> bool:
    """Whether it is all tests of values that are there already."""
    if isinstance(condition, Operation):
        return condition.type is Type.BOOLEAN and all(map(_cannot_fail, condition.operands))
    return not isinstance(condition, FunctionCall)
