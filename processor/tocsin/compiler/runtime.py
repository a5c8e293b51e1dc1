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

Verdict = bool | str | None
"""What a rule does: FIRE, or nothing, or end its episode for a reason. The usual end has an empty reason."""

FIRE = True

NO_RESULT = "results that were NULL (overflow, division by zero or a failed conversion)"


@dataclass(frozen=True)
class Table:
    """A signal that is held whole and is the same for every key, such as a filter's coefficients."""

    rows: Sequence[Sequence[Any]]
    repeats: bool


class Ring(Protocol):
    """A short sum of floats, for all keys."""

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
        self, number: int, time: int, index: int, row: tuple[Any, ...], values: tuple[Any, ...], present: int
    ) -> None: ...

    def resolve(self, number: int, time: int, index: int, row: tuple[Any, ...], reason: str) -> None: ...


class QuietRuntime(Protocol):
    @property
    def has_timers(self) -> bool:
        """Whether it has to be told of records."""

    def after_record(self, number: int, behind: bool, present: int) -> None: ...

    def recheck(self, number: int, present: int) -> None:
        """To be called at the end of a slot in which a record out of order has opened an episode."""


class WakesRuntime(Protocol):
    @property
    def values(self) -> Column:
        """A record that is later than its key's time here has to be announced first."""

    def catch_up(self, number: int, time: int, root: Stream, present: int) -> None: ...


class EarlyRuntime(Protocol):
    @property
    def values(self) -> Column:
        """None for a key that has no period which was shown ahead of its flush."""

    def flushed(self, number: int, start: int) -> None: ...


class CompletionRuntime(Protocol):
    def stand(
        self, number: int, met: bool | None, index: int, row: tuple[Any, ...], values: tuple[Any, ...], present: int
    ) -> None:
        """To be told of each record that the rule has judged."""


class CaptureRuntime(Protocol):
    @property
    def open(self) -> Column:
        """None for a key without open captures."""

    def history(self, stream: Stream) -> Column | None:
        """Logs, with `stamps`, the packed records as `data`, and where each ends as `items`."""

    def pack(self, record: Any, /) -> bytes: ...

    def trim(self, number: int, stream: str) -> None: ...

    def settle(self, number: int, present: int) -> None: ...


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
        """The present at each key's last record, if the stream's state is ever forgotten. None is the sources."""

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
        """Its `values` hold each key's open periods by their start. `begin` gives a new one, or None if late.

        It must be told that a period before its `shown_before` has `grown`.
        """

    def live_groups(self, groups: LiveGroups) -> Callable[..., Sequence[Any]]:
        """What it gives ends in whether the group is empty."""

    def rule(self, rule: Rule) -> RuleRuntime: ...

    def is_judged(self, rule: Rule) -> bool:
        """Whether more than its condition and its THROTTLE decides when it fires."""

    def judge(self, rule: Rule) -> tuple[Callable[..., Verdict], QuietRuntime | None]:
        """The first takes the key's number, WHEN, UNTIL, the time, and if the record is behind or an empty group."""

    def newest(self, sequence: Stream) -> Column:
        """The time, the index and the input of each key's newest record."""

    def lags(self, sequence: Stream) -> Callable[[int, int, int], None]:
        """It takes the key's number, the time and the present, for each record that is in order."""

    @property
    def wakes(self) -> WakesRuntime | None:
        """Known once the rules are compiled."""

    @property
    def early_periods(self) -> EarlyRuntime | None: ...

    def leaving(self, rule: Rule) -> Callable[[int, int], None]:
        """It takes the key's number and the time, when a WHERE hides the record that stands."""

    def completion(self, rule: Rule) -> CompletionRuntime: ...

    def expects_misses(self, stream: LookedUp) -> bool: ...

    def symptom(self, name: str, subject: str, cases: list[int]) -> list[int]: ...

    def tap(self, stream: Stream) -> list[tuple[Any, ...]] | None:
        """Where to append each record's key and fields, if anyone wants them."""

    def counter(self, what: str) -> Callable[[], None]: ...
