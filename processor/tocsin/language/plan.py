"""A checked plan."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from tocsin.language.catalog import Catalog
from tocsin.language.expressions import Expression, FieldValue, VariableValue, Window, fingerprint
from tocsin.plugin import Action, Call, Field, Format, Needs, Span, Type


@dataclass(frozen=True, eq=False)
class Stream:
    name: str
    fields: tuple[Field, ...]
    values: tuple[FieldValue, ...]
    """How an expression reads each field."""
    keys: Mapping[str, FieldValue]
    forget_after: int | None
    """Only where the stream has the clause itself."""
    records: str
    """The fingerprint of which of the source's records reach this stream."""

    @property
    def lineage(self) -> list["Stream"]:
        """This stream, then those that it is derived from, back to the source."""
        streams = [self]
        while isinstance(last := streams[-1], Select):
            streams.append(last.parent)
        return streams

    @cached_property
    def readable(self) -> Mapping[str, FieldValue]:
        """The fields, then the key fields that the stream doesn't carry."""
        own = {field.name: value for field, value in zip(self.fields, self.values, strict=True)}
        return own | {name: value for name, value in self.keys.items() if name not in own}

    @cached_property
    def source(self) -> "Source":
        source = self.lineage[-1]
        assert isinstance(source, Source)
        return source

    @cached_property
    def sequence(self) -> "Stream":
        """The first stream that has the very records of this one, and so numbers them."""
        return next(stream for stream in reversed(self.lineage) if stream.records == self.records)

    @cached_property
    def lifetime(self) -> "Stream":
        """The stream whose FORGET AFTER, or lack of one, rules this stream's state."""
        return next((stream for stream in self.lineage if stream.forget_after), self.source)


@dataclass(frozen=True, eq=False)
class Source(Stream):
    topic: str | None
    file: str | None
    format: Format
    time_field: int | None

    @property
    def key_fields(self) -> list[Field]:
        return [self.fields[value.position] for value in self.keys.values()]


@dataclass(frozen=True)
class Output:
    topic: str
    format: Format


@dataclass(frozen=True, eq=False)
class Select(Stream):
    parent: Stream
    expressions: tuple[Expression, ...]
    where: Expression | None
    output: Output | None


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
    """A source, and all that is computed from it. Its streams share their keys and a clock."""

    source: Source
    selects: tuple[Select, ...]
    """Each comes after its parent."""
    rules: tuple[Rule, ...]

    @cached_property
    def streams(self) -> dict[str, Stream]:
        return {stream.name: stream for stream in (self.source, *self.selects)}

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
        return bool(patient or self.windows or self.variable_users or self.spans)

    def _nodes(self) -> Iterator[tuple[Stream, Expression]]:
        for select in self.selects:
            for expression in (*select.expressions, *([select.where] if select.where else [])):
                yield from ((select, node) for node in expression.walk())
        for rule in self.rules:
            for expression in rule.expressions:
                yield from ((rule.stream, node) for node in expression.walk())


@dataclass(frozen=True, eq=False)
class Plan:
    text: str
    catalog: Catalog
    flows: tuple[Flow, ...]
    variables: Mapping[str, Variable]
    longest_duration: int
    notes: tuple[str, ...]
    """What is allowed, but may not do what its author thinks."""

    @property
    def fingerprint(self) -> str:
        return fingerprint(self.text)

    @cached_property
    def streams(self) -> dict[str, Stream]:
        return {name: stream for flow in self.flows for name, stream in flow.streams.items()}

    @property
    def sources(self) -> list[Source]:
        return [flow.source for flow in self.flows]

    @property
    def rules(self) -> list[Rule]:
        return [rule for flow in self.flows for rule in flow.rules]

    @property
    def outputs(self) -> dict[str, Output]:
        """By the name of the stream."""
        return {s.name: s.output for flow in self.flows for s in flow.selects if s.output}
