"""This module notices topics that are computed together but put a key in different partitions.

Java's producer hashes keys with murmur2 and librdkafka's with CRC32, so equal partition counts are not enough.
"""

import time
from collections import Counter, defaultdict
from collections.abc import Mapping
from itertools import combinations

from tocsin.common.errors import UsageError
from tocsin.kafka.client.cluster import Cluster, Topic, with_retries
from tocsin.kafka.client.reading import newest, tp_of
from tocsin.kafka.logs.deployments import DeploymentLog
from tocsin.language.model.plan import Plan
from tocsin.plugin import quote

_NEWEST = 200
"""The check reads this many of each partition's newest offsets."""
_NO_STRAY = 20
"""A key with this many of those records was not sent by hand."""
_FIRST_WAIT, _LONGEST_WAIT = 2.0, 300.0

Places = dict[bytes, Counter[int]]
"""This counts how often each key was seen in each partition."""


def require_same_partitioning(
    cluster: Cluster, app: str, plan: Plan, inputs: Mapping[str, Topic], deployed: DeploymentLog | None = None
) -> "Partitioning":
    """Checks the inputs once, and returns the checker for later. Raises UsageError if their keys are apart."""
    partitioning = Partitioning(cluster, app, plan, inputs, deployed)
    with_retries(lambda: partitioning.check(now=True))
    return partitioning


class Partitioning:
    """A recurring check of the inputs. It goes by where keys really are, so any partitioner will do if all use it."""

    def __init__(
        self, cluster: Cluster, app: str, plan: Plan, inputs: Mapping[str, Topic], deployed: DeploymentLog | None
    ) -> None:
        self._cluster, self._app, self._inputs, self._deployed = cluster, app, inputs, deployed
        self._may_quote = not plan.has_masks
        stages = [stage for stage in plan.stages_for(plan.outputs) if not stage.shuffled]
        joined = [sorted({source.topic for source in stage.sources if source.topic}) for stage in stages]
        self._pairs = {pair for topics in joined for pair in combinations(topics, 2) if inputs[pair[0]].partitions > 1}
        if deployed and (deployed.rerouting or deployed.count_changes(inputs.values())):
            self._pairs = set()  # Records are taken to their keys' state, wherever they are.
        self._wait, self._due_at = _FIRST_WAIT, 0.0

    def check(self, now: bool) -> None:
        """Compares the topics' newest keys if that is due, or `now`. Raises UsageError and KafkaException.

        It falls due ever less often. One check would not do, since topics may be empty at first, and producers change.
        """
        if not self._pairs or not (now or time.monotonic() >= self._due_at):
            return
        self._due_at, self._wait = time.monotonic() + self._wait, min(2 * self._wait, _LONGEST_WAIT)
        places = {name: self._places(self._inputs[name]) for name in {name for pair in self._pairs for name in pair}}
        for first, second in sorted(self._pairs):
            _compare(first, places[first], second, places[second], self._may_quote)

    def _places(self, topic: Topic) -> Places:
        places: Places = defaultdict(Counter)
        if self._deployed and self._deployed.is_watched(topic.name):
            return places  # A record that is out of place starts a rescaling.
        start = self._deployed.starts.get(topic.name, {}) if self._deployed else {}
        # Records from before the state was moved may have been placed by another count.
        firsts = dict(enumerate(start["offsets"])) if start.get("rescaled") else {}
        for record in newest(self._cluster, self._app, topic, _NEWEST * topic.partitions):
            if (key := record.key()) and (record.offset() or 0) >= firsts.get(tp_of(record)[1], 0):
                places[key][tp_of(record)[1]] += 1
        return places


def _compare(first: str, ours: Places, second: str, theirs: Places, may_quote: bool) -> None:
    shared = ours.keys() & theirs.keys()
    apart = sorted(key for key in shared if ours[key].keys().isdisjoint(theirs[key]))
    busy = [key for key in apart if min(ours[key].total(), theirs[key].total()) >= _NO_STRAY]
    # Another hash moves at least half of the keys. A stray record must not stop an app.
    if busy or len(apart) > max(1, len(shared) // 4):
        key = (busy or apart)[0]
        example = quote(key.decode(errors="replace")) if may_quote else "one"
        raise UsageError(
            f"{first} and {second} are computed together, but {len(apart):,} of {len(shared):,} recent keys are in "
            f"different partitions of the two, such as {example} in {min(ours[key])} "
            f"and {min(theirs[key])}. Give their producers the same partitioner: librdkafka matches Java with "
            "partitioner=murmur2_random. If the app has read such records, run tocsin reset all"
        )
