"""Owning all of an app's partitions, so that its state can be changed behind the fence."""

import time
import uuid
from collections.abc import Sequence

from confluent_kafka import TopicPartition

from tocsin.common.clock import Every
from tocsin.common.errors import RunError
from tocsin.kafka.client.cluster import Cluster, PartitionId
from tocsin.kafka.client.membership import Membership
from tocsin.kafka.client.transactions import Aborted, Transactions, Writes
from tocsin.kafka.topics.app_topics import Names, app_topic

_SECONDS_TO_JOIN = 60
ROOM = 32 * 1024
"""Fits a message of any of the app's topics."""


def require_no_workers(cluster: Cluster, names: Names) -> None:
    for member in cluster.members_that_stay(names.app):
        raise RunError(f"stop the workers of {names.app} first: {member.instance or member.id} is on {member.host}")


class SoleOwner:
    """If a worker joins meanwhile, the commit fails."""

    def __init__(self, cluster: Cluster, names: Names) -> None:
        self._names = names
        self._assigned: list[int] = []
        self._transactions = Transactions(cluster.clients, f"{names.app}.{uuid.uuid4().hex}", ROOM)
        require_no_workers(cluster, names)
        self._membership = Membership(cluster, names, None, self._assigned.extend, self._disturbed, self._disturbed)
        self.lease_seconds, self._polls = self._membership.session_seconds / 2, Every(0.5)
        count, deadline = app_topic(cluster, names, names.state).partitions, time.monotonic() + _SECONDS_TO_JOIN
        while self._membership.generation is None and time.monotonic() < deadline:
            self._membership.poll(0.05)
        if len(self._assigned) < count:
            self.close()
            self._disturbed()

    def keep(self) -> None:
        """Call it now and then."""
        if self._polls.due():
            self._membership.poll()

    def commit(self, writes: Sequence[Writes], offsets: list[TopicPartition]) -> dict[PartitionId, int]:
        self._membership.poll()
        # Without any offset, it would not be fenced.
        offsets = offsets or [TopicPartition(self._names.state, 0, 0)]
        try:
            return self._transactions.commit(writes, offsets, self._membership.generation)
        except Aborted as error:
            raise RunError(f"the commit failed, or may have ({error}): run the command again") from None

    def close(self) -> None:
        self._membership.close()

    def _disturbed(self) -> None:
        raise RunError(f"a worker of {self._names.app} has started, or Kafka is away: run the command again")
