"""FORGET AFTER: which state goes when."""

from dataclasses import dataclass, field

from tocsin.engine.cells import Cell, NullableCell
from tocsin.engine.rules import RuleState
from tocsin.language.plan import Flow, Stream
from tocsin.plugin import DAY


@dataclass
class Lifetime:
    """The state that one stream's FORGET AFTER covers, or the source's lack of one."""

    stream: Stream
    duration: int
    seen: Cell
    cells: list[Cell] = field(default_factory=list)
    rules: list[RuleState] = field(default_factory=list)
    variables: dict[Cell, list[Cell]] = field(default_factory=dict)
    """Each with the `seen` of every lifetime that uses it. It goes with the last of them."""

    def keeps(self, number: int) -> bool:
        return not self.stream.forget_after and any(cell.holds(number) for cell in (*self.cells, *self.variables))


def plan_lifetimes(flow: Flow, longest_duration: int) -> dict[str, Lifetime]:
    """By the stream's name. A source whose keys are never forgotten has none."""
    source = flow.source
    durations = {stream: stream.forget_after for stream in flow.streams.values() if stream.forget_after}
    counted = [window.stream for window in flow.windows.values() if not window.timed]
    # Behind a WHERE, only the keys that have passed it hold such state.
    lasting = [flow.streams[name].sequence for name in (*counted, *(span.stream for span in flow.spans))]
    if source.keys and source not in durations and source not in lasting:
        durations[source] = longest_duration + DAY
    return {s.name: Lifetime(s, duration, NullableCell(f"seen:{s.name}")) for s, duration in durations.items()}
