"""This module reads an app's committed state records, for callers that don't own its partitions."""

from collections import defaultdict
from collections.abc import Callable

from tocsin.kafka.changelog.state import StateLog
from tocsin.kafka.client.cluster import Cluster, Topic
from tocsin.kafka.client.reading import PATIENCE, read_range, tp_of

Records = dict[bytes, bytes]


def read_state(cluster: Cluster, app: str, state: Topic, is_wanted: Callable[[bytes], bool]) -> list[Records]:
    """Returns each partition's records whose keys are wanted. It reads the whole topic, and raises KafkaException."""
    records: dict[int, Records] = defaultdict(dict)
    starts, ends = cluster.starts(state.tps), cluster.readable_ends(state.tps)
    for messages in read_range(cluster, app, starts, ends, PATIENCE):
        for message in messages:
            tp = tp_of(message)
            # What lies past the end may be only a part of a later commit.
            if is_wanted(key := message.key() or b"") and (message.offset() or 0) < ends[tp]:
                if value := message.value():
                    records[tp[1]][key] = value
                else:
                    records[tp[1]].pop(key, None)
    for own in records.values():
        StateLog().join(own)
    return list(records.values())
