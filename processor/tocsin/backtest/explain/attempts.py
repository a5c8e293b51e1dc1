"""This module follows a key's attempts at a sequence through a replay, and says how far they came."""

from collections import deque
from dataclasses import dataclass, field
from heapq import nsmallest
from typing import Any, NamedTuple

from tocsin.engine.sequences import matching
from tocsin.language.model.sequences import EventSequence
from tocsin.plugin import TIME_MAX, TIME_MIN, format_duration, format_time


class Attempt(NamedTuple):
    began: int
    taken: int
    ended: int = TIME_MAX
    cause: int = matching.MOVED_ON


@dataclass
class Progress:
    """This has what became of one key's attempts at one sequence, up to the question's time. It can be pickled."""

    steps: list[tuple[str, int]]
    """Each step has its name, and how many records it takes."""
    within: int
    ended: deque[Attempt]
    """These are the last few that have ended."""
    open: dict[int, Attempt] = field(default_factory=dict)
    time: int = TIME_MIN - 1
    """This is the time of the key's latest turn."""

    @staticmethod
    def of(sequence: EventSequence, count: int) -> "Progress":
        return Progress([(step.name, step.times) for step in sequence.steps], sequence.within, deque(maxlen=count))

    def note(self, time: int, number: int, began: int, taken: int, news: int) -> None:
        """Takes what the engine tells of an attempt in the turn at this time."""
        self.time = max(self.time, time)
        if news == matching.MOVED_ON:
            self.open[number] = Attempt(began, taken)
        else:
            self.open.pop(number, None)
            self.ended.append(Attempt(began, taken, began + self.within if news == matching.RAN_OUT else time, news))

    def to_json(self, at: int) -> dict[str, Any]:
        """Returns the open attempts that have come furthest, and the last to end."""
        count, length = self.ended.maxlen or 0, sum(times for _, times in self.steps)
        still_open, ended = [], list(self.ended)
        for attempt in self.open.values():
            # The engine ends an attempt only at its key's next record. With no time given, none is known to have come.
            if attempt.taken < length and attempt.began + self.within < at < TIME_MAX:
                ended.append(attempt._replace(ended=attempt.began + self.within, cause=matching.RAN_OUT))
            else:
                still_open.append(attempt)
        furthest = nsmallest(count, still_open, key=lambda attempt: (-attempt.taken, attempt.began))
        last = sorted(ended, key=lambda attempt: (attempt.ended, attempt.taken, -attempt.began))[-count:]
        return {
            "open": len(still_open),
            "furthest": [self._told(each) | {"waits": self._waits(each)} for each in furthest],
            "ended": [self._told(each) | {"time": format_time(each.ended), "why": self._why(each)} for each in last],
        }

    def _told(self, attempt: Attempt) -> dict[str, Any]:
        left, parts = attempt.taken, []
        for name, times in self.steps:
            if taken := min(left, times):
                parts.append(name if times == 1 else f"{taken} of {times} {name}")
            left -= taken
        return {"began": format_time(attempt.began), "taken": ", ".join(parts)}

    def _next_step(self, attempt: Attempt) -> str | None:
        wanted = [name for name, times in self.steps for _ in range(times)]
        return wanted[attempt.taken] if attempt.taken < len(wanted) else None

    def _waits(self, attempt: Attempt) -> str:
        end, step = format_time(min(attempt.began + self.within, TIME_MAX)), self._next_step(attempt)
        return f"needs {step} by {end}" if step else f"matches at {end}, unless {self.steps[-1][0]} comes"

    def _why(self, attempt: Attempt) -> str:
        reasons = {
            matching.MATCHED: "it matched",
            matching.RAN_OUT: f"{self._next_step(attempt)} did not come within {format_duration(self.within)}",
            matching.OVERTAKEN: "a record that it needed went to another attempt's match",
        }
        return reasons.get(attempt.cause) or f"a record met NOT {self.steps[attempt.cause][0]}"
