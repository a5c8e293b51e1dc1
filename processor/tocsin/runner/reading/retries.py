"""Judges the dead letters that `tocsin dead-letters retry` has asked for, a few at each turn of the worker's loop.

The command only says how far to go in each partition of <app>.dead-letters. How far a partition has come is part of
its checkpoint, so no letter is judged twice, however often the command is given or a worker crashes.
"""

import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence

from confluent_kafka import Consumer, KafkaException, Message

from tocsin.kafka.client.partitioners import PARTITIONERS
from tocsin.kafka.client.reading import PATIENCE, read_range
from tocsin.kafka.inputs.decoding import SourceDecoder
from tocsin.kafka.records.dead_letters import OUT_OF_REACH, Letter, messages_of
from tocsin.runner.app import App
from tocsin.runner.partition import Partition
from tocsin.schemas import avro

log = logging.getLogger(__name__)

RETRIED, NOT_RETRIED = "dead letters retried", "dead letters that could not be retried"
_LETTERS_A_TURN, _RUNS_A_TURN = 500, 10
_OFFSETS_A_RUN = 20_000
"""How much of an input is read through to find the messages of several letters at once."""


class Retries:
    """Works through the dead letters of a worker's partitions, with a consumer that is open only meanwhile."""

    def __init__(self, app: App) -> None:
        self._cluster, self._app = app.cluster, app
        self._reader: Consumer | None = None

    def are_due(self, partitions: Iterable[Partition]) -> bool:
        return any(partition.retried < self._goal(partition) for partition in partitions)

    def poll(self, partitions: Iterable[Partition]) -> bool:
        """Retries a few letters, and returns whether it had any. Raises KafkaException.

        A partition that is warming waits, since some of its rules would miss the records.
        """
        due = [p for p in partitions if p.retried < self._goal(p) and not p.is_warming]
        if not due:
            self.close()
            return False
        reader = self._reader = self._reader or self._cluster.clients.reader(self._app.names.app)
        try:
            self._go_on(min(due, key=lambda partition: partition.retried), reader)
        except KafkaException:
            self.close()
            raise
        return True

    def close(self) -> None:
        if self._reader is not None:
            self._reader.close()
            self._reader = None

    def _goal(self, partition: Partition) -> int:
        return self._app.deployed.retry_to.get(partition.number, 0)

    def _go_on(self, partition: Partition, reader: Consumer) -> None:
        letters, end = self._next_letters(partition, reader)
        for n, run in enumerate(_runs(letters, self._app)):
            if n == _RUNS_A_TURN or not self._retry(partition, run, reader):
                return
            partition.note_retried(run[-1].place[1] + 1)
        partition.note_retried(end)

    def _next_letters(self, partition: Partition, reader: Consumer) -> tuple[list[Letter], int]:
        """Returns the next letters, and the offset before which there are no others."""
        cluster, tp, goal = self._cluster, (self._app.names.dead_letters, partition.number), self._goal(partition)
        starts = {tp: max(partition.retried, cluster.starts([tp])[tp])}
        ends = {tp: min(goal, cluster.ends([tp])[tp])}
        for messages in read_range(cluster, "", starts, ends, PATIENCE, reader):
            if letters := [Letter.of(m) for m in messages[:_LETTERS_A_TURN] if (m.offset() or 0) < goal]:
                return letters, letters[-1].place[1] + 1
        return [], goal

    def _retry(self, partition: Partition, letters: Sequence[Letter], reader: Consumer) -> bool:
        """Judges the letters' messages again. Returns False if they have to wait, as for a schema."""
        app, (stream, (topic, _)) = self._app, letters[0].origin
        decoder = next(decoder for decoder in app.decoders[topic] if decoder.source.name == stream)
        found = messages_of(self._cluster, reader, decoder.source, letters)
        homes = {place: self._home(partition, decoder, message) for place, message in found.items()}
        own = {place[1]: found[place] for place, home in homes.items() if home == partition.number}
        if not decoder.ready(list(own.values())):
            return False
        if own:
            _judge_again(partition, decoder, own)
        away = {place: home for place, home in homes.items() if home is not None and home != partition.number}
        moved = [(letter, away[letter.place]) for letter in letters if letter.place in away]
        if moved:
            self._pass_on(partition, moved)
        app.summary.counts[RETRIED] += len(own)
        if lost := len(letters) - len(own) - len(moved):
            app.summary.counts[NOT_RETRIED] += lost
            log.warning("%s dead letters of %s can't be retried: %s", f"{lost:,}", stream, OUT_OF_REACH)
        return True

    def _pass_on(self, partition: Partition, homes: Sequence[tuple[Letter, int]]) -> None:
        """Files dead letters again, in the partitions that the state of their keys has moved to."""
        for letter, home in homes:
            data = avro.encode("dead-letter", **letter.fields)
            partition.outgoing.add(self._app.names.dead_letters, data, partition=home)
        stream, (topic, number) = homes[0][0].origin
        letters = [letter.place[1] for letter, _ in homes]
        place = {"stream": stream, "topic": topic, "partition": number}
        partition.journal.write("Retried", letters=letters, **place, offsets=[], wall=0)

    def _home(self, partition: Partition, decoder: SourceDecoder, message: Message) -> int | None:
        """Returns the partition with the state of the message's key, or None if its new place is unknown."""
        start = self._app.deployed.starts.get(decoder.source.topic or "", {})
        if not (rescaled := start.get("rescaled")) or not decoder.source.keys or not (key := message.key()):
            return partition.number
        if rescaled["partitioner"]:
            return PARTITIONERS[rescaled["partitioner"]](key, len(start["offsets"]))
        is_here = message.partition() == partition.number < len(start["offsets"])
        return partition.number if is_here and message.offset() >= start["offsets"][partition.number] else None


def _judge_again(partition: Partition, decoder: SourceDecoder, messages: Mapping[int, Message]) -> None:
    """Feeds one stream the messages of one input partition that it had refused. They are keyed by their letters'
    offsets.
    """
    run, now = list(messages.values()), partition.app.clock.wall()
    place = {"stream": decoder.source.name, "topic": run[0].topic(), "partition": run[0].partition()}
    partition.journal.write("Retried", letters=list(messages), **place, offsets=[m.offset() for m in run], wall=now)
    partition.judge([decoder], run, now)


def _runs(letters: Sequence[Letter], app: App) -> Iterator[list[Letter]]:
    """Yields runs of letters that have one origin, and offsets close together. It leaves out what can't be retried."""
    run: list[Letter] = []
    for letter in (letter for letter in letters if not letter.obstacle(app.plan)):
        if run and (letter.origin != run[0].origin or abs(letter.offset - run[0].offset) > _OFFSETS_A_RUN):
            yield run
            run = []
        run.append(letter)
    if run:
        yield run
