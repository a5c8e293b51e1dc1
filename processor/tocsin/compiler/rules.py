"""When a rule fires. What happens then is the engine's work."""

import ast

from tocsin.compiler.code import Block
from tocsin.compiler.slot import Slot
from tocsin.language.expressions import Expression, FunctionCall, Operation
from tocsin.language.nulls import warms_up
from tocsin.language.rules import Rule
from tocsin.plugin import Type

NULL_CONDITIONS, NEVER_WARM = "null_conditions", "never_warm"


def compile_rule(rule: Rule, row: ast.expr, slot: Slot) -> Block:
    code, expressions, state = slot.code, slot.expressions, slot.runtime.rule(rule)
    values = code.tuple([expressions.compile(e) for step in rule.steps for e in step.expressions.values()])
    holes = {"INDEX": slot.index(rule.stream), "ROW": row, "VALUES": values, "NOW": slot.now(rule.stream)}
    if rule.has_timer:
        completion = slot.runtime.completion(rule)
        holes["NOW"] = code.expression("TIME_OF(number)", TIME_OF=completion.time_of)
    count = count_null(rule, slot)
    fire = Block(code.statements("FIRE(number, time, INDEX, ROW, VALUES, clock)", FIRE=state.fire, **holes))
    if rule.has_timer and not rule.episodic:
        fire += code.statements("met = False")  # Nothing is left for the timer to do.
    if rule.throttle:
        held = "last = LAST[number]\nif last is None or NOW - last[0] >= THROTTLE: FIRE"
        fire = Block(code.statements(held, LAST=state.last, THROTTLE=rule.throttle, FIRE=fire, **holes))
    # The condition is skipped while UNTIL decides, unless its failures would then go uncounted.
    if not (rule.hold or rule.has_timer) and (not rule.episodic or (rule.until and _cannot_fail(rule.condition))):
        block, judge = Block(), expressions.branch(rule.condition, fire, count)
    else:
        block = Block(code.statements("met = CONDITION", CONDITION=expressions.compile(rule.condition)))
        if rule.hold:
            block += code.statements(
                """
                if met:
                    since = SINCE[number]
                    if since is None:
                        since = SINCE[number] = NOW
                elif met is False:
                    SINCE[number] = None
                """,
                SINCE=state.since,
                **holes,
            )
            fire = Block(code.statements("if NOW - since >= HOLD: FIRE", HOLD=rule.hold, FIRE=fire, **holes))
        judge = code.statements("if met: FIRE\nelif met is None: COUNT", FIRE=fire, COUNT=count)
    if rule.episodic:
        judge = code.statements(
            """
            if EPISODES[number] is None:
                JUDGE
            elif OVER:
                RESOLVE(number, time, INDEX, ROW)
            """,
            EPISODES=state.episodes,
            JUDGE=Block(judge),
            OVER=expressions.holds(rule.until) if rule.until else code.expression("met is False"),
            RESOLVE=state.resolve,
            **holes,
        )
    if rule.has_timer:
        stand = "if met is not None: STAND(number, met, INDEX, ROW, VALUES, clock)"
        judge += code.statements(stand, STAND=completion.stand, **holes)
    return Block(block + judge)


def count_null(rule: Rule, slot: Slot) -> Block:
    if (subject := f"{rule.name} on {rule.stream.name}") not in slot.null_counts:
        symptom = NEVER_WARM if warms_up(rule) else NULL_CONDITIONS
        slot.null_counts[subject] = slot.symptom(symptom, subject, rule.stream)
    return Block(slot.code.statements("NULLS[0] += 1", NULLS=slot.null_counts[subject]))


def compile_replacement(rule: Rule, slot: Slot) -> list[ast.stmt]:
    """A record stops standing when the next one comes, even if a WHERE hides that one from the rule."""
    standing = rule.stream.standing
    if standing is None or rule.stream.sequence is standing:
        return []
    holes = {"CAME": slot.flag(standing), "SEEN": slot.flag(rule.stream), "WAITS": slot.runtime.completion(rule).values}
    return slot.code.statements("if CAME and not SEEN: WAITS[number] = None", **holes)


def _cannot_fail(condition: Expression) -> bool:
    """Whether it is all tests of values that are there already."""
    if isinstance(condition, Operation):
        return condition.type is Type.BOOLEAN and all(map(_cannot_fail, condition.operands))
    return not isinstance(condition, FunctionCall)
