"""Connects one partition's engine to the shuffle topic."""

from confluent_kafka import Message

from tocsin.engine.engine import Engine
from tocsin.engine.shuffle.batches import EVERYONE, ShuffleBatch, decode_shuffle_batch
from tocsin.runner.app import App
from tocsin.runner.backfill.cold_state import ColdState
from tocsin.runner.commit.journal import Journal
from tocsin.runner.commit.outgoing import Outgoing
from tocsin.runner.reading.idleness import Idleness
from tocsin.runner.reading.report_pace import ReportPace


class ShuffleLink:
    """Receives shuffle batches, merges their rows into the engine, and sends the engine's own rows with each commit."""

    def __init__(self, app: App, engine: Engine, journal: Journal, outgoing: Outgoing, cold: ColdState) -> None:
        self._app, self._engine, self._journal, self._outgoing, self._cold = app, engine, journal, outgoing, cold
        self.pace = ReportPace(app.topics.partitions)
        self.rows_sent = 0
        self.reports: list[ShuffleBatch] = []
        """The sender reports of the last `send`. The commit gathers those of all partitions for every receiver."""
        self.done = 0
        """A committed offset, before which no shuffle batch is needed any more."""
        self.has_changes = False
        """Whether rows were received or merged, or a report was asked for, since the last commit began."""
        self.size_that_can_wait = 0
        """The bytes of journal entries that merging has made since then. These alone are no reason to commit."""

    @property
    def rows_wait(self) -> bool:
        """Whether received rows wait for the watermark of some sender."""
        return any(merge.holds_rows for merge in self._engine.shuffle.merges.values())

    def receive(self, message: Message) -> int:
        """Hands a message of the shuffle topic to its merge, and returns how many rows it has. `merge` judges them."""
        batch = decode_shuffle_batch(message.value() or b"")
        self._engine.shuffle.receive(batch, message.offset() or 0)
        self.has_changes |= batch.asks or bool(batch.rows)
        if batch.asks:
            self.pace.note_asked()
        return len(batch.rows)

    def merge(self) -> None:
        """Has the engine judge the rows that all senders' watermarks have passed, and journals the merges' choices."""
        engine = self._engine
        engine.shuffle.halted = self._cold.halted(engine) & engine.shuffle.merges.keys()
        size, shuffled = self._outgoing.size, self._app.summary.shuffled
        self._merge_once()
        while engine.pass_table_changes():
            self._merge_once()
        self.size_that_can_wait += self._outgoing.size - size
        self.has_changes |= self._app.summary.shuffled > shuffled

    def stop_waiting(self) -> None:
        """Merges the rows that wait for a slower sender too, as a rescaling needs."""
        for merge in self._engine.shuffle.merges.values():
            merge.stop_waiting()
        self.merge()

    def send(self, idleness: Idleness) -> None:
        """Adds the engine's buffered rows to the commit that is being gathered, and its sender reports if due."""
        shuffle, self.reports = self._engine.shuffle, []
        self.has_changes, self.size_that_can_wait = False, 0
        self.rows_sent += shuffle.waiting
        asks = bool(self.pace.has_worked or shuffle.waiting or self.rows_wait)
        if not (asks or self.pace.is_due):
            return
        for receiver, batch in shuffle.send(self._app.clock.wall(), idleness.statuses, more_may_come=True, asks=asks):
            if receiver == EVERYONE:
                self.reports.append(batch)
            else:
                self._outgoing.add_shuffle_batch(receiver, batch)
        self.pace.note_told()
        idleness.news = False

    def _merge_once(self) -> None:
        shuffle, journal = self._engine.shuffle, self._journal
        journal.flush()
        for tick in list(shuffle.holds(merged=False)):
            journal.decide(tick)
        before = shuffle.progress
        self._app.summary.shuffled += shuffle.merge()
        if any(merge.went_back for merge in shuffle.merges.values()):
            journal.merged(before)
        for tick in list(shuffle.holds(merged=True)):
            journal.decide(tick)
