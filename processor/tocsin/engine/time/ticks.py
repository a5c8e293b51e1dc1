"""The decisions about time that an engine can't make from its input. A worker makes them by the wall."""

from typing import Literal, NamedTuple

Kind = Literal["advance", "idle", "follow", "hold", "pause", "resume"]


class Tick(NamedTuple):
    """One such decision. It is journalled as it is, so that a replay can hand it to `Engine.tick` again.

    - `advance` moves a source's clock to `time`, as a record would.
    - `idle` says that idle time has brought a source or a shuffled space to `time`, while its clock stands.
    - `follow` lets the shuffle go on to `time` without a source.
    - `hold` keeps a shuffled space from closing anything past `time`, since a sender has not come further.
    - `pause` stops all timers and periods. `resume` lets those of its origin go on, or all if it has none.
    """

    kind: Kind
    origin: str = ""
    time: int = 0
