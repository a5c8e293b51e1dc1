"""A checked plan."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from math import gcd, lcm
from typing import Any

from tocsin.language.catalog import Catalog
from tocsin.language.expressions import Expression, VariableValue, Window
from tocsin.language.sources import Output, Source
from tocsin.language.streams import Rearranged, Select, Stream
from tocsin.plugin import Action, Call, Needs, Span, Type


@dataclass(frozen=True)
class Variable:
    name: str
    type: Type
    initial: Any


@dataclass(frozen=True, eq=False)
class Step:
    """One action of one rule."""

    name: str
    """The action's name, and which use of that action in the rule this is."""
    action: Action
    call: Call
    needs: Needs
    expressions: Mapping[str, Expression]
    variables: tuple[str, ...]
    """Those that it may write."""


@dataclass(frozen=True, eq=False)
class Rule:
    name: str
    stream: Stream
    condition: Expression
    hold: int
    """FOR, or 0."""
    until: Expression | None
    throttle: int
    episodic: bool
    steps: tuple[Step, ...]
    generation: int = 0

    @property
    def leaves_firing(self) -> bool:
        return any(step.action.leaves_firing for step in self.steps)

    @property
    def expressions(self) -> list[Expression]:
        arguments = [expression for step in self.steps for expression in step.expressions.values()]
        return [self.condition, *([self.until] if self.until else []), *arguments]


@dataclass(frozen=True, eq=False)
class Flow:
    """Streams that are computed together, slot by slot, and share their keys and a clock.

    A stream that several flows need is computed in each, so that none waits for a topic it doesn't read.
    """

    name: str
    streams: Mapping[str, Stream]
    """Each comes after those that it is derived from."""
    own: frozenset[str]
    """The names of those whose records this flow hands out."""
    rules: tuple[Rule, ...]

    @cached_property
    def sources(self) -> list[Source]:
        return [stream for stream in self.streams.values() if isinstance(stream, Source)]

    @cached_property
    def key_types(self) -> list[Type]:
        return max(([key.type.widest for key in source.keys.values()] for source in self.sources), key=len)

    @property
    def forget_after(self) -> int | None:
        return max(source.forget_after or 0 for source in self.sources) or None

    @cached_property
    def tick(self) -> Fraction | None:
        """The step of the signals' common time grid, in seconds. None if there are none."""
        intervals = [stream.interval for stream in self.streams.values() if stream.interval]
        if not intervals:
            return None
        return Fraction(gcd(*(i.numerator for i in intervals)), lcm(*(i.denominator for i in intervals)))

    def needed_for(self, taps: Collection[str]) -> "Flow | None":
        """Without the streams that nothing reads or keeps. None if that is all of its signals."""
        wanted = [rule.stream for rule in self.rules] + [self.streams[name] for name in self.own if name in taps]
        needed = {stream for reader in wanted or (() if self.tick else self.sources) for stream in reader.lineage}
        streams = {name: stream for name, stream in self.streams.items() if stream in needed}
        return Flow(self.name, streams, self.own, self.rules) if streams else None

    @cached_property
    def windows(self) -> dict[str, Window]:
        """By fingerprint: one window serves all who ask for the same."""
        return {node.fingerprint: node for _, node in self._nodes() if isinstance(node, Window)}

    @cached_property
    def variable_users(self) -> dict[str, list[Stream]]:
        uses = [(node.name, stream) for stream, node in self._nodes() if isinstance(node, VariableValue)]
        uses += [(name, rule.stream) for rule in self.rules for step in rule.steps for name in step.variables]
        users: dict[str, list[Stream]] = {}
        for name, stream in uses:
            users.setdefault(name, []).append(stream)
        return users

    @cached_property
    def spans(self) -> list[Span]:
        return [step.needs.history for rule in self.rules for step in rule.steps if step.needs.history]

    @property
    def stateful(self) -> bool:
        """Whether a record's result can depend on the key's other records."""
        patient = any(rule.episodic or rule.hold or rule.throttle for rule in self.rules)
        rearranges = any(isinstance(stream, Rearranged) for stream in self.streams.values())
        return bool(patient or rearranges or self.tick or self.windows or self.variable_users or self.spans)

    def _nodes(self) -> Iterator[tuple[Stream, Expression]]:
        for select in (stream for stream in self.streams.values() if isinstance(stream, Select)):
            for expression in (*select.expressions, *([select.where] if select.where else [])):
                yield from ((select, node) for node in expression.walk())
        for rule in self.rules:
            for expression in rule.expressions:
                yield from ((rule.stream, node) for node in expression.walk())


@dataclass(frozen=True, eq=False)
class Plan:
    text: str
    catalog: Catalog
    streams: Mapping[str, Stream]
    """Those that the text names."""
    rules: tuple[Rule, ...]
    flows: tuple[Flow, ...]
    variables: Mapping[str, Variable]
    longest_duration: int
    notes: tuple[str, ...]
    """What is allowed, but may not do what its author thinks."""

    @cached_property
    def sources(self) -> list[Source]:
        return [stream for stream in self.streams.values() if isinstance(stream, Source)]

    @cached_property
    def outputs(self) -> dict[str, Output]:
        """By the name of the stream."""
        return {name: s.output for name, s in self.streams.items() if isinstance(s, Select) and s.output}

    def flows_for(self, taps: Collection[str]) -> list[Flow]:
        """What it takes to run the rules, and to hand out the records of these streams."""
        return [needed for flow in self.flows if (needed := flow.needed_for(taps))]
