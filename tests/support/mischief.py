"""A plugin for workers under test: sinks that misbehave, and traps at exact points of a commit."""

import os
import threading
from pathlib import Path

import confluent_kafka

from tocsin.kafka import clients
from tocsin.plugin import Sink, SinkType, hookimpl


class TrappedProducer(confluent_kafka.Producer):
    _has_firings = False

    def begin_transaction(self):
        self._has_firings = False
        super().begin_transaction()

    def produce(self, topic, *arguments, **options):
        if topic.endswith(".firings") and not self._has_firings:
            self._has_firings = True
            self._pass("before")
        super().produce(topic, *arguments, **options)

    def send_offsets_to_transaction(self, *arguments):
        self._pass("records-sent")
        super().send_offsets_to_transaction(*arguments)

    def commit_transaction(self, *arguments):
        self._pass("offsets-sent")
        super().commit_transaction(*arguments)
        self._pass("after")

    def _pass(self, point):
        trap = Path(os.environ["TRAP_FILE"])
        if self._has_firings and trap.exists():
            wanted, number = trap.read_text().split()
            if wanted == point:
                trap.unlink()
                if not int(number):
                    threading.Event().wait()
                os.kill(os.getpid(), int(number))


class DeafReader(clients.Reader):
    """One that is there when the file `deaf` appears gets nothing more, and no error either."""

    def __init__(self, settings):
        super().__init__(settings)
        self._immune = Path("deaf").exists()

    def consume(self, *arguments):
        if not self._immune and Path("deaf").exists():
            confluent_kafka.Consumer.pause(self, self.assignment())
            Path(f"deaf-{threading.current_thread().name}").touch()
        return super().consume(*arguments)


clients.Producer, clients.Reader = TrappedProducer, DeafReader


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
