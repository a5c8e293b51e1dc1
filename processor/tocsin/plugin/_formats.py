"""Formats turn payloads into fields, and back."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

from tocsin.plugin._values import Field


@dataclass(slots=True)
class Decoded:
    columns: list[list[Any]]
    """One list for each field, with one value for each payload: its `null` for a refused one."""
    refused: dict[int, str] = field(default_factory=dict)
    """The reason for each bad payload, by its position in the batch."""


class Format(ABC):
    name: ClassVar[str]

    @abstractmethod
    def decoder(self, fields: Sequence[Field]) -> Callable[[Sequence[bytes]], Decoded]:
        """A function that decodes whole batches. A bad payload is refused, and never raises."""

    @abstractmethod
    def encoder(self, fields: Sequence[Field]) -> Callable[[Sequence[Any]], bytes]:
        """A function that encodes one record."""
