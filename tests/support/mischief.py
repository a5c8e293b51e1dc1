"""A plugin for workers under test: sinks that misbehave, and traps at exact points of a commit."""

import os
import signal
import threading
from pathlib import Path

import confluent_kafka

from tocsin.kafka.client import clients
from tocsin.kafka.client.transactions import Transactions
from tocsin.plugin import Sink, SinkType, hookimpl


class TrappedProducer(confluent_kafka.Producer):
    has_firings = False

    def begin_transaction(self):
        self._pass("before")
        super().begin_transaction()

    def send_offsets_to_transaction(self, *arguments):
        self._pass("records-sent")
        super().send_offsets_to_transaction(*arguments)

    def commit_transaction(self, *arguments):
        self._pass("offsets-sent")
        super().commit_transaction(*arguments)
        self._pass("after")

    def _pass(self, point):
        trap = Path(os.environ["TRAP_FILE"])
        if self.has_firings and trap.exists():
            wanted, number = trap.read_text().split()
            if wanted == point:
                trap.unlink()
                if not int(number):
                    threading.Event().wait()
                # Not os.kill: that goes to the main thread, and this one would run on until the other had its turn.
                signal.raise_signal(int(number))


def commit(self, writes, *arguments, real=Transactions.commit):
    TrappedProducer.has_firings = any(batch.topic.endswith(".firings") and batch.records for batch in writes)
    return real(self, writes, *arguments)


class DeafReader(clients.Reader):
    """One that is there when the file `deaf` appears gets nothing more, and no error either."""

    def __init__(self, settings):
        super().__init__(settings)
        self._immune = Path("deaf").exists()

    def consume(self, *arguments):
        self._go_deaf()
        return super().consume(*arguments)

    def fetch_runs(self, *arguments):
        self._go_deaf()
        return super().fetch_runs(*arguments)

    def _go_deaf(self):
        if not self._immune and Path("deaf").exists():
            confluent_kafka.Consumer.pause(self, self.assignment())
            Path(f"deaf-{threading.current_thread().name}").touch()


clients.Producer, clients.Reader, Transactions.commit = TrappedProducer, DeafReader, commit


class Hangs(Sink):
    def send(self, notice):
        Path("hanging").touch()
        threading.Event().wait()


class Raises(Sink):
    def send(self, notice):
        raise ZeroDivisionError("a bug in the plugin")


@hookimpl
def register_sinks():
    return [SinkType("hangs", lambda _: Hangs()), SinkType("raises", lambda _: Raises())]
