"""The catalog lists what the installed plugins offer to a plan."""

from collections.abc import Mapping, Sequence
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
    later_built_ins: Sequence[Function | Aggregate] = ()
    """These built-ins came after the first version, so an app may have run another package's under the same name."""

    def stored_name(self, item: Function | Aggregate) -> str:
        """Returns the name that goes into fingerprints, so that neither of two namesakes gets the other's state."""
        return ("tocsin." if any(item is later for later in self.later_built_ins) else "") + item.name.upper()
