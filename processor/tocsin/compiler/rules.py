"""What a rule computes for each record. What follows from that is the engine's work."""

import ast

from tocsin.compiler.code import Block
from tocsin.compiler.relations import row_of
from tocsin.compiler.runtime import FIRE
from tocsin.compiler.slot import Slot
from tocsin.language.nulls import warms_up
from tocsin.language.recomputing import periods_of, recomputed, waits_for_quiet
from tocsin.language.rules import Rule
from tocsin.language.streams import Stream

NULL_CONDITIONS, NEVER_WARM = "null_conditions", "never_warm"


def compile_newest(sequence: Stream, rules: list[Rule], slot: Slot) -> None:
    """Keeps each key's newest record of the stream that these rules are on, and notes a record that is behind it."""
    code, runtime, first = slot.code, slot.runtime, recomputed(sequence)[0]
    if not (rules := [rule for rule in rules if runtime.is_judged(rule)]) or slot.flow.tick:
        return
    quiet = not periods_of(sequence) and any(map(waits_for_quiet, rules))
    rechecks = not (periods_of(sequence) or sequence.standing) and any(rule.episodic for rule in rules)
    columns = [first.columns[place].value for place in runtime.carried(first)]
    slot.behind[sequence] = code.local("behind")
    holes = {
        "NEWEST": runtime.newest(sequence),
        "BEHIND": slot.behind[sequence],
        "INDEX": slot.index(sequence),
        "ROW": row_of(columns, sequence, slot) if quiet or rechecks else None,
    }
    lag = "NOTE(number, time, present if present > idled_to else idled_to)"
    slot.add(
        sequence,
        code.statements(
            """
            newest = NEWEST[number]
            if newest is None or time >= newest[0]:
                BEHIND = False
                NEWEST[number] = time, INDEX, ROW
                LAG
            else:
                BEHIND = True
                STANDS
            """,
            LAG=Block(code.statements(lag, NOTE=runtime.lags(sequence)) if quiet else []),
            STANDS=Block(code.statements("NEWEST[number] = newest[0], INDEX, ROW", **holes) * bool(sequence.standing)),
            **holes,
        ),
    )


def compile_rule(rule: Rule, row: ast.expr, slot: Slot) -> Block:
    code, expressions, state = slot.code, slot.expressions, slot.runtime.rule(rule)
    values = code.tuple([expressions.compile(e) for step in rule.steps for e in step.expressions.values()])
    holes = {"INDEX": slot.index(rule.stream), "ROW": row, "VALUES": values}
    count, now = count_null(rule, slot), slot.now(rule.stream)  # Asking for the key's time also keeps it up to date.
    fire = Block(code.statements("FIRE(number, time, INDEX, ROW, VALUES, present)", FIRE=state.fire, **holes))
    if not slot.runtime.is_judged(rule):
        if rule.throttle:
            held = "last = LAST[number]\nif last is None or NOW - last[0] >= THROTTLE: FIRE"
            fire = Block(code.statements(held, LAST=state.last, NOW=now, THROTTLE=rule.throttle, FIRE=fire))
        return Block(expressions.branch(rule.condition, fire, count))

    judge, quiet = slot.runtime.judge(rule)
    holes["BEHIND"] = slot.behind.get(rule.stream.sequence, code.node(False))
    holes["OPEN"] = code.expression(
        "EPISODES[number] is not None" if rule.episodic else "False", EPISODES=state.episodes
    )
    holes["PENDING"] = code.expression("SINCE[number] is not None" if rule.hold else "False", SINCE=state.since)
    after = Block()
    if quiet and quiet.has_timers:
        after += code.statements("AFTER(number, BEHIND, present)", AFTER=quiet.after_record, **holes)
    if quiet and rule.episodic and not rule.stream.standing:
        fire += code.statements(
            "if BEHIND: RECHECKS.append(RECHECK)", RECHECKS=slot.rechecks, RECHECK=quiet.recheck, **holes
        )
    if rule.has_timer:
        fire += code.statements("met = False") if not rule.episodic else []  # Nothing is left for the timer to do.
        stand = slot.runtime.completion(rule).stand
        holes["STAND"] = Block(code.statements("STAND(number, met, INDEX, ROW, VALUES, present)", STAND=stand, **holes))  # type: ignore[assignment]
    return Block(
        code.statements(
            """
            met = CONDITION
            if OPEN:
                verdict = JUDGE(number, met, OVER, time, INDEX, BEHIND, EMPTIED)
                if verdict is not None:
                    RESOLVE(number, time, INDEX, ROW, verdict)
                AFTER
            else:
                if met is None:
                    COUNT
                if met or PENDING:
                    if JUDGE(number, met, None, time, INDEX, BEHIND, False) is FIRES:
                        FIRE
                    AFTER
            STAND
            """,
            CONDITION=expressions.compile(rule.condition),
            OVER=expressions.compile(rule.until) if rule.until else code.expression("met is False"),
            EMPTIED=slot.emptied.get(rule.stream.standing, False),
            JUDGE=judge,
            RESOLVE=state.resolve,
            FIRES=FIRE,
            FIRE=fire,
            COUNT=count,
            AFTER=after,
            **{"STAND": Block()} | holes,
        )
    )


def count_null(rule: Rule, slot: Slot) -> Block:
    if (subject := f"{rule.name} on {rule.stream.name}") not in slot.null_counts:
        symptom = NEVER_WARM if warms_up(rule) else NULL_CONDITIONS
        slot.null_counts[subject] = slot.symptom(symptom, subject, rule.stream)
    return Block(slot.code.statements("NULLS[0] += 1", NULLS=slot.null_counts[subject]))


def compile_leaving(rule: Rule, slot: Slot) -> list[ast.stmt]:
    """A record stops standing when the next one comes, even if a WHERE hides that one from the rule."""
    standing = rule.stream.standing
    if standing is None or rule.stream.sequence is standing or not slot.runtime.is_judged(rule):
        return []
    holes = {"CAME": slot.flag(standing), "SEEN": slot.flag(rule.stream), "LEAVE": slot.runtime.leaving(rule)}
    return slot.code.statements("if CAME and not SEEN: LEAVE(number, time)", **holes)
