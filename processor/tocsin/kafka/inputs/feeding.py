"""This module feeds one topic's messages to engines, in the same way for a worker and for a replay."""

from collections.abc import Callable, Iterator, Sequence

from confluent_kafka import Message

from tocsin.columns import Key, Keys
from tocsin.diagnostics.summary import Summary
from tocsin.engine.engine import Engine
from tocsin.engine.inputs.intake import CLOCK_SKEW
from tocsin.engine.time.bounds import END_OF_TIME
from tocsin.kafka.client.message_columns import Messages
from tocsin.kafka.inputs.decoding import Arrived, SourceDecoder, arrivals_of
from tocsin.kafka.inputs.tombstones import with_tombstones

CORRECTED = "times replaced by the arrival"
TOMBSTONES, RETIRING = "tombstones skipped", "tombstones for an index or a FILL"

Refuse = Callable[[Message, str, str], None]
"""This callback takes a refused message, the stream that refused it, and the reason."""


def feed_messages(
    engines: Sequence[Engine],
    decoders: Sequence[SourceDecoder],
    messages: Sequence[Message],
    wall: int,
    summary: Summary,
    refuse: Refuse,
) -> tuple[int, list[int]]:
    """Decodes one partition's messages for each source, and feeds them to each engine.

    A tombstone retires its key if the plan has a use for that, or is skipped. Returns the size of the values in
    bytes, and the offsets whose arrival was the wall clock.
    """
    messages = with_tombstones(Messages.of(messages))
    arrived = Arrived(messages, wall)
    summary.records += len(messages)
    by_the_wall = []
    retires = len(arrived.messages) < len(messages) and any(engine.plan.retires_keys for engine in engines)
    summary.counts[RETIRING if retires else TOMBSTONES] += len(messages) - len(arrived.messages)
    runs = split_at_tombstones(messages, wall) if retires else [arrived]
    for run in runs:
        for decoder in decoders:
            if not isinstance(run, Arrived):
                for key in tombstone_keys(decoder, run).values():
                    for engine in engines:
                        engine.retire(decoder.source.name, key)
            elif run.messages:
                batch, refused, corrected = decoder.decode(run)
                for engine in engines:
                    engine.feed(decoder.source.name, batch)
                for n, reason in sorted(refused.items()):
                    refuse(run.messages[n], decoder.source.name, reason)
                summary.counts[CORRECTED] += corrected
                summary.judged += len(batch.times)
        if isinstance(run, Arrived):
            by_the_wall += run.by_the_wall
    return arrived.size, by_the_wall


def between_table_changes(
    engines: Sequence[Engine], decoders: Sequence[SourceDecoder], messages: Sequence[Message], wall: int
) -> Iterator[Messages]:
    """Cuts the messages into runs, and before each run gives the engines the changes of tables that came before it.

    A timestamp from the future tells nothing of when its message came, so it brings on no change.
    """
    readers = [(engine, decoder.source.name) for engine in engines for decoder in decoders]
    rest = Messages.of(messages)

    def next_due() -> int:
        return min((engine.views.next_due(source) for engine, source in readers), default=END_OF_TIME)

    unseen = 0
    while (due := next_due()) <= wall + CLOCK_SKEW:
        arrivals = arrivals_of(rest, wall)
        places = (arrivals[unseen:] >= max(due, 0)).nonzero()[0]
        if not len(places):
            break
        if place := unseen + places.item(0):
            yield rest[:place]
        for engine, source in readers:
            engine.arrive(source, arrivals.item(place))
        rest, unseen = rest[place:], 1
    if rest:
        yield rest


def tombstone_keys(decoder: SourceDecoder, tombstones: Messages) -> dict[int, Key]:
    """Returns the tombstones' keys by position. A key that can't be read is left out, as its records were."""
    if not decoder.source.keys:
        return {}
    while not decoder.ready(tombstones):
        pass
    decoded = decoder.keys.decode(decoder.keys.of(tombstones))
    keys = Keys.of_fields(decoded.columns, len(tombstones))
    return {n: key for n, key in enumerate(keys) if n not in decoded.refused}


def split_at_tombstones(messages: Messages, wall: int) -> list[Arrived | Messages]:
    """Returns the runs of records, as Arrived, and the runs of tombstones between them, in order."""
    if messages.values.nulls is None:
        return [Arrived(messages, wall)]
    return [run if is_null else Arrived(run, wall) for is_null, run in messages.split_by(messages.values.nulls)]
