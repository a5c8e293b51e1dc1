"""This module finds rules that pass the check and yet would page no one, or only once for each key."""

from collections.abc import Collection, Iterator

from tocsin.language.analysis.recomputing import having_of, recomputed, tumbling_of
from tocsin.language.model.expressions import Constant, Expression, Op, Operation, Total, Window, nodes_in
from tocsin.language.model.rules import Rule
from tocsin.language.model.streams import Stream


def notes_on_rule(rule: Rule, clauses: Collection[str]) -> Iterator[str]:
    """Yields the notes for a rule that is written with these clauses."""
    if {"EACH", "UNTIL"} <= set(clauses):
        yield f"rule {rule.name} fires on EACH record, so its UNTIL has no episode to end"
    if rule.episodic and not {"ONCE", "UNTIL"} & set(clauses) and _always_holds(rule):
        yield f"rule {rule.name} is always true, so only a key's first record fires it; add EACH to fire on them all"
    if set(_required_zeros(rule.condition)) & _counts_of_all(rule):
        yield (
            f"rule {rule.name} never fires, since only a record can fire it and that makes COUNT(*) at least 1; "
            "to page on silence, write WHEN expired on an INDEX, or give the group a FILL"
        )


def _always_holds(rule: Rule) -> bool:
    """Returns whether the condition is TRUE, on a stream that has no other way to end an episode."""
    is_true = isinstance(rule.condition, Constant) and rule.condition.value is True
    return is_true and not (rule.stream.standing or having_of(rule.stream))


def _required_zeros(condition: Expression) -> Iterator[str]:
    """Yields the fingerprint of each count that must be 0 for the condition to hold."""
    match condition:
        case Operation(op=Op.AND):
            for operand in condition.operands:
                yield from _required_zeros(operand)
        case Operation(op=Op.EQUAL | Op.AT_MOST, operands=(count, Constant(value=0))):
            yield count.fingerprint
        case Operation(op=Op.LESS, operands=(count, Constant(value=1))):
            yield count.fingerprint


def _counts_of_all(rule: Rule) -> set[str]:
    """Returns the fingerprints of the counts that take in every record which the rule judges."""
    reads = [read for stream in recomputed(rule.stream)[1:] for read in stream.reads]
    windows = [window for window in nodes_in([rule.condition, *reads], Window) if not (window.delay or window.skip)]
    aggregates: list[Window | Total] = [*windows, *_unfilled_totals(rule.stream)]
    return {each.fingerprint for each in aggregates if each.name == "COUNT" and isinstance(each.operands[0], Constant)}


def _unfilled_totals(stream: Stream) -> tuple[Total, ...]:
    tumbling = tumbling_of(stream)
    return tumbling.totals if tumbling and not tumbling.periods.fill else ()
