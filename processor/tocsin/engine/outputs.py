"""What the engine hands to whoever drives it."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tocsin.compiler.runtime import Key
from tocsin.plugin import Capture, Firing


class Address(NamedTuple):
    """A destination: the action that delivers, and its target."""

    action: str
    target: str

    def __str__(self) -> str:
        return f"{self.action} {self.target}".strip()


@dataclass(slots=True)
class Fired:
    firing: Firing
    effects: list[tuple[Address, Any]]
    listed: bool = True
    """False where the firing is here only for the sake of its effects."""


@dataclass
class Outputs:
    firings: list[Fired] = field(default_factory=list)
    files: dict[str, bytes | Capture | None] = field(default_factory=dict)
    """The last word on each path. None removes the file."""
    records: dict[str, list[tuple[Key, tuple[Any, ...]]]] = field(default_factory=dict)
    """Those of each tapped stream, with their keys."""
    counts: Counter[str] = field(default_factory=Counter)

    def take(self) -> "Outputs":
        """Empties these in place, since compiled code holds the lists of records."""
        records = {stream: list(rows) for stream, rows in self.records.items() if rows}
        taken = Outputs(self.firings, self.files, records, self.counts)
        self.firings, self.files, self.counts = [], {}, Counter()
        for rows in self.records.values():
            rows.clear()
        return taken
