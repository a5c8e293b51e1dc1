"""--until-end: has the whole app, on whichever workers, dealt with the input that was there at the start?"""

from collections.abc import Mapping

from tocsin.common.clock import wall
from tocsin.kafka.client.cluster import Cluster, patiently
from tocsin.kafka.client.membership import Membership
from tocsin.kafka.topics.app_topics import AppTopics
from tocsin.runner.partition import Partition


class FinishLine:
    def __init__(self, cluster: Cluster, topics: AppTopics) -> None:
        began = wall()
        self._ends = patiently(lambda: cluster.ends(slot for topic in topics.inputs.values() for slot in topic.slots))
        # The shuffle has no end. What goes through it says up to which time the sources were drained.
        self._shuffle = topics.names.shuffle
        self._ends |= {slot: began for slot in self._ends if slot[0] == self._shuffle}

    def read_by(self, partitions: Mapping[int, Partition]) -> bool:
        offsets = [((topic, p.number), n) for p in partitions.values() for topic, n in p.offsets.items()]
        return all(n >= self._ends[slot] for slot, n in offsets if slot[0] != self._shuffle)

    def crossed(self, partitions: Mapping[int, Partition], membership: Membership) -> bool:
        for partition in partitions.values():
            delivered = partition.delivered_to
            if delivered is None or any(n < self._ends[topic, partition.number] for topic, n in delivered.items()):
                return False
        others = [slot for slot in self._ends if slot[1] not in partitions]
        reported = {slot: offset.metadata or "" for slot, offset in membership.committed(others).items()}
        return all(reported.get(slot, "").isdigit() and int(reported[slot]) >= self._ends[slot] for slot in others)
