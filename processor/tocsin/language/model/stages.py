"""A stage is a part of a plan that has one key. The engine runs it as a pipeline of operators."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property
from math import gcd, lcm
from typing import TypeVar

from tocsin.language.model.expressions import Expression, FunctionCall, VariableValue, Window, nodes_in
from tocsin.language.model.joins import Join
from tocsin.language.model.relations import Index, Inlet, LiveGroups, Outlet, Paired, Sessions, TumblingWindows
from tocsin.language.model.rules import Rule
from tocsin.language.model.sequences import EventSequence
from tocsin.language.model.sources import Source
from tocsin.language.model.streams import Rearranged, Stream
from tocsin.plugin import Span, Type

S = TypeVar("S", bound=Stream)


def output_id(stream: str) -> str:
    """Returns the id of a stream's INTO TOPIC. See `Rule.id`."""
    return f"stream {stream}"


@dataclass(frozen=True, eq=False)
class Stage:
    """A stage is a set of streams that are computed together, and share their keys and a watermark.

    A stream that several stages need is computed in each, so that none waits for a topic it doesn't read.
    """

    name: str
    streams: Mapping[str, Stream]
    """Each stream comes after those that it is derived from."""
    own: frozenset[str]
    """These are the names of the streams whose records this stage hands out."""
    rules: tuple[Rule, ...]
    roots: tuple[Stream, ...]
    """Records come from these sources and inlets. Of two records with one watermark, the earlier root's is first."""
    shuffled: bool
    """This is set if the records come through the shuffle, which takes each to the partition of its key."""
    longest_stored: int = 0
    """This is the longest duration in the stage's stored rules.

    Those of other stages don't count, since a change to them doesn't compile this stage again.
    """
    suspended: frozenset[str] = frozenset()
    """These are the ids of the rules and output topics that get no records, since what they read is being warmed."""

    @cached_property
    def sources(self) -> list[Source]:
        return [stream for stream in self.streams.values() if isinstance(stream, Source)]

    @cached_property
    def key_types(self) -> list[Type]:
        return max(([key.type.widest for key in source.keys.values()] for source in self.roots), key=len)

    @property
    def task_name(self) -> str:
        """Returns the name of the stage's task in each partition. Its state is stored under this name."""
        return f"{self.name}({','.join(type.name for type in self.key_types)})"

    @property
    def forget_after(self) -> int | None:
        return max(source.forget_after or 0 for source in self.roots) or None

    @cached_property
    def branches(self) -> dict[frozenset[Stream], Stream]:
        """Where several roots merge, maps each set of origins to a stream that follows their FORGET AFTER."""
        if self.tick or len(self.roots) == 1:
            return {}
        return {stream.origins: stream for stream in self.streams.values() if stream.lifetime is None}

    @cached_property
    def tick(self) -> Fraction | None:
        """Returns the step of the signals' common time grid in seconds, or None if the stage has no signals."""
        intervals = [stream.interval for stream in self.streams.values() if stream.interval]
        if not intervals:
            return None
        return Fraction(gcd(*(i.numerator for i in intervals)), lcm(*(i.denominator for i in intervals)))

    def needed_for(self, taps: Collection[str]) -> "Stage | None":
        """Returns the stage without the streams that nothing reads or keeps, or None if that is all of its signals."""
        wanted = [rule.stream for rule in self.rules] + ([] if self.tick else list(self.roots))
        wanted += [s for name, s in self.streams.items() if name in self.own and (name in taps or s.always_runs)]
        needed = {stream for reader in wanted for stream in reader.lineage}
        streams = {name: stream for name, stream in self.streams.items() if stream in needed}
        roots = tuple(root for root in self.roots if root in needed)
        return replace(self, streams=streams, roots=roots) if streams else None

    def suspending(self, ids: Collection[str]) -> "Stage":
        """Returns the stage with those of these rules and output topics suspended that are its own."""
        own = (*(rule.id for rule in self.rules), *map(output_id, self.own)) if ids else ()
        return replace(self, suspended=frozenset(id for id in own if id in ids))

    def idle(self) -> "Stage":
        """Returns the stage with nothing but its roots."""
        return replace(self, streams={root.name: root for root in self.roots}, rules=())

    def all_of(self, kind: type[S]) -> list[S]:
        return [stream for stream in self.streams.values() if isinstance(stream, kind)]

    @cached_property
    def windows(self) -> dict[str, Window]:
        """Returns the windows by fingerprint. One window serves all the expressions that ask for the same."""
        return {node.fingerprint: node for _, node in self._nodes() if isinstance(node, Window)}

    @cached_property
    def calls_batches(self) -> bool:
        return any(isinstance(node, FunctionCall) and node.takes_batch for _, node in self._nodes())

    @cached_property
    def variable_users(self) -> dict[str, list[Stream]]:
        """Returns the streams that read or write each variable."""
        uses = [(node.name, stream) for stream, node in self._nodes() if isinstance(node, VariableValue)]
        uses += [(name, rule.stream) for rule in self.rules for name in rule.written_variables]
        users: dict[str, list[Stream]] = {}
        for name, stream in uses:
            users.setdefault(name, []).append(stream)
        return users

    @cached_property
    def spans(self) -> list[Span]:
        return [step.needs.history for rule in self.rules for step in rule.steps if step.needs.history]

    @property
    def stateful(self) -> bool:
        """Returns whether a record's result can depend on the key's other records."""
        return self._remembers or bool(self.all_of(Join)) or bool(self.all_of(TumblingWindows) or self.all_of(Sessions))

    @cached_property
    def only_passes_on(self) -> bool:
        """Returns whether a key can be dropped once it has no open group. That matters where keys are seen once."""
        hands_on = any(isinstance(s, Outlet | TumblingWindows | Sessions | Inlet) for s in self.streams.values())
        return hands_on and not (self.rules or self._remembers)

    @property
    def _remembers(self) -> bool:
        rule_state = any(rule.episodic or rule.hold or rule.throttle for rule in self.rules)
        keeps = any(isinstance(s, Rearranged | Paired | Index | LiveGroups) for s in self.streams.values())
        keeps |= bool(self.all_of(EventSequence))
        keeps |= any(tumbling.has_baselines for tumbling in self.all_of(TumblingWindows))
        return bool(rule_state or keeps or self.tick or self.windows or self.variable_users or self.spans)

    def _nodes(self) -> Iterator[tuple[Stream, Expression]]:
        for stream in self.streams.values():
            yield from ((stream, node) for node in nodes_in(stream.reads, Expression))
        for rule in self.rules:
            yield from ((rule.stream, node) for node in nodes_in(rule.expressions, Expression))
