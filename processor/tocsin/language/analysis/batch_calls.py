"""This module finds what has to be computed ahead of a stage's records, to know its batch functions' arguments.

That is done in *passes*. A call comes in a later pass than the calls that give it an argument, or that decide whether
it is made at all.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from tocsin.language.model.carried import Carried
from tocsin.language.model.expressions import (
    KEY,
    Constant,
    Expression,
    FieldValue,
    FunctionCall,
    Mapped,
    Op,
    Operation,
    Window,
    nodes_in,
)
from tocsin.language.model.joins import Join
from tocsin.language.model.relations import Index, LookedUp, Paired, Union
from tocsin.language.model.stages import Stage
from tocsin.language.model.streams import Select, Stream

NEVER = math.inf
"""This is the pass of what can't be computed ahead."""


@dataclass
class Pass:
    """A pass computes its `sites` for each record of their streams. They need these streams, and these columns."""

    sites: dict[tuple[Stream, str], Expression] = field(default_factory=dict)
    streams: set[Stream] = field(default_factory=set)
    columns: set[tuple[str, int]] = field(default_factory=set)


class BatchCalls:
    """`passes` has the passes in order, and `pass_of` has each call's number among them, counted from 1."""

    def __init__(self, stage: Stage) -> None:
        self.passes: list[Pass] = []
        self.pass_of: dict[FunctionCall, float] = {}
        self._stage = stage
        self._flags: dict[Stream, float] = {}
        """These are the passes after which it is known whether a stream has a record. The next two are for values."""
        self._columns: dict[tuple[str, int], float] = {}
        self._aliased: dict[Expression, float] = {}
        self._certain: dict[tuple[Stream, str], float] = {}
        """These are the passes of the calls that are made for every record of a sequence."""
        for stream in stage.streams.values():
            self._add_stream(stream)
        for rule in stage.rules:
            if rule.id in stage.suspended:  # Only its windows take records.
                for window in nodes_in(rule.expressions, Window):
                    self._known(window, rule.stream)
                continue
            for condition in filter(None, [rule.condition, rule.until]):
                self._known(condition, rule.stream)
            for value in (value for step in rule.steps for value in step.expressions.values()):
                if_met = rule.condition, value, Constant(value.type, (), None, length=value.length)
                self._known(Operation(value.type, if_met, Op.CASE, length=value.length), rule.stream)
        for each in self.passes:
            self._add_needs(each)

    def _add_stream(self, stream: Stream) -> None:
        if not stream.inputs:
            # Several signals are lined up by their records' numbers, and not as they come.
            known = NEVER if self._stage.tick and len(self._stage.roots) > 1 else 0
            self._flags[stream] = known
            self._columns |= {(stream.name, n): known for n in range(len(stream.columns))}
        elif (origins := _origins(stream)) is not None:
            self._flags[stream] = max(self._flags[parent] for parent in stream.inputs)
            if isinstance(stream, Select) and stream.where:
                self._flags[stream] = self._known(stream.where, stream.parent)
            for n, values in enumerate(origins):
                passes = [self._known(value, stream) for value in values]
                self._columns[stream.name, n] = max(passes, default=self._flags[stream])
        else:
            self._flags[stream] = NEVER
            for value in stream.reads:
                self._known(value, stream if isinstance(stream, Join) or stream.inputs[1:] else stream.inputs[0])

    def _known(self, node: Expression, stream: Stream, least: float = 0, within: Expression | None = None) -> float:
        """Returns the pass after which a value is known, and notes the calls in it.

        `within` is the outermost expression that may skip the node, and whether it does is known after `least`.
        """
        if node.alias and node in self._aliased:
            return self._aliased[node]
        if isinstance(node, Window) or node.alias:  # These are never skipped.
            stream, least, within = self._stage.streams[node.stream] if isinstance(node, Window) else stream, 0, None
        known = least = max(least, self._flags.get(stream, NEVER))
        if isinstance(node, FieldValue) and node.stream != KEY:
            known = max(known, self._columns.get((node.stream, node.position), NEVER))
        branches = isinstance(node, Operation) and node.op in (Op.AND, Op.OR, Op.CASE)
        for n, operand in enumerate(node.operands):
            outermost = within or (node if (branches and n) or isinstance(node, Mapped) else None)
            known = max(known, own := self._known(operand, stream, least, outermost))
            if branches and not (isinstance(node, Operation) and node.op is Op.CASE and n % 2):  # It is a condition.
                least = own
        if isinstance(node, FunctionCall) and node.takes_batch:
            known = self._add_call(node, stream, known + 1, within)
        if node.alias:
            self._aliased[node] = known
        return known

    def _add_call(self, call: FunctionCall, stream: Stream, number: float, within: Expression | None) -> float:
        if (same := (stream.sequence, call.fingerprint)) in self._certain:
            number = self._certain[same]
        elif number < NEVER:
            self.passes += [Pass() for _ in range(len(self.passes), int(number))]
            self.passes[int(number) - 1].sites[stream, (within or call).fingerprint] = within or call
            if within is None:
                self._certain[same] = number
        self.pass_of[call] = number
        return number

    def _add_needs(self, own: Pass) -> None:
        streams, values = self._stage.streams, list(own.sites.values())

        def need(stream: Stream) -> None:
            for each in stream.lineage:
                if each not in own.streams and self._flags.get(each, NEVER) < NEVER:
                    own.streams.add(each)
                    values.extend([each.where] if isinstance(each, Select) and each.where else [])

        for stream, _ in own.sites:
            need(stream)
        while values:
            for node in values.pop().walk():
                if isinstance(node, Window):
                    need(streams[node.stream])
                elif isinstance(node, FieldValue) and (column := (node.stream, node.position)) not in own.columns:
                    own.columns.add(column)
                    if node.stream in streams and (origins := _origins(streams[node.stream])):
                        values += origins[node.position]


def _origins(stream: Stream) -> list[Sequence[Expression]] | None:
    """Returns the expressions that each column comes from, or None if the stream can't be computed ahead."""

    def after_the_inputs(values: Sequence[Expression]) -> Iterator[Sequence[Expression]]:
        yield from ([column.value] for column in stream.inputs[0].columns)
        yield from [values] * (len(stream.columns) - len(stream.inputs[0].columns))

    match stream:
        case Select():
            return [[value] for value in stream.expressions]
        case Union(overlaps=False):
            return list(zip(*stream.sides, strict=True))
        case LookedUp():
            return list(after_the_inputs(stream.match.values))
        case Paired():
            return list(after_the_inputs([column.value for column in stream.inputs[1].columns]))
        case Index() | Carried() if not getattr(stream, "sent", None):
            return list(after_the_inputs([]))
    return None
