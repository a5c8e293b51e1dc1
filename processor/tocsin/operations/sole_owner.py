"""Takes all of an app's partitions, so that a command can change its state behind the group's fence."""

import time
import uuid
from collections.abc import Sequence

from confluent_kafka import TopicPartition

from tocsin.common.errors import RunError
from tocsin.kafka.client.cluster import Cluster
from tocsin.kafka.client.membership import Membership
from tocsin.kafka.client.transactions import Aborted, Transactions, Writes
from tocsin.kafka.topics.app_topics import Names, app_topic

_SECONDS_TO_JOIN = 60
ROOM = 32 * 1024
"""A message of this many bytes fits in any of the app's topics."""


def require_no_workers(cluster: Cluster, names: Names) -> None:
    """Raises RunError if the app has a worker that isn't about to leave."""
    if member := next(iter(cluster.members_that_stay(names.app)), None):
        raise RunError(f"stop the workers of {names.app} first: {member.instance or member.id} is on {member.host}")


class SoleOwner:
    """This joins the app's group as its only member. If a worker joins meanwhile, the commit fails.

    Making one blocks for up to a minute, and raises RunError unless it gets every partition.
    """

    def __init__(self, cluster: Cluster, names: Names) -> None:
        self._names = names
        assigned: list[int] = []
        self._transactions = Transactions(cluster.clients, f"{names.app}.{uuid.uuid4().hex}", ROOM)
        require_no_workers(cluster, names)
        self._membership = Membership(cluster, names, None, assigned.extend, self._disturbed, self._disturbed)
        count, deadline = app_topic(cluster, names, names.state).partitions, time.monotonic() + _SECONDS_TO_JOIN
        while self._membership.generation is None and time.monotonic() < deadline:
            self._membership.poll(0.05)
        if len(assigned) < count:
            self.close()
            self._disturbed()

    def commit(self, writes: Sequence[Writes], offsets: list[TopicPartition]) -> None:
        self._membership.poll()
        # Without any offset, the commit would not be fenced.
        offsets = offsets or [TopicPartition(self._names.state, 0, 0)]
        try:
            self._transactions.commit(writes, offsets, self._membership.generation)
        except Aborted as error:
            raise RunError(f"the commit failed, or may have ({error}): run the command again") from None

    def close(self) -> None:
        self._membership.close()

    def _disturbed(self) -> None:
        raise RunError(f"a worker of {self._names.app} has started, or Kafka is away: run the command again")
