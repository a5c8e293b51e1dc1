"""This module carries a backfill's grafts from the worker that ran it to the owner of each partition.

They have a topic of their own, <app>.warmings, since every reader of the rules' log holds the whole of that log.
"""

import logging
import zlib
from collections.abc import Sequence

from tocsin.kafka.client.cluster import Cluster, with_retries
from tocsin.kafka.logs.tail import Tail
from tocsin.kafka.topics.app_topics import Names
from tocsin.kafka.topics.settings import MONTH
from tocsin.schemas import avro

log = logging.getLogger(__name__)

_PART_BYTES = 512 * 1024


def create_grafts_topic(cluster: Cluster, names: Names) -> None:
    cluster.ensure({names.warmings: (1, MONTH | {"max.message.bytes": str(2**20)})})


def write_grafts(cluster: Cluster, names: Names, id: str, grafts: Sequence[bytes]) -> dict[str, int]:
    """Writes one graft for each partition, in parts. Returns the offset from which to look for each."""
    tp, offsets = (names.warmings, 0), {}
    for partition, data in enumerate(zlib.compress(graft, 1) for graft in grafts):
        offsets[str(partition)] = with_retries(lambda: cluster.ends([tp]))[tp]
        for start in range(0, len(data), _PART_BYTES):
            part = {"data": data[start : start + _PART_BYTES], "last": start + _PART_BYTES >= len(data)}
            cluster.append(names.warmings, avro.encode("warming", id=id, partition=partition, **part))
    return offsets


def read_graft(cluster: Cluster, names: Names, id: str, partition: int, offset: int) -> bytes | None:
    """Returns a partition's graft, or None if it is gone.

    It blocks and retries, and raises no KafkaException, since a worker calls it in the middle of a batch.
    """
    tp = names.warmings, 0

    def read() -> bytes | None:
        if not cluster.topics([names.warmings]) or cluster.starts([tp])[tp] > offset:
            return None
        parts = []
        for record in Tail(cluster, names.app, names.warmings, "warming", offset).read_new():
            if (record["id"], record["partition"]) == (id, partition):
                parts.append(record["data"])
                if record["last"]:
                    return zlib.decompress(b"".join(parts))
        return None

    if (data := with_retries(read)) is None:
        log.warning("partition %d goes on without its warm state, since %s no longer has it", partition, names.warmings)
    return data
