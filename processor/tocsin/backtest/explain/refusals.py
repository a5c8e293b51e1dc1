"""This module finds the dead letters that may have been records for a question's rule and key."""

from collections.abc import Iterable, Mapping
from heapq import nsmallest
from typing import Any, NamedTuple

from tocsin.backtest.explain.question import Question
from tocsin.language.model.relations import Inlet
from tocsin.language.model.streams import Stream
from tocsin.plugin import format_time, show


class Refusal(NamedTuple):
    """A refusal is a record or message that became a dead letter."""

    time: int
    """This is the record's time, or the arrival of a message that could not be read."""
    stream: str
    reason: str
    fields: Mapping[str, Any]
    """This is all that is known of its key and its record."""
    place: str | None = None
    """This says where the message is."""

    def to_json(self) -> dict[str, Any]:
        return self._asdict() | {"time": format_time(self.time)}


class Refusals:
    """This counts the refusals that concern a question, and keeps those nearest to its time."""

    def __init__(self, question: Question) -> None:
        self.count = 0
        self.nearest: list[Refusal] = []
        self.streams = _upstream(question.rule.stream)
        self._question = question

    def add(self, refusals: Iterable[Refusal]) -> None:
        if own := [each for each in refusals if each.stream in self.streams and self._is_of_the_key(each.fields)]:
            self.count += len(own)
            count, at = self._question.count, self._question.at
            nearest = nsmallest(count, [*self.nearest, *own], key=lambda refusal: abs(refusal.time - at))
            self.nearest = sorted(nearest, key=lambda refusal: refusal.time)

    def _is_of_the_key(self, fields: Mapping[str, Any]) -> bool:
        """Tells whether the record may have been on its way to the key. A ROLLUP's NULL matches any value."""
        key = {name: value for name, value in self._question.key.items() if value is not None}
        known = [name for name in key if fields.get(name) is not None]
        return not key or (bool(known) and all(show(fields[name]) == show(key[name]) for name in known))


def _upstream(stream: Stream) -> set[str]:
    """Returns the names that dead letters use for the stream and for all that its records come from."""
    seen, waiting = {stream}, [stream]
    while waiting:
        last = waiting.pop()
        parents = {last.outlet} if isinstance(last, Inlet) else set(last.inputs)
        waiting += parents - seen
        seen |= parents
    return {each.title for each in seen}
