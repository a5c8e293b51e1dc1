"""The dead letters that may have been records for the rule and the key."""

from collections.abc import Iterable, Mapping
from heapq import nsmallest
from typing import Any, NamedTuple

from tocsin.backtest.explain.question import Question
from tocsin.engine.outputs import Refused
from tocsin.language.model.relations import Inlet
from tocsin.language.model.streams import Stream
from tocsin.plugin import format_time, show


class Refusal(NamedTuple):
    time: int
    """The record's or, for a message that could not be read, its arrival."""
    stream: str
    reason: str
    fields: Mapping[str, Any]
    """All that is known of its key and its record."""
    place: str | None = None
    """Where the message is."""

    def to_json(self) -> dict[str, Any]:
        return self._asdict() | {"time": format_time(self.time)}


class Refusals:
    """Counts them, and keeps those nearest to the time."""

    def __init__(self, question: Question) -> None:
        self.count = 0
        self.nearest: list[Refusal] = []
        self.streams = _upstream(question.rule.stream)
        self._question = question

    def add_refused(self, refused: Iterable[Refused]) -> None:
        self.add(Refusal(each.time, each.stream, each.reason, each.record | each.key) for each in refused)

    def add(self, refusals: Iterable[Refusal]) -> None:
        if own := [each for each in refusals if each.stream in self.streams and self._is_of_the_key(each.fields)]:
            self.count += len(own)
            nearest = nsmallest(self._question.count, [*self.nearest, *own], key=self._distance)
            self.nearest = sorted(nearest, key=lambda refusal: refusal.time)

    def _distance(self, refusal: Refusal) -> int:
        return abs(refusal.time - self._question.at)

    def _is_of_the_key(self, fields: Mapping[str, Any]) -> bool:
        """The record may have been on its way to that key, so its fields count too. A ROLLUP's NULL is any value."""
        key = {name: value for name, value in self._question.key.items() if value is not None}
        known = [name for name in key if fields.get(name) is not None]
        return not key or (bool(known) and all(show(fields[name]) == show(key[name]) for name in known))


def _upstream(stream: Stream) -> set[str]:
    """What dead letters call it, and all the streams that its records come from."""
    seen, waiting = {stream}, [stream]
    while waiting:
        last = waiting.pop()
        parents = {last.outlet} if isinstance(last, Inlet) else set(last.inputs)
        waiting += parents - seen
        seen |= parents
    return {each.title for each in seen}
