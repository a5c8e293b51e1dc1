"""--until-end: has the whole app, on whichever workers, dealt with the input that was there at the start?"""

from collections.abc import Mapping

from tocsin.kafka.client.cluster import Cluster, with_retries
from tocsin.kafka.client.membership import Membership
from tocsin.kafka.topics.app_topics import AppTopics
from tocsin.runner.partition import Partition


class FinishLine:
    def __init__(self, cluster: Cluster, topics: AppTopics, began: int) -> None:
        self._ends = with_retries(lambda: cluster.ends(tp for topic in topics.inputs.values() for tp in topic.tps))
        # The shuffle has no end. What goes through it says up to which time the sources were drained.
        self._shuffle = topics.names.shuffle
        self._ends |= {tp: began for tp in self._ends if tp[0] == self._shuffle}

    def read_by(self, partitions: Mapping[int, Partition]) -> bool:
        offsets = [((topic, p.number), n) for p in partitions.values() for topic, n in p.offsets.items()]
        return all(n >= self._ends[tp] for tp, n in offsets if tp[0] != self._shuffle)

    def crossed(self, partitions: Mapping[int, Partition], membership: Membership) -> bool:
        for partition in partitions.values():
            delivered = partition.delivery.offsets
            if delivered is None or any(n < self._ends[topic, partition.number] for topic, n in delivered.items()):
                return False
        others = [tp for tp in self._ends if tp[1] not in partitions]
        reported = {tp: offset.metadata or "" for tp, offset in membership.committed(others).items()}
        return all(reported.get(tp, "").isdigit() and int(reported[tp]) >= self._ends[tp] for tp in others)
