"""`JournalledPartition` repeats a journal's entries, each at the offsets where the app stood."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterator, Sequence

from tocsin.engine.engine import Engine
from tocsin.kafka.records.journal import Entry
from tocsin.replay.inputs.topics import TopicInput
from tocsin.replay.partition import Partition


class JournalledPartition(Partition, ABC):
    """This is the base of partitions that follow a journal. No input is read past an entry before that is acted on."""

    inputs: Sequence[TopicInput]

    def __init__(self, engines: Sequence[Engine], inputs: Sequence[TopicInput], entries: "Entries") -> None:
        super().__init__(engines, inputs)
        self._entries = entries

    def catch_up(self) -> bool:
        return self._follow_journal() | super().catch_up()

    def _follow_journal(self) -> bool:
        """Acts on the entries that the inputs have reached, and limits them to the next. Returns whether any was."""
        acted = False
        while (entry := self._entries.peek()) and self._has_reached(entry):
            self._entries.pop()
            if entry.kind == "WallArrival":
                self._note_walls(entry)
            else:
                self._act(entry)
            acted = True
        for input in self.inputs:
            input.limit = self._limit(input, entry)
        return acted

    def _has_reached(self, entry: Entry) -> bool:
        return all(input.has_reached(entry.offsets.get(input.tp[0], 0)) for input in self.inputs)

    def _note_walls(self, entry: Entry) -> None:
        for input in (input for input in self.inputs if input.tp[0] == entry.fields["topic"]):
            ahead = (offset for offset in entry.fields["records"] if offset >= input.buffer.position)
            input.walls |= dict.fromkeys(ahead, entry.fields["wall"])

    @abstractmethod
    def _limit(self, input: TopicInput, coming: Entry | None) -> int:
        """Returns the offset before which the input may be read while `coming` is the next entry."""

    @abstractmethod
    def _act(self, entry: Entry) -> None:
        """Repeats what the entry says. The inputs stand at its offsets."""


class Entries:
    """This is the rest of a journal, which is read only as far as it is peeked at."""

    def __init__(self, entries: Iterator[Entry]) -> None:
        self._entries = entries
        self._ahead: deque[Entry] = deque()

    def peek(self, n: int = 0) -> Entry | None:
        while len(self._ahead) <= n and (entry := next(self._entries, None)):
            self._ahead.append(entry)
        return self._ahead[n] if n < len(self._ahead) else None

    def pop(self) -> Entry:
        self.peek()
        return self._ahead.popleft()
