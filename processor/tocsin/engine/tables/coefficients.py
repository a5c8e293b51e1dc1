"""This module defines a signal that is read whole from a file, and stands beside a plan's other signals."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Table:
    """A signal that is held whole and is the same for every key, such as a filter's coefficients."""

    rows: Sequence[Sequence[Any]]
    repeats: bool
