"""The contents of a stored rule's windows, from `tocsin rules replay` to the workers.

They have a topic of their own, since all who read the rules' log hold the whole of it.
"""

import logging
from collections.abc import Mapping

from tocsin import avro
from tocsin.kafka.cluster import Cluster, patiently
from tocsin.kafka.logs.tail import Tail
from tocsin.kafka.topics import MONTH, Names

log = logging.getLogger(__name__)

MOST_BYTES = 32 * 2**20
"""For one partition, whose worker takes it all in one step."""
_PART_BYTES = 256 * 1024


def write_warmings(cluster: Cluster, names: Names, id: str, found: Mapping[int, bytes]) -> dict[str, int]:
    """Gives an offset for each partition, before which none of its parts lies."""
    [slot] = cluster.ensure({names.warmings: (1, MONTH | {"max.message.bytes": str(2**20)})})[names.warmings].slots
    offsets = {}
    for partition, data in found.items():
        offsets[str(partition)] = patiently(lambda: cluster.ends([slot]))[slot]
        for start in range(0, len(data), _PART_BYTES):
            part = {"data": data[start : start + _PART_BYTES], "last": start + _PART_BYTES >= len(data)}
            cluster.append(names.warmings, avro.encode("warming", id=id, partition=partition, **part))
    return offsets


def read_warming(cluster: Cluster, names: Names, id: str, partition: int, offset: int) -> bytes | None:
    """None if it is gone. It raises no KafkaException, since a worker is in the middle of a batch."""
    slot = names.warmings, 0

    def read() -> bytes | None:
        if not cluster.topics([names.warmings]) or cluster.starts([slot])[slot] > offset:
            return None
        parts = []
        for record in Tail(cluster, names.app, names.warmings, "warming", offset).news():
            if (record["id"], record["partition"]) == (id, partition):
                parts.append(record["data"])
                if record["last"]:
                    return b"".join(parts)
        return None

    if (data := patiently(read)) is None:
        log.warning("partition %d isn't warmed by a replay, since %s no longer has it", partition, names.warmings)
    return data
