"""Finds the messages that a retry of dead letters may still bring, which a backfill has to leave out.

After a fix, a backfill could read such a message from the input, and the retry would then count it a second time. No
partition retries while it is warming, so the letters that are open now stay so until the backfill is over.
"""

from collections.abc import Callable

from confluent_kafka import Message

from tocsin.kafka.client.cluster import Cluster, PartitionId, with_retries
from tocsin.kafka.client.reading import tp_of
from tocsin.kafka.records.dead_letters import cursors_of, read_letters
from tocsin.kafka.topics.app_topics import Names, app_topic
from tocsin.language.model.plan import Plan


class OpenLetters:
    def __init__(self, cluster: Cluster, names: Names, plan: Plan, since: Callable[[], int]) -> None:
        """Reads the letters that were written after `since()`, in milliseconds. Raises KafkaException."""
        self._timestamps: dict[tuple[str, PartitionId], dict[int, int]] = {}
        """Each message's timestamp, by its letter's origin and its offset. It tells a re-created topic's apart."""
        tps = app_topic(cluster, names, names.dead_letters).tps
        firsts, ends = with_retries(lambda: (cluster.starts(tps), cluster.readable_ends(tps)))
        if firsts == ends:
            return
        cursors, time = cursors_of(cluster, names), since()
        recent = with_retries(lambda: cluster.offsets_at(tps, time))
        starts = {tp: max(offset, cursors.get(tp[1], 0)) for tp, offset in recent.items() if offset >= 0}
        for letter in read_letters(cluster, names, starts, ends):
            if not letter.obstacle(plan):
                self._timestamps.setdefault(letter.origin, {})[letter.offset] = letter.fields["timestamp"]

    def __len__(self) -> int:
        return sum(map(len, self._timestamps.values()))

    def include(self, stream: str, message: Message) -> bool:
        timestamps = self._timestamps.get((stream, tp_of(message)), {})
        return timestamps.get(message.offset() or 0) == message.timestamp()[1]
