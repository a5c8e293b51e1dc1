"""A join's sender holds its pairs and lone records, until the next stage takes them."""

from collections.abc import Callable, Sequence

from tocsin.columns import Key, Keys, as_list, whole_array
from tocsin.engine.expressions.planner import kind_of_value
from tocsin.engine.outputs import Outputs
from tocsin.engine.program.steps import step
from tocsin.engine.program.values import OBJECT, Register
from tocsin.engine.shuffle.rows import NO_ROWS, Rows
from tocsin.engine.shuffle.senders import Sender
from tocsin.engine.state.key_index import Cursor, key_object
from tocsin.engine.state.layout import Layout, StateField, store
from tocsin.engine.state.logs import Buffer, Log, append
from tocsin.engine.time.bounds import END_OF_TIME, NO_WATERMARK
from tocsin.kernels import Many
from tocsin.language.model.relations import Inlet

_MOST_HELD = 2**16
"""One batch can make any number of pairs, so the next stage takes them whenever there are this many."""


class PairSender(Sender):
    """Its rows have their keys as bytes. Their watermark is behind the task's by the outlet's `lateness`."""

    def __init__(self, inlet: Inlet, carried: Sequence[int], outputs: Outputs) -> None:
        super().__init__(inlet, carried, outputs)
        fields = [StateField(str(n), kind_of_value(inlet.columns[n].value)) for n in self.carried]
        self.buffer = Buffer([StateField("key", OBJECT), StateField("clock"), StateField("time"), *fields])
        self.pass_on: Callable[[], None] = lambda: None
        """This has the next stage take the rows. The shuffle sets it."""

    def make_room(self) -> None:
        self.pass_on()

    def retire(self, key: Key, watermark: int) -> None:
        """Does nothing, since a tombstone doesn't undo what has happened."""

    def take(self) -> Rows:
        if not self.buffer:
            return NO_ROWS
        keys, watermarks, times, *columns = self.buffer.take()
        held_back = (whole_array(watermarks) - self.outlet.lateness).clip(NO_WATERMARK)
        return Rows(held_back, whole_array(times), Keys.split(b"".join(as_list(keys)), len(keys)), columns)

    def watermark(self, own: int) -> int:
        return own if own >= END_OF_TIME else max(own - self.outlet.lateness, NO_WATERMARK)


@step
def fills_up(cursor: Cursor, log: Log, entries: Layout, values: Many[Register]) -> bool:
    """Adds a row to a sender's buffer, and returns whether that is full."""
    words = append(log, entries)
    words[0] = key_object(cursor.index, cursor.record)
    store(words, entries, 1, values)
    return log.end - log.first >= _MOST_HELD
