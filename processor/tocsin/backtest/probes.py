"""Watches see inside a plan, by adding rules that fire nothing and only show their records."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from tocsin.backtest.figures.tally import KeyValues
from tocsin.engine.engine import Engine
from tocsin.engine.rules.firing import RuleState
from tocsin.language.model.expressions import Expression, FunctionCall, Op, Operation, constant
from tocsin.language.model.masks import Masker, is_pseudonym
from tocsin.language.model.plan import Plan
from tocsin.language.model.relations import LookedUp, Paired
from tocsin.language.model.rules import Rule
from tocsin.language.model.stages import Stage
from tocsin.language.model.streams import Select, Stream
from tocsin.plugin import Needs, Type, from_text, show

Witness = Callable[[int, int, int, tuple[Any, ...], tuple[Any, ...]], None]
"""This is called with the key's slot, the record's time, index and fields, and the watch's values."""


@dataclass(frozen=True, eq=False)
class Watch:
    """A watch asks for the values of some expressions, on each record of a stream for some keys."""

    masker: Masker
    rule: Rule
    stream: Stream
    """This is the rule's stream, or one in its lineage."""
    keys: Collection[KeyValues]
    """The keys are as `watched_key` returns them."""
    expressions: Sequence[Expression]
    """Their values come after those of the key's fields."""
    ahead: bool = False
    """A watch that is ahead sees a record before the rules do. The others see what the rules have made of it."""
    test: Expression | None = None
    """A watch with a test has no keys. It sees the records of any key that pass the test."""


class Watches:
    """This makes a probe rule for each watch. Run the plan of `added_to`, and `attach` each of its engines."""

    def __init__(self, watches: Sequence[Watch]) -> None:
        self.probes = {watch: _probe(watch, number) for number, watch in enumerate(watches)}

    def added_to(self, plan: Plan) -> Plan:
        def probes(stage: Stage, ahead: bool) -> list[Rule]:
            return [probe for watch, probe in self.probes.items() if watch.ahead == ahead and watch.rule in stage.rules]

        stages = (replace(s, rules=(*probes(s, ahead=True), *s.rules, *probes(s, ahead=False))) for s in plan.stages)
        return replace(plan, stages=tuple(stages))

    def attach(self, engine: Engine, witness_for: Callable[[Watch, RuleState], Witness]) -> None:
        """Gives each probe rule the witness that `witness_for` makes of its watch and the watched rule's state."""
        states = {rule: state for task in engine.tasks for rule, state in task.state.rules.items()}
        for watch, probe in self.probes.items():
            states[probe].witness = witness_for(watch, states[watch.rule])


def watched_key(masker: Masker, stream: Stream, values: KeyValues) -> KeyValues:
    """Converts a key from JSON values or text to what the engine holds. Raises ValueError.

    A masked field may be given by its value or by its pseudonym, and comes back as the pseudonym.
    """
    held = [
        value if value is None or (field.masked and is_pseudonym(value)) else from_text(show(value), field.type)
        for value, field in zip(values, stream.keys.values(), strict=True)
    ]
    return tuple(masker.key_values(stream, held))


def computed_with(stream: Stream) -> Iterator[Select]:
    """Yields the SELECTs whose values are at hand whenever the stream has a record, nearest first."""
    while isinstance(stream, Select | LookedUp | Paired):
        if isinstance(stream, Select):
            yield stream
        stream = stream.inputs[0]


def _probe(watch: Watch, number: int) -> Rule:
    fields, wanted = tuple(map(watch.masker.expression, watch.stream.keys.values())), frozenset(watch.keys)
    values = {str(n): expression for n, expression in enumerate([*fields, *watch.expressions])}
    step = replace(watch.rule.steps[0], needs=Needs(), expressions=values, variables=(), shown=(), level=None)
    return Rule(f'"probe {number}', watch.stream, watch.test or _is_among(fields, wanted), 0, None, 0, False, (step,))


def _is_among(fields: tuple[Expression, ...], wanted: frozenset[KeyValues]) -> Expression:
    """Returns a test for the wanted keys. It runs on every record, so it calls Python only if each part matches."""
    tests: list[Expression] = []
    for field, values in zip(fields, zip(*wanted, strict=True), strict=False):
        if None not in values:
            choices = (constant(value, field.type) for value in dict.fromkeys(values))
            tests.append(Operation(Type.BOOLEAN, (field, *choices), Op.AMONG))
    tests.append(FunctionCall(Type.BOOLEAN, fields, "watched", lambda *key: key in wanted, takes_null=True))
    if not fields:
        return constant(True, Type.BOOLEAN)
    return Operation(Type.BOOLEAN, tuple(tests), Op.AND) if len(tests) > 1 else tests[0]
