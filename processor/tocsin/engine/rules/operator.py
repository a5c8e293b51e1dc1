"""This module adds each rule's steps to a pipeline. A record that can change nothing stays in the kernels."""

from collections.abc import Callable
from functools import partial
from itertools import groupby

from tocsin.engine.expressions import arithmetic
from tocsin.engine.operators.storing import is_marked, write_fields
from tocsin.engine.outputs import Count
from tocsin.engine.planning.pipeline import Pipeline
from tocsin.engine.program import basics
from tocsin.engine.program.program import Value
from tocsin.engine.program.steps import step
from tocsin.engine.program.values import OBJECT, TRUTH, Register, kind_of
from tocsin.engine.rules.firing import RuleState
from tocsin.engine.rules.judging import Judge
from tocsin.engine.rules.keeping import add_newest
from tocsin.engine.rules.quiet import Quiet
from tocsin.engine.rules.recomputing import compile_again
from tocsin.engine.rules.thresholds import is_threshold, prefiltered
from tocsin.kernels import Ints
from tocsin.language.analysis.nulls import warms_up
from tocsin.language.analysis.recomputing import having_of
from tocsin.language.model.rules import Rule
from tocsin.language.model.streams import Stream
from tocsin.plugin import Type

NULL_CONDITIONS, NEVER_WARM = "null_conditions", "never_warm"
_FEWEST_PREFILTERED = 3


def add_rules(pipeline: Pipeline) -> None:
    program, stage, rules = pipeline.program, pipeline.stage, _Rules(pipeline)
    by_sequence: dict[Stream, list[Rule]] = {}
    for rule in stage.rules:
        by_sequence.setdefault(rule.stream.sequence, []).append(rule)
    for sequence, own in by_sequence.items():
        add_newest(sequence, own, pipeline)
    for rule in (rule for rule in stage.rules if rule.id in stage.suspended):
        pipeline.add_windows(rule.expressions)
        with program.writing():  # It keeps its state, and its steps are left out.
            rules.add(rule)
    judged = [rule for rule in stage.rules if rule.id not in stage.suspended]
    for (sequence, simple), group in groupby(judged, lambda rule: (rule.stream.sequence, is_threshold(rule))):
        some = list(group)
        if simple and len(some) >= _FEWEST_PREFILTERED:
            pipeline.add_windows(expression for rule in some for expression in rule.expressions)
            with program.writing() as chain:
                states = list(map(rules.add, some))
            with pipeline.operator(f"test of {len(some):,} thresholds at once", sequence):
                prefiltered(states, list(map(rules.null_count, some)), chain, pipeline)
            for rule in some:
                rules.add_leaving(rule)
            continue
        for rule in some:
            pipeline.add_windows(rule.expressions)
            rules.add(rule)
            rules.add_leaving(rule)
    rules.add_ending()


class _Rules:
    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline, self._program, self._state = pipeline, pipeline.program, pipeline.state
        self._value, self._cursor, self._slot = pipeline.expressions.value, pipeline.cursor, pipeline.cursor.slot
        self._null_counts: dict[Rule, Count] = {}
        self._records: dict[Stream, Value] = {}
        self._rechecks: list[Callable[[int, int], None]] = []
        """During a turn, each rule for which a record out of order has opened an episode adds its recheck here."""
        self._has_rechecks: Register | None = None

    def add(self, rule: Rule) -> RuleState:
        with self._pipeline.operator(f"rule {rule.name} on {rule.stream.title}", rule.stream):
            state, now = self._state.add_rule(rule), self._pipeline.now(rule.stream)
            met = self._program.fetch(self._value(rule.condition))
            if self._state.is_judged(rule):
                self._judge(state, met)
                return state
            with self._program.when(_is_met, met, self.null_count(rule)) as block:
                if rule.throttle:
                    block.leave_unless(basics.is_true, self._program.call(state.is_due, self._slot, now, gives=TRUTH))
                elif self._only_assigns(rule):
                    with self._program.when(basics.is_false, state.is_watched):
                        self._assign(rule)
                        block.leave()
                self._fire(state)
        return state

    def null_count(self, rule: Rule) -> Count:
        if rule not in self._null_counts:
            symptom, subject = NEVER_WARM if warms_up(rule) else NULL_CONDITIONS, f"{rule.name} on {rule.stream.name}"
            self._null_counts[rule] = self._pipeline.symptom(symptom, subject, rule.stream)
        return self._null_counts[rule]

    def add_leaving(self, rule: Rule) -> None:
        """Adds the end of a group that fails its HAVING, and of a standing record whose successor a WHERE hides."""
        pipeline, standing = self._pipeline, rule.stream.standing
        if (having := having_of(rule.stream)) and self._state.is_judged(rule):
            fails = basics.is_false, pipeline.flag(having)
            with self._program.if_true(pipeline.flag(having.parent)), self._program.when(*fails):
                self._add_failed_having(rule)
        if standing and rule.stream.sequence is not standing and self._state.is_judged(rule):
            is_hidden = basics.is_false, pipeline.flag(rule.stream)
            with self._program.if_true(pipeline.flag(standing)), self._program.when(*is_hidden):
                reason = "the entry no longer passes the WHERE"
                self._program.call(self._state.withdraw, rule, reason, self._slot, pipeline.time)

    def _add_failed_having(self, rule: Rule) -> None:
        state = self._state.rules[rule]
        withdrawal = self._state.withdraw_group, rule, self._slot, self._pipeline.time
        if rule.has_timer:
            self._program.call(*withdrawal)
            return
        # Most groups fail their HAVING, so only those with something to end leave the kernels.
        columns = [state.episodes_column] if rule.episodic else []
        for column in (*columns, state.since_column) if rule.hold else columns:
            with self._program.when(is_marked, self._cursor, *column.mark):
                self._program.call(*withdrawal)

    def add_ending(self) -> None:
        """Adds what follows once all the rules have judged a turn."""
        program, present, captures = self._program, self._pipeline.present, self._state.captures
        if self._has_rechecks:
            with program.if_true(self._has_rechecks):
                program.move(program.false, self._has_rechecks)
                program.call(self._recheck, self._slot, present)
        if self._pipeline.stage.spans:
            with self._pipeline.operator("open dumps"), program.when(is_marked, self._cursor, *captures.column.mark):
                program.call(captures.settle, self._slot, present)

    def _judge(self, state: RuleState, met: Register) -> None:
        pipeline, program, rule, slot = self._pipeline, self._program, state.rule, self._slot
        judge, quiet = self._state.judge(rule, partial(compile_again, rule, self._state))
        decide, behind = judge.record, pipeline.behind.get(rule.stream.sequence, program.false)
        emptied = pipeline.emptied.get(rule.stream.standing)
        record = pipeline.time, pipeline.index(rule.stream)
        if rule.has_timer:
            met = program.result(TRUTH, basics.move, met)
        keeps_time = bool(rule.hold or rule.until_hold or (quiet and quiet.has_timers))
        with program.block() as block:
            if rule.episodic:
                with program.when(is_marked, self._cursor, *state.episodes_column.mark):
                    over = self._value(rule.until) if rule.until else program.result(TRUTH, arithmetic.falsity, met)
                    if rule.may_rise:
                        over = program.fetch(over)
                        with program.if_true(met), program.block() as rising:
                            rising.leave_if(basics.is_true, over)
                            self._rise(judge, behind)
                    if not (keeps_time or emptied):
                        block.leave_unless(basics.is_true, over)
                    verdict = program.call(decide, slot, met, over, *record, behind, emptied or False, gives=OBJECT)
                    with program.block() as ending:
                        ending.leave_if(basics.is_null, verdict)
                        program.call(state.resolve, slot, *record, self._record(rule.stream), verdict)
                    self._after(quiet, behind)
                    block.leave()
            with program.block() as pending:
                pending.leave_if(_is_met, met, self.null_count(rule))
                if rule.hold:
                    pending.leave_if(is_marked, self._cursor, *state.since_column.mark)
                block.leave()
            with program.if_true(program.call(decide, slot, met, None, *record, behind, False, gives=TRUTH)):
                self._fire(state)
                if quiet and rule.episodic and not rule.stream.standing:
                    self._has_rechecks = self._has_rechecks or Register.of(TRUTH, False)
                    with program.if_true(behind):
                        program.call(self._rechecks.append, quiet.recheck)
                        program.move(program.true, self._has_rechecks)
                if rule.has_timer and not rule.episodic:
                    program.move(program.false, met)  # Nothing is left for the timer to do.
            self._after(quiet, behind)
        if rule.has_timer:
            self._stand(state, met)

    def _stand(self, state: RuleState, met: Register) -> None:
        program, completions, pipeline = self._program, self._state.add_completions(state.rule), self._pipeline
        with program.block() as block:
            with program.if_true(met):
                shown = pipeline.index(state.rule.stream), self._record(state.rule.stream), self._values(state.rule)
                program.call(completions.stand, self._slot, *shown, pipeline.present)
                block.leave()
            with program.when(is_marked, self._cursor, *completions.mark):
                program.call(completions.reset, self._slot)

    def _after(self, quiet: Quiet | None, behind: Register) -> None:
        if quiet and quiet.has_timers:
            self._program.call(quiet.after_record, self._slot, behind, self._pipeline.present)

    def _fire(self, state: RuleState) -> None:
        pipeline, stream = self._pipeline, state.rule.stream
        shown = pipeline.index(stream), self._record(stream), self._values(state.rule)
        self._program.call(state.fire, self._slot, pipeline.time, *shown, pipeline.present)

    def _rise(self, judge: Judge, behind: Register) -> None:
        pipeline, program, state, rule = self._pipeline, self._program, judge.state, judge.state.rule
        values = program.fetch(self._values(rule))
        with program.if_true(program.call(judge.rises, self._slot, pipeline.time, behind, values, gives=TRUTH)):
            shown = pipeline.index(rule.stream), self._record(rule.stream), values
            program.call(state.rise, self._slot, pipeline.time, *shown)

    def _only_assigns(self, rule: Rule) -> bool:
        """Returns whether kernels can do all that the rule's actions do.

        A decimal or a rational is brought into its usual form as it is assigned, which is work for Python.
        """
        types = [self._state.plan.variables[name].type for step in rule.steps for name in step.variables]
        is_plain = all(kind_of(type) != OBJECT or type is Type.STRING for type in types)
        assigns = not rule.shadow and all(step.action.assigns and step.variables for step in rule.steps)
        return bool(rule.steps) and assigns and is_plain and self._state.writers is None and not rule.is_probe

    def _assign(self, rule: Rule) -> None:
        for action in rule.steps:
            column, [expression] = self._state.variable(action.variables[0]), action.expressions.values()
            value = self._pipeline.expressions.as_kind(self._value(expression), column.fields.kinds[0])
            self._program.add(write_fields, self._cursor, column.offset, column.fields, [value])

    def _record(self, stream: Stream) -> Value:
        """Returns the stream's record. Its steps are shared, or a wide record and many rules would take very many."""
        if stream not in self._records:
            self._records[stream] = self._program.subroutine(lambda: self._pipeline.expressions.record(stream))
        return self._records[stream]

    def _values(self, rule: Rule) -> Value:
        return self._program.tuple([self._value(e) for step in rule.steps for e in step.expressions.values()])

    def _recheck(self, slot: int, present: int) -> None:
        while self._rechecks:
            self._rechecks.pop(0)(slot, present)


@step
def _is_met(met: Register, nulls: Ints) -> bool:
    nulls[0] += met.null
    return met.word != 0
