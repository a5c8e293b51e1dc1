"""This module keeps each key's newest record of a stream, and how far its records have lately lagged."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from tocsin.engine.operators.storing import KeptColumns
from tocsin.engine.program.steps import step
from tocsin.engine.program.values import NULL_WORD, TIME, TRUTH, Register, put
from tocsin.engine.state.key_index import Cursor
from tocsin.engine.state.layout import Layout, StateField, store
from tocsin.engine.state.typed_columns import WordColumn
from tocsin.kernels import Many
from tocsin.language.analysis.recomputing import recomputed, tumbling_of, waits_for_quiet
from tocsin.language.model.rules import Rule
from tocsin.language.model.streams import Stream
from tocsin.plugin import DAY

if TYPE_CHECKING:
    from tocsin.engine.planning.pipeline import Pipeline


class Newest(WordColumn):
    """Holds the record's time and index, and then the columns that it was computed from. A flush needs no columns."""

    def __init__(self, stream: Stream, kept: KeptColumns) -> None:
        fields = [StateField("time", TIME), StateField("index"), *kept.fields]
        super().__init__(f"newest:{stream.name}", fields, from_key=kept.from_key)
        self._kept = kept

    def time_and_index(self, slot: int) -> Sequence[int] | None:
        start = slot * self._table.width + self.offset
        found: Sequence[int] = self._table.words[start : start + 2].tolist()
        return None if found[0] == NULL_WORD else found

    def time(self, slot: int) -> int:
        return self._table.words[slot * self._table.width + self.offset]  # type: ignore[no-any-return]

    def record(self, slot: int) -> tuple[Any, ...]:
        return self._kept.row(self.row(slot)[2:], self._table.values_of(slot))

    def is_used(self, slot: int) -> bool:
        return self.time_and_index(slot) is not None


class Lags(WordColumn):
    """A key's lag is the most that its records have lately been behind the present.

    Its time is cut into spans as long as the lag itself, and the last two count. So a device that
    uploads hourly keeps its lag from one upload to the next, and one late upload is soon forgotten.
    """

    def __init__(self, stream: Stream) -> None:
        super().__init__(f"lag:{stream.name}", [StateField("older"), StateField("newer"), StateField("start", TIME)])

    def of(self, slot: int) -> int:
        start = slot * self._table.width + self.offset
        return int(max(self._table.words[start : start + 2]))


def add_newest(sequence: Stream, rules: Sequence[Rule], pipeline: "Pipeline") -> None:
    """Keeps each key's newest record of the stream that these rules are on, and notes a record that is behind it."""
    program, state, cursor = pipeline.program, pipeline.state, pipeline.cursor
    first, on_tumbling = recomputed(sequence)[0], tumbling_of(sequence)
    if not (rules := [rule for rule in rules if state.is_judged(rule)]) or pipeline.stage.tick:
        return
    with pipeline.operator(f"newest record of {sequence.title}", sequence):
        places = [] if on_tumbling else state.plan.carried(first)
        kept = KeptColumns(first, places, [pipeline.expressions.value(first.columns[n].value) for n in places])
        column = state.newest[sequence] = state.add(Newest(sequence, kept), sequence)
        behind = pipeline.behind[sequence] = Register.of(TRUTH)
        values = [pipeline.time, pipeline.index(sequence), *kept.values]
        with program.when(_is_newest, cursor, column.offset, column.fields, bool(sequence.standing), values, behind):
            if not on_tumbling and any(map(waits_for_quiet, rules)):
                lags = state.lags[sequence] = state.add(Lags(sequence), sequence)
                program.add(_note_lag, cursor, lags.offset, pipeline.time, pipeline.present, pipeline.idled_to)


@step
def _is_newest(
    cursor: Cursor, offset: int, fields: Layout, stands: bool, values: Many[Register], behind: Register
) -> bool:
    """A record that stands takes the newest one's place even if it is behind, but not its time."""
    words = cursor.record + offset
    newest = words[0]
    put(behind, values[0].word < newest, False)
    if stands or not behind.word:
        store(words, fields, 0, values)
        words[0] = max(words[0], newest)
    return not behind.word


@step
def _note_lag(cursor: Cursor, offset: int, time: Register, present: Register, idled_to: Register) -> None:
    words, behind = cursor.record + offset, max(present.word, idled_to.word) - time.word
    older, newer, start = words[0], words[1], words[2]
    span = min(max(older, newer), DAY)
    if start != NULL_WORD and (time.word <= start + span or time.word == start):
        words[1] = max(newer, behind)
    else:
        words[0] = newer if start != NULL_WORD and time.word <= start + 2 * span else behind
        words[1], words[2] = behind, time.word
