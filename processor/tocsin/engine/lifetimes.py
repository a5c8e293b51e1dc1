"""FORGET AFTER: which state goes when."""

from dataclasses import dataclass, field

from tocsin.engine.cells import Cell, NullableCell
from tocsin.engine.rules import RuleState
from tocsin.language.plan import Flow
from tocsin.language.streams import Stream
from tocsin.plugin import DAY

SOURCES = ""
"""The name of the lifetime that all streams have unless a SELECT gives them another."""


@dataclass
class Lifetime:
    """The state that one stream's FORGET AFTER covers, or the sources' lack of one."""

    duration: int
    written: bool
    """Whether the plan gives the duration."""
    seen: Cell
    cells: list[Cell] = field(default_factory=list)
    rules: list[RuleState] = field(default_factory=list)
    variables: dict[Cell, list[Cell]] = field(default_factory=dict)
    """Each with the `seen` of every lifetime that uses it. It goes with the last of them."""

    def keeps(self, number: int) -> bool:
        return not self.written and any(cell.holds(number) for cell in (*self.cells, *self.variables))


def plan_lifetimes(flow: Flow, longest_duration: int) -> dict[str, Lifetime]:
    """By `lifetime_of`. The sources have none if their keys are never forgotten."""
    durations = {s.name: s.forget_after for s in flow.streams.values() if s.lifetime is s and s.forget_after}
    counted = [window.stream for window in flow.windows.values() if not window.timed]
    # Behind a WHERE, only the keys that have passed it hold such state.
    lasting = [flow.streams[name].sequence for name in (*counted, *(span.stream for span in flow.spans))]
    if flow.forget_after:
        durations[SOURCES] = flow.forget_after
    elif flow.key_types and not flow.tick and flow.sources[0] not in lasting:
        durations[SOURCES] = longest_duration + DAY
    return {
        name: Lifetime(duration, name != SOURCES or bool(flow.forget_after), NullableCell(f"seen:{name}"))
        for name, duration in durations.items()
    }


def lifetime_of(stream: Stream | None) -> str:
    return stream.lifetime.name if stream and stream.lifetime else SOURCES
