"""A checked plan."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property

from tocsin.language.catalog import Catalog
from tocsin.language.check.scope import Scope
from tocsin.language.model.expressions import FieldValue
from tocsin.language.model.masks import Masker
from tocsin.language.model.relations import Index, Inlet, TumblingWindows
from tocsin.language.model.rules import Rule, Variable
from tocsin.language.model.sources import Output, SchemaFile, Source
from tocsin.language.model.stages import Stage
from tocsin.language.model.streams import Select, Stream


@dataclass(frozen=True, eq=False)
class Plan:
    text: str
    catalog: Catalog
    streams: Mapping[str, Stream]
    """Those that the text names."""
    tables: Mapping[str, Source]
    rules: tuple[Rule, ...]
    stages: tuple[Stage, ...]
    """Each comes after those that feed it."""
    variables: Mapping[str, Variable]
    longest_duration: int
    scope: Scope
    notes: tuple[str, ...]
    """What is allowed, but may not do what its author thinks."""
    masker: Masker

    @property
    def has_masks(self) -> bool:
        return bool(self.scope.masked_inputs)

    def has_secrets_in(self, topic: str | None) -> bool:
        """Whether any stream or table masks a field of this input."""
        return topic in self.scope.masked_inputs

    @cached_property
    def sources(self) -> list[Source]:
        return [stream for stream in self.streams.values() if isinstance(stream, Source)]

    @property
    def declared(self) -> list[Source]:
        return [*self.sources, *self.tables.values()]

    @cached_property
    def outputs(self) -> dict[str, Output]:
        """By the name of the stream."""
        return {name: s.output for name, s in self.streams.items() if isinstance(s, Select) and s.output}

    @property
    def schema_files(self) -> list[SchemaFile]:
        """Those that its topics are read or written with."""
        ends: list[Source | Output] = [*self.declared, *self.outputs.values()]
        formats = [end.format for end in ends if end.topic]
        return [part.schema_file for both in formats for part in (both.value, both.key) if part and part.schema_file]

    def stages_for(self, taps: Collection[str]) -> list[Stage]:
        """What it takes to run the rules, and to hand out the records of these streams."""
        stages = [needed for stage in self.stages if (needed := stage.needed_for(taps))]
        relayed = {root for stage in stages if stage.shuffled for root in stage.roots}
        idle = [stage for stage in stages if len(stage.streams) == 1 and not stage.rules and stage.own.isdisjoint(taps)]
        return [stage for stage in stages if stage not in idle or stage.shuffled or stage.roots[0] not in relayed]

    @cached_property
    def shuffles(self) -> bool:
        return any(stage.shuffled for stage in self.stages)

    @cached_property
    def has_index(self) -> bool:
        return any(isinstance(stream, Index) for stream in self.streams.values())

    @cached_property
    def inlets(self) -> dict[Stream, Inlet]:
        """By their outlets."""
        return {inlet.outlet: inlet for stage in self.stages for inlet in stage.all_of(Inlet)}

    def origins(self, stage: Stage) -> list[str]:
        """What a flow's records come from within a partition: its sources, or a shuffled space."""
        while not stage.shuffled and isinstance(root := stage.roots[0], Inlet):
            stage = self.feeder_of(root)
        return (
            [stage.task_name]
            if stage.shuffled
            else [root.name for root in stage.roots if not root.can_repeat] or [stage.roots[0].name]
        )

    def feeder_of(self, inlet: Inlet) -> Stage:
        return next(stage for stage in self.stages if inlet.outlet.name in stage.own)

    def carried(self, root: Stream) -> list[int]:
        """The positions of the columns that have to travel to a flow's root."""
        if not isinstance(root, Inlet) or isinstance(root.outlet, TumblingWindows):
            return list(range(len(root.columns)))
        readers = {stream for stage in self.stages for stream in stage.streams.values() if root in stream.inputs}
        nodes = [node for reader in readers for expression in reader.reads for node in expression.walk()]
        return sorted({node.position for node in nodes if isinstance(node, FieldValue) and node.stream == root.name})
