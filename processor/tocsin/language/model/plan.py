"""This module defines `Plan`, which is what the checker returns and the engine runs."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from tocsin.language.catalog import Catalog
from tocsin.language.errors import Place, PlanError
from tocsin.language.model.carried import COORDINATE_RIDERS, Carried, Rider
from tocsin.language.model.encodings import Output, SchemaFile
from tocsin.language.model.expressions import Constant, FieldValue, nodes_in
from tocsin.language.model.joins import Join
from tocsin.language.model.masks import Masker
from tocsin.language.model.relations import Index, Inlet, Outlet
from tocsin.language.model.rules import Rule, Variable
from tocsin.language.model.sources import Source
from tocsin.language.model.stages import Stage
from tocsin.language.model.streams import Select, Stream
from tocsin.language.syntax.tree import Duration


@dataclass(eq=False, kw_only=True)
class Definitions:
    """These are the names that a plan defines, and what it masks. Stored rules and queries are checked against them."""

    is_deployed: bool
    lets: dict[str, Constant | Duration] = field(default_factory=dict)
    variables: dict[str, Variable] = field(default_factory=dict)
    defined_at: dict[str, Place] = field(default_factory=dict)
    masked_variables: frozenset[str] = frozenset()
    masked_inputs: set[str] = field(default_factory=set)
    """These topics and files have a masked field."""
    longest_duration: int = 0


@dataclass(frozen=True, eq=False)
class Plan:
    """A plan is the checked form of a plan's text. It holds no state of any run."""

    text: str
    catalog: Catalog
    streams: Mapping[str, Stream]
    """These are the streams that the text names. The stages also have the unnamed ones."""
    tables: Mapping[str, Source]
    rules: tuple[Rule, ...]
    stages: tuple[Stage, ...]
    """Each stage comes after those that feed it."""
    variables: Mapping[str, Variable]
    longest_duration: int
    scope: Definitions
    notes: tuple[str, ...]
    """These warn of what is allowed, but may not do what its author thinks."""
    doubts: PlanError | None
    """This is the error to raise unless the app already runs this very plan. See `check`."""
    masker: Masker
    with_coordinates: frozenset[str]
    """The records of these roots keep their partition and offset through a shuffle or a REORDER, for a dump.

    Stored rules don't add to them, since the tasks that send such records are not planned again for a rule.
    """

    @property
    def has_masks(self) -> bool:
        return bool(self.scope.masked_inputs)

    def has_secrets_in(self, topic: str | None) -> bool:
        """Returns whether any stream or table masks a field of this input."""
        return topic in self.scope.masked_inputs

    @cached_property
    def sources(self) -> list[Source]:
        return [stream for stream in self.streams.values() if isinstance(stream, Source)]

    @property
    def declared(self) -> list[Source]:
        return [*self.sources, *self.tables.values()]

    @cached_property
    def outputs(self) -> dict[str, Output]:
        """Returns the output topics, by the name of the stream that writes each."""
        return {name: s.output for name, s in self.streams.items() if isinstance(s, Select) and s.output}

    @property
    def schema_files(self) -> list[SchemaFile]:
        """Returns the schema files that the plan's topics are read or written with."""
        ends: list[Source | Output] = [*self.declared, *self.outputs.values()]
        formats = [end.format for end in ends if end.topic]
        return [part.schema_file for both in formats for part in (both.value, both.key) if part and part.schema_file]

    def stages_for(self, taps: Collection[str]) -> list[Stage]:
        """Returns the stages, cut down to what it takes to run the rules and to hand out the records of the `taps`."""
        stages = [needed for stage in self.stages if (needed := stage.needed_for(taps))]
        relayed = {root for stage in stages if stage.shuffled for root in stage.roots}
        idle = [stage for stage in stages if len(stage.streams) == 1 and not stage.rules and stage.own.isdisjoint(taps)]
        return [stage for stage in stages if stage not in idle or stage.shuffled or stage.roots[0] not in relayed]

    @cached_property
    def shuffles(self) -> bool:
        return any(stage.shuffled for stage in self.stages)

    @cached_property
    def calls_batches(self) -> bool:
        return any(stage.calls_batches for stage in self.stages)

    @cached_property
    def retires_keys(self) -> bool:
        """Returns whether the plan has a use for tombstones, which an index and a FILL have."""
        has_index = any(isinstance(stream, Index) for stream in self.streams.values())
        return has_index or any(inlet.is_filled for inlet in self.inlets.values())

    @cached_property
    def roster_roots(self) -> frozenset[str]:
        """Returns the names of the inlets that feed an index with EXPECT."""
        indexes = (stream for stream in self.streams.values() if isinstance(stream, Index))
        return frozenset(index.roots[0].name for index in indexes if index.roster)

    @cached_property
    def inlets(self) -> dict[Stream, Inlet]:
        """Returns the inlets, by their outlets."""
        return {inlet.outlet: inlet for stage in self.stages for inlet in stage.all_of(Inlet)}

    def origins(self, stage: Stage) -> list[str]:
        """Returns where a stage's records come from within a partition: the names of sources, or a shuffled task's."""
        while not stage.shuffled and isinstance(root := stage.roots[0], Inlet):
            stage = self.feeder_of(root)
        if stage.shuffled:
            return [stage.task_name]
        return [root.name for root in stage.roots if not root.can_repeat] or [stage.roots[0].name]

    def feeder_of(self, inlet: Inlet) -> Stage:
        return next(stage for stage in self.stages if inlet.outlet.name in stage.own)

    def carried_through(self, root: Stream) -> list[Carried]:
        found = {each.name: each for stage in self.stages for each in stage.all_of(Carried) if each.inlet is root}
        return [found[name] for name in sorted(found)]

    def riders(self, root: Stream) -> list[Rider]:
        """Returns the columns that travel to a stage's root after its `carried` ones."""
        coordinates = COORDINATE_RIDERS if root.name in self.with_coordinates else []
        return [*coordinates, *(rider for carried in self.carried_through(root) for rider in carried.riders)]

    def row_nulls(self, root: Stream, stage: Stage | None = None) -> dict[str, Any]:
        """Returns the NULL of each column of the rows that travel to a root, by the column's id."""
        own = {root.column_ids[place]: root.columns[place].null for place in self.carried(root, stage)}
        return own | {rider.id: rider.null for rider in self.riders(root)}

    def carried(self, root: Stream, stage: Stage | None = None) -> list[int]:
        """Returns the positions of the columns that have to travel to a stage's root.

        Those of a source all do, unless it is shuffled to the given stage only for joins.
        """
        is_relayed = isinstance(root, Source) and stage is not None and stage.shuffled and root.name not in stage.own
        if not (is_relayed or (isinstance(root, Inlet) and isinstance(root.outlet, Outlet))):
            return list(range(len(root.columns)))
        # The given stage may lack streams that a stored rule will need.
        stages = [whole for whole in self.stages if not (is_relayed and stage) or whole.name == stage.name]
        readers = {stream for whole in stages for stream in whole.streams.values() if root in stream.inputs}
        if is_relayed and not (readers and all(isinstance(reader, Join) for reader in readers)):
            return list(range(len(root.columns)))
        values = (value for reader in readers for value in nodes_in(reader.reads, FieldValue))
        return sorted({value.position for value in values if value.stream == root.name})
