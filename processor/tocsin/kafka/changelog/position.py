"""This module finds where an app stands in its inputs, by what it has committed."""

from dataclasses import dataclass, replace

from tocsin.common.errors import RunError
from tocsin.kafka.changelog.checkpoints import last_checkpoints
from tocsin.kafka.client.cluster import Cluster, PartitionId, with_retries
from tocsin.kafka.client.reading import PATIENCE, read_range, tp_of
from tocsin.kafka.inputs.gaps import Gap, find_gap
from tocsin.kafka.logs.deployments import DeploymentLog
from tocsin.kafka.topics.app_topics import NEW_APP, Names, app_topic, verify_same

_MOST_IDLE_OFFSETS = 1000


@dataclass(frozen=True)
class Place:
    """The app's next offset in one input partition, beside that partition's first and end offsets."""

    tp: PartitionId
    offset: int
    first: int
    end: int
    recreated: bool
    idle: bool = False
    """Whether all that is left of the shuffle is sender reports, which never stop coming and so are no lag."""

    @property
    def gap(self) -> Gap | None:
        return find_gap(*self.tp, self.offset, self.first, self.end, self.recreated)

    @property
    def lag(self) -> int:
        if self.idle:
            return 0
        return self.end - (gap.end if (gap := self.gap) else self.offset)


class AppPosition:
    """A snapshot of an app's progress, for commands. Creating it blocks, and raises RunError if state is lost."""

    def __init__(self, cluster: Cluster, names: Names, settled: bool = False) -> None:
        app_topic(cluster, names, names.plans)
        self.deployments = deployments = with_retries(DeploymentLog(cluster, names).catch_up)
        topics = with_retries(lambda: cluster.topics([names.state, *deployments.starts]))
        if names.state not in topics:
            raise RunError(f"the topic {names.state} was deleted. To go on, {NEW_APP}")
        self.state = topics.pop(names.state)
        if start := deployments.starts.get(names.state):
            verify_same(start["topic_id"], self.state, NEW_APP)
        self.inputs = topics
        self.missing = sorted(deployments.starts.keys() - topics.keys() - {names.state})
        self.width = deployments.counts.get(names.state, self.state.partitions)
        """The state is placed in this many partitions."""
        tps = [tp for topic in topics.values() for tp in topic.tps if tp[0] != names.shuffle or tp[1] < self.width]
        # These are read in this order, or the workers' progress meanwhile would look like lost records.
        firsts = with_retries(lambda: cluster.starts(tps))
        self.saved = last_checkpoints(cluster, names.app, self.state, settled)
        ends = with_retries(lambda: cluster.ends(tps))
        places = [self._place(tp, firsts[tp], ends[tp]) for tp in sorted(tps)]
        idle = with_retries(lambda: _without_rows(cluster, names, places))
        self.places = [replace(place, idle=place.tp in idle) for place in places]

    def known_partitions(self, topic: str) -> int:
        """Returns the partition count that a topic had when the app recorded its first offsets."""
        return len(self.deployments.starts[topic]["offsets"])

    @property
    def rescaling(self) -> list[str]:
        """Describes the changes of partition counts that the state has yet to follow."""
        changes = self.deployments.count_changes([*self.inputs.values(), self.state])
        return [f"{change}, and the state has yet to be moved" for change in changes]

    @property
    def troubles(self) -> list[str]:
        """Describes the gaps in the input that no worker has dealt with yet."""
        gaps = [gap for place in self.places if (gap := place.gap)]
        lost = {f"{gap.topic}: {gap.reason}" if gap.cause == "recreated" else str(gap) for gap in gaps}
        return [*(f"{name} was deleted: create it again" for name in self.missing), *sorted(lost)]

    def _place(self, tp: PartitionId, first: int, end: int) -> Place:
        topic, number = tp
        start = self.deployments.starts[topic]
        entry = self.saved[number].input(topic) if number in self.saved else None
        added = self.saved[0].checkpoint["added"] if 0 in self.saved else ()
        entry = entry or next((each for each in added if (each["topic"], each["partition"]) == tp), None)
        began_at = start["offsets"][number] if number < len(start["offsets"]) else 0
        offset, id = (entry["offset"], entry["topic_id"]) if entry else (began_at, start["topic_id"])
        return Place(tp, offset, first, end, id != self.inputs[topic].id)


def _without_rows(cluster: Cluster, names: Names, places: list[Place]) -> set[PartitionId]:
    """Returns the shuffle's partitions that are a little behind, but have no row left to read."""
    starts = {p.tp: p.offset for p in places if p.tp[0] == names.shuffle and 0 < p.lag <= _MOST_IDLE_OFFSETS}
    if not (idle := set(starts)):
        return idle
    from tocsin.engine.shuffle.batches import decode_shuffle_batch  # It loads NumPy, which most commands don't need.

    for messages in read_range(cluster, names.app, starts, cluster.readable_ends(starts), PATIENCE):
        idle -= {tp_of(m) for m in messages if tp_of(m) in idle and decode_shuffle_batch(m.value() or b"").rows}
        if not idle:
            break
    return idle
