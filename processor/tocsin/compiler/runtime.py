"""What compiled code needs of the engine.

State is laid out in columns, with one entry for each key at the key's number. Compiled code holds
the columns themselves, so the engine only ever changes them in place.
"""

from collections.abc import Callable
from typing import Any, Protocol

from tocsin.language.expressions import Window
from tocsin.language.plan import Rule, Stream

Key = Any
"""The value of the one key field; with none or several, a tuple."""

Column = list[Any]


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


class CaptureRuntime(Protocol):
    @property
    def open(self) -> Column:
        """None for a key without open captures."""

    def history(self, stream: Stream) -> Column | None:
        """Logs, with `stamps` and `items`."""

    def trim(self, number: int, stream: str) -> None: ...

    def settle(self, number: int, clock: int) -> None: ...


class Runtime(Protocol):
    @property
    def changed(self) -> dict[Key, int]:
        """The numbers of the keys that have changed since the last checkpoint."""

    @property
    def latest(self) -> Column: ...

    @property
    def captures(self) -> CaptureRuntime: ...

    @property
    def timers(self) -> object | None:
        """Its `due` is the earliest deadline. None if the plan never sets one."""

    def expire(self, clock: int) -> None:
        """Run the timers that are due. This may renumber keys."""

    def touch(self, key: Key, time: int) -> int:
        """Adds a key, which may be new, to the changed ones."""

    def seen(self, stream: Stream) -> Column | None:
        """The clock at each key's last record, or None, for a stream that forgets by its own timer."""

    def start_life(self, number: int, stream: str, clock: int) -> None: ...

    def counts(self, stream: Stream) -> Column: ...

    def variable(self, name: str) -> Column: ...

    def window(self, window: Window) -> Ring | Column:
        """In a column, each has `push(stamp, value, horizon)`."""

    def window_counts(self, window: Window) -> Column: ...

    def rule(self, rule: Rule) -> RuleRuntime: ...

    def tap(self, stream: Stream) -> list[tuple[Any, ...]] | None:
        """Where to append each record's key and fields, if anyone wants them."""

    def counter(self, what: str) -> Callable[[], None]: ...
