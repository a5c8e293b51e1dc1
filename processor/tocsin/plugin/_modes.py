"""A mode decides how the updates of a watched query reach one listener."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

import msgspec


@dataclass(frozen=True)
class Update:
    """An update is a change to a query's answer. Listeners share it, so it must not be changed."""

    rows: Mapping[str, Mapping[str, Any] | None]
    """This maps each changed row's id to the row as it now is, or to None if it has left the answer."""
    freshness: Mapping[str, Any]
    order: Sequence[str] | None = None
    """Under a LIMIT, these are the ids of the whole answer, if their order is new."""

    @cached_property
    def json(self) -> str:
        order = {} if self.order is None else {"order": self.order}
        return msgspec.json.encode({"type": "update", "rows": self.rows, **order, "freshness": self.freshness}).decode()


class Backlog(Protocol):
    """A backlog holds the updates that wait for one listener of the server.

    Its methods may be called on different threads, but never two at once. They must not block. If one raises, the
    listener gets an error and is ended.
    """

    def put(self, update: Update) -> None:
        """Takes in an update, which it may queue or merge with those that wait."""

    def take(self) -> Update:
        """Returns the next update to send. It is called when the listener is ready, and only while rows wait."""

    def __len__(self) -> int:
        """Returns how many changed rows wait."""


@dataclass(frozen=True, slots=True)
class Mode:
    """A mode is what `tocsin watch --mode NAME` selects. The server makes a new backlog for each listener."""

    name: str
    new_backlog: Callable[[], Backlog]
