"""`app.watch` follows a query's answer, on a thread that lives as long as the watch."""

import math
import sys
import time
import weakref
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from datetime import datetime
from decimal import Decimal
from functools import cached_property, partial
from threading import Event
from typing import TYPE_CHECKING, Any, Self

import msgspec

from tocsin.api.calls import public
from tocsin.api.connection import Connection
from tocsin.api.queries import Freshness
from tocsin.common.errors import RunError, UsageError
from tocsin.plugin import SECOND

if TYPE_CHECKING:
    from tocsin.server.queries.listeners import Listener

Row = dict[str, Any]

_READERS: dict[str, Callable[[Any], Any]] = {
    "TIMESTAMP": datetime.fromisoformat,
    "DECIMAL": lambda number: Decimal(str(number)),
    "RATIONAL": float,
}
"""Modes work on JSON, which has no such types. These functions turn their values back."""


@dataclass(frozen=True)
class Change:
    """A change is what one commit has done to a watched answer, or several commits if the mode merges them."""

    is_snapshot: bool
    """If this is set, `added` is the whole answer. The first change is one, and another follows each plan edit."""
    added: list[Row]
    changed: list[Row]
    """These rows have new values, or a new place under a LIMIT."""
    removed: list[Row]
    """These rows have left the answer, and are given as they last were."""
    freshness: Freshness
    json: dict[str, Any] = field(repr=False, compare=False)
    """This is the same as `tocsin watch --json` prints."""


class Watch:
    """A watch is an iterator of the changes to a query's answer, which waits for each.

    It closes when a `for` loop or a `with` block over it is left, on any error or Ctrl-C, when its app is closed, and
    when nothing refers to it. Another thread may close it too.
    """

    def __init__(
        self, connection: Connection, text: str, values: Mapping[str, object], mode: str, length: int | None
    ) -> None:
        from tocsin.server.queries.follower import Follower
        from tocsin.server.queries.hub import Hub
        from tocsin.server.queries.updater import Updater

        self.error: dict[str, Any] | None = None
        """This is the message that has ended the watch, if one has."""
        self._rows: dict[str, Row] = {}
        self._readers: dict[str, Callable[[Any], Any]] = {}
        self._news = Event()
        settings, catalog = connection.settings, connection.catalog
        # Nobody else waits for this listener, so it may pause for any time. `queue_size` still bounds its memory.
        hub = Hub(catalog, replace(settings.server_limits(), max_wait=math.inf, max_rows=sys.maxsize), values)
        follower = partial(Follower, *connection.open(), catalog, settings.registry, text, values)
        with ExitStack() as stack:
            stack.enter_context(Updater(hub, follower, patient=False).running())
            self._listener: Listener | None = hub.listen(text, mode, self._news.set)
            self._stop = weakref.finalize(self, stack.pop_all().close)
        self._length = length

    @cached_property
    def _deadline(self) -> float | None:
        """Returns when the watch ends, counted from the first wait for a change."""
        return None if self._length is None else time.monotonic() + self._length / SECOND

    @property
    def rows(self) -> list[Row]:
        """Returns the answer as of the last change that was taken. Without a LIMIT, new rows come last."""
        return list(self._rows.values())

    @property
    def closed(self) -> bool:
        return self._listener is None

    def close(self) -> None:
        """Stops the thread, and closes its clients."""
        self._listener = None
        self._news.set()
        self._stop()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __iter__(self) -> Iterator[Change]:
        if self.closed:
            raise UsageError("this watch is closed, as it is after any loop over it: call watch again")
        with self:
            while change := self._next():
                yield change

    def __next__(self) -> Change:
        if (change := self._next()) is None:
            raise StopIteration
        return change

    @public
    def _next(self) -> Change | None:
        change = None
        try:
            message = self._wait()
            change = None if message is None else self._apply(message)
        finally:
            if change is None:
                self.close()
        return change

    def _wait(self) -> dict[str, Any] | None:
        """Returns the next message, or None once the watch is closed or its time is up."""
        while True:
            self._news.clear()
            left = None if self._deadline is None else self._deadline - time.monotonic()
            if (listener := self._listener) is None or (left is not None and left <= 0):
                return None
            if notice := listener.take():
                return msgspec.json.decode(notice.json, type=dict[str, Any])
            self._news.wait(left)

    def _apply(self, message: dict[str, Any]) -> Change:
        if message["type"] == "error":
            self.error = message
            raise (UsageError if message["code"] == "query" else RunError)(message["message"])
        if is_snapshot := message["type"] == "snapshot":
            kinds = {column["name"]: column["type"].partition("[")[0] for column in message["columns"]}
            self._rows, self._readers = {}, {name: _READERS[kind] for name, kind in kinds.items() if kind in _READERS}
        change = Change(is_snapshot, [], [], [], Freshness.of(message["freshness"]), message)
        for id, shown in message["rows"].items():
            if shown is not None:
                row = shown | {name: _read(read, shown[name]) for name, read in self._readers.items()}
                (change.changed if id in self._rows else change.added).append(row)
                self._rows[id] = row
            elif id in self._rows:
                change.removed.append(self._rows.pop(id))
        if "order" in message:
            self._rows = {id: self._rows[id] for id in message["order"]}
        return change


def _read(read: Callable[[Any], Any], value: Any) -> Any:
    if isinstance(value, list):
        return [_read(read, item) for item in value]
    return None if value is None else read(value)
