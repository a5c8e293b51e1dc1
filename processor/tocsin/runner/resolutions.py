"""Ends the episodes that `tocsin alerts resolve` has asked for, between two turns of the worker's loop.

A request names only an episode, and each partition ends it if it has that open. So it is ended once, wherever its key
is by then, and no partition has to remember which requests it has seen.
"""

from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from weakref import WeakKeyDictionary

from confluent_kafka import KafkaException

from tocsin.common.clock import Every
from tocsin.engine.rules.resolving import find_episodes
from tocsin.kafka.client.cluster import with_retries
from tocsin.kafka.logs.acknowledgements import AcknowledgementLog
from tocsin.runner.app import App
from tocsin.runner.partition import Partition

_EPISODES_AN_ENTRY = 400


class Resolutions:
    """Follows the requests for one worker. Making it blocks until it has read those that are there."""

    def __init__(self, app: App) -> None:
        self._log = with_retries(AcknowledgementLog(app.cluster, app.names).catch_up)
        self._looks = Every(1, app.clock)
        self._seen: WeakKeyDictionary[Partition, int] = WeakKeyDictionary()

    def poll(self, partitions: Iterable[Partition]) -> None:
        """Ends the episodes of new requests. A partition that is warming waits, since its rules are yet to catch up."""
        log = self._log
        if self._looks.due():
            with suppress(KafkaException):  # The rules must go on while this topic is away.
                log.catch_up()
        for partition in partitions if log.resolves else ():
            if self._seen.get(partition) != log.resolves and not partition.is_warming:
                self._seen[partition] = log.resolves
                self._resolve(partition)

    def _resolve(self, partition: Partition) -> None:
        requests, by_reason = self._log.by_episode, defaultdict(list)
        for episode in find_episodes(partition.engine.tasks, requests):
            if (request := requests[episode.id]).kind == "resolve":
                by_reason[request.reason].append(episode.id)
        for reason, ids in by_reason.items():
            for start in range(0, len(ids), _EPISODES_AN_ENTRY):
                some = ids[start : start + _EPISODES_AN_ENTRY]
                partition.journal.write("Resolved", episodes=some, reason=reason)
                partition.engine.resolve(some, reason)
