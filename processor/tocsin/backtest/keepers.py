"""A keeper gets what a backtest's main plan makes beside its figures, to write it to a folder or hold it in memory."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from tocsin.engine.outputs import Outputs


class Keeper(Protocol):
    def add(self, outputs: Outputs) -> None:
        """Takes some outputs. Their refused records come as dead letters."""

    def add_dead_letter(self, letter: dict[str, Any]) -> None:
        """Takes a record that was bad, or that a stream refused, as JSON."""


@dataclass(frozen=True)
class Keepers:
    """This hands everything to each of several keepers."""

    all: Sequence[Keeper]

    def add(self, outputs: Outputs) -> None:
        for keeper in self.all:
            keeper.add(outputs)
        for refused in outputs.refused if self.all else ():
            self.add_dead_letter({"stream": refused.stream, "reason": refused.reason} | refused.to_json())

    def add_dead_letter(self, letter: dict[str, Any]) -> None:
        for keeper in self.all:
            keeper.add_dead_letter(letter)
