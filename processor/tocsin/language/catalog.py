"""The catalog lists what the installed plugins offer to a plan."""

from collections.abc import Mapping
from dataclasses import dataclass

from tocsin.plugin import Action, Aggregate, Format, Function, Mode, SinkType


@dataclass(frozen=True)
class Catalog:
    """A catalog holds the plugins of each kind, by their names in upper case."""

    actions: Mapping[str, Action]
    sinks: Mapping[str, SinkType]
    formats: Mapping[str, Format]
    functions: Mapping[str, Function]
    aggregates: Mapping[str, Aggregate]
    modes: Mapping[str, Mode]
