"""What compiled code needs of the engine.

State is laid out in columns, with one entry for each key at the key's number. Compiled code holds
the columns themselves, so the engine only ever changes them in place.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from tocsin.language.expressions import Window
from tocsin.language.relations import Index, LiveGroups, LookedUp, Outlet, Paired, Periods
from tocsin.language.rules import Rule
from tocsin.language.sources import Source
from tocsin.language.streams import Feed, Stream

Key = Any
"""The value of the one key field; with none or several, a tuple."""

Column = list[Any]

NO_RESULT = "results that were NULL (overflow, division by zero or a failed conversion)"


@dataclass(frozen=True)
class Table:
    """A signal that is held whole and is the same for every key, such as a filter's coefficients."""

    rows: Sequence[Sequence[Any]]
    repeats: bool


class Ring(Protocol):
    """A short sum of floats, whose usual step is compiled inline."""

    @property
    def cells(self) -> "memoryview[float]":
        """Not a column: it is replaced as it grows."""

    @property
    def values(self) -> Column:
        """Each key's next cell, which is the width or more when `push` has to take the step."""

    def push(self, number: int, value: float | None) -> float | None: ...


class RuleRuntime(Protocol):
    @property
    def since(self) -> Column:
        """When the condition began to hold."""

    @property
    def episodes(self) -> Column: ...

    @property
    def last(self) -> Column:
        """None, or a tuple that starts with the time at which the rule last fired."""

    def fire(
        self, number: int, time: int, index: int, row: tuple[Any, ...], values: tuple[Any, ...], clock: int
    ) -> None: ...

    def resolve(self, number: int, time: int, index: int, row: tuple[Any, ...]) -> None: ...


class CompletionRuntime(Protocol):
    @property
    def values(self) -> Column:
        """None for a key that waits for no timer."""

    def time_of(self, number: int) -> int:
        """The key's latest time, which the rule's own timer may have moved on."""

    def stand(
        self, number: int, met: bool, index: int, row: tuple[Any, ...], values: tuple[Any, ...], clock: int
    ) -> None:
        """To be told of each record that the rule has judged true or false."""


class CaptureRuntime(Protocol):
    @property
    def open(self) -> Column:
        """None for a key without open captures."""

    def history(self, stream: Stream) -> Column | None:
        """Logs, with `stamps`, the packed records as `data`, and where each ends as `items`."""

    def pack(self, record: Any, /) -> bytes: ...

    def trim(self, number: int, stream: str) -> None: ...

    def settle(self, number: int, clock: int) -> None: ...


class GridRuntime(Protocol):
    @property
    def drivers(self) -> Sequence[Source]:
        """The sources whose records come in batches."""

    @property
    def tables(self) -> Mapping[str, Table]: ...

    @property
    def ticks(self) -> Column: ...

    @property
    def anchors(self) -> Column: ...

    @property
    def horizon(self) -> float: ...

    def put(self, number: int, source: str, time: int, row: tuple[Any, ...]) -> None: ...

    def take(self, number: int, tick: int) -> list[Any] | None: ...


class Runtime(Protocol):
    @property
    def grid(self) -> GridRuntime | None: ...

    @property
    def writers(self) -> dict[str, int] | None:
        """To be cleared for each slot."""

    @property
    def changed(self) -> dict[Key, int]:
        """The numbers of the keys that have changed since the last checkpoint."""

    @property
    def open_episodes(self) -> Mapping[Key, int]:
        """Has the keys for which any rule has one."""

    @property
    def latest(self) -> Column: ...

    @property
    def captures(self) -> CaptureRuntime: ...

    @property
    def timers(self) -> object:
        """Its `due` is the earliest deadline."""

    @property
    def has_timers(self) -> bool:
        """Known once the slot is compiled."""

    @property
    def expire(self) -> Callable[[int], None]:
        """Runs the timers that are due at a clock. This may renumber keys, and call the loop for an expiry."""

    @property
    def touch(self) -> Callable[[Key, int], int]:
        """Adds a key, which may be new at that time, to the changed ones."""

    @property
    def carried(self) -> Callable[[Stream], list[int]]:
        """The columns that come with a root's records."""

    def timeline(self, stream: Stream) -> Column:
        """The key's latest time, for the stream. For most it is `latest`."""

    def seen(self, stream: Stream | None) -> Column | None:
        """The clock at each key's last record, if the stream's state is ever forgotten. None is the sources."""

    @property
    def start_life(self) -> Callable[[int, Stream | None, int], None]: ...

    def buffer(self, feed: Feed) -> Column:
        """Logs, with `base`, `items` and `make_room`."""

    def cursor(self, stream: Stream) -> Column: ...

    def scratch(self, stream: Stream, new: Callable[[], Any]) -> Column: ...

    def counts(self, stream: Stream) -> Column: ...

    def variable(self, name: str) -> Column: ...

    def window(self, window: Window) -> Ring | Column:
        """In a column, each has `push(stamp, value, horizon)`."""

    def window_counts(self, window: Window) -> Column: ...

    def partners(self, paired: Paired) -> Column: ...

    def finder(self, stream: LookedUp) -> Callable[[Any], Sequence[Any] | None]: ...

    def entries(self, index: Index) -> Any:
        """Its `values` are a column, and it must be told to `watch` a key whose deadline may be new or earlier."""

    def sender(self, outlet: Outlet) -> Any:
        """It has the `carried` columns, `refuse`, and the `rows` to append to or, for an index's entries, `send`."""

    def periods(self, periods: Periods, known: Sequence[int]) -> Any:
        """Its `values` hold each key's open periods by their start. `begin` gives a new one, or None if late."""

    def live_groups(self, groups: LiveGroups) -> Callable[..., Sequence[Any]]: ...

    def rule(self, rule: Rule) -> RuleRuntime: ...

    def completion(self, rule: Rule) -> CompletionRuntime: ...

    def expects_misses(self, stream: LookedUp) -> bool: ...

    def symptom(self, name: str, subject: str, cases: list[int]) -> list[int]: ...

    def tap(self, stream: Stream) -> list[tuple[Any, ...]] | None:
        """Where to append each record's key and fields, if anyone wants them."""

    def counter(self, what: str) -> Callable[[], None]: ...
