"""Ticks are the decisions about time that an engine can't make from its input. A worker makes them by the clock."""

from typing import Literal, NamedTuple

Kind = Literal["advance", "idle", "follow", "hold", "pause", "resume"]


class Tick(NamedTuple):
    """A tick is one such decision. It is journalled as it is, so that a replay can hand it to `Engine.tick` again.

    - `advance` moves a source's watermark to `time`, as a record would.
    - `idle` says that idle time has brought a source or a shuffled task to `time`, while its watermark stands.
    - `follow` lets the shuffle go on to `time` without a source.
    - `hold` keeps a shuffled task from closing anything past `time`, since a sender has not come further.
    - `pause` stops all timers and tumbling windows. `resume` lets those of its origin go on, or all if it has none.
    """

    kind: Kind
    origin: str = ""
    time: int = 0
