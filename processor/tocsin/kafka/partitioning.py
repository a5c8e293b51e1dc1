"""Notices topics that are computed together but put a key in different partitions.

Java's producer hashes keys with murmur2 and librdkafka's with CRC32, so equal partition counts are not enough.
"""

from collections import defaultdict
from collections.abc import Mapping
from itertools import combinations

from tocsin.errors import UsageError
from tocsin.kafka.cluster import Cluster, Topic
from tocsin.kafka.reading import newest, slot_of
from tocsin.language.plan import Plan
from tocsin.plugin import quote

_NEWEST = 200
"""Offsets of each partition that are looked at."""

Places = dict[bytes, set[int]]
"""The partitions that each key was seen in."""


def require_same_partitioning(cluster: Cluster, app: str, plan: Plan, inputs: Mapping[str, Topic]) -> None:
    """It goes by where keys really are, so any partitioner will do if all producers use it."""
    joined = [{s.topic for s in flow.sources if s.topic} for flow in plan.flows_for(plan.outputs) if not flow.shuffled]
    pairs = {pair for topics in joined for pair in combinations(sorted(topics), 2) if inputs[pair[0]].partitions > 1}
    places = {name: _places(cluster, app, inputs[name]) for name in {name for pair in pairs for name in pair}}
    for first, second in sorted(pairs):
        ours, theirs = places[first], places[second]
        shared = ours.keys() & theirs.keys()
        apart = sorted(key for key in shared if ours[key].isdisjoint(theirs[key]))
        # Another hash moves at least half of the keys. A stray record must not keep an app from starting.
        if len(apart) > max(1, len(shared) // 4):
            key = apart[0]
            raise UsageError(
                f"{first} and {second} are computed together, but {len(apart):,} of {len(shared):,} recent keys are in "
                f"different partitions of the two, such as {quote(key.decode(errors='replace'))} in {min(ours[key])} "
                f"and {min(theirs[key])}. Give their producers the same partitioner: "
                "librdkafka matches Java with partitioner=murmur2_random"
            )


def _places(cluster: Cluster, app: str, topic: Topic) -> Places:
    places: Places = defaultdict(set)
    for record in newest(cluster, app, topic, _NEWEST * topic.partitions):
        if key := record.key():
            places[key].add(slot_of(record)[1])
    return places
