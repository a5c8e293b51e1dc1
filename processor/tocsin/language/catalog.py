"""What the plugins offer a plan."""

from collections.abc import Mapping
from dataclasses import dataclass

from tocsin.plugin import Action, Aggregate, Format, Function, Mode, SinkType


@dataclass(frozen=True)
class Catalog:
    """Each mapping is by the name in upper case."""

    actions: Mapping[str, Action]
    sinks: Mapping[str, SinkType]
    formats: Mapping[str, Format]
    functions: Mapping[str, Function]
    aggregates: Mapping[str, Aggregate]
    modes: Mapping[str, Mode]
