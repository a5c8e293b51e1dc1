"""How the updates of a watched query reach one listener."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

import msgspec


@dataclass(frozen=True)
class Update:
    """Listeners share it, so it must not be changed."""

    rows: Mapping[str, Mapping[str, Any] | None]
    """By id, each row as it now is. None for one that has left the answer."""
    freshness: Mapping[str, Any]
    order: Sequence[str] | None = None
    """Under a LIMIT, the ids of the whole answer, if their order is new."""

    @cached_property
    def json(self) -> str:
        order = {} if self.order is None else {"order": self.order}
        return msgspec.json.encode({"type": "update", "rows": self.rows, **order, "freshness": self.freshness}).decode()


class Backlog(Protocol):
    """What waits for one listener. Calls never overlap, and must not block."""

    def put(self, update: Update) -> None: ...

    def take(self) -> Update:
        """The listener is ready for its next notice. This is only called while rows wait."""

    def __len__(self) -> int:
        """How many changed rows wait."""


@dataclass(frozen=True, slots=True)
class Mode:
    name: str
    new_backlog: Callable[[], Backlog]
