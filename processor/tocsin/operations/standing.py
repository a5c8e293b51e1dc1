"""Where an app stands, by what it has committed."""

from dataclasses import dataclass

from tocsin.errors import RunError
from tocsin.kafka.checkpoints import last_checkpoints
from tocsin.kafka.cluster import Cluster, Slot, Topic, patiently
from tocsin.kafka.deployments import History
from tocsin.kafka.firings import app_topic
from tocsin.kafka.topics import NEW_APP, Names, verify_same


@dataclass(frozen=True)
class Place:
    """The app's place in one input partition."""

    slot: Slot
    offset: int
    first: int
    end: int
    recreated: bool

    @property
    def trouble(self) -> str | None:
        if self.recreated:
            return "the topic was re-created"
        if self.first > self.offset:
            return f"retention has deleted {self.first - self.offset:,} offsets that were never read"
        return "records that were already read are gone" if self.offset > self.end else None

    @property
    def lag(self) -> int:
        return self.end - (self.first if self.recreated else min(max(self.offset, self.first), self.end))


class Standing:
    def __init__(self, cluster: Cluster, names: Names, settled: bool = False) -> None:
        app_topic(cluster, names, names.plans)
        self.history = history = patiently(History(cluster, names).catch_up)
        topics = patiently(lambda: cluster.topics([names.state, *history.starts]))
        if names.state not in topics:
            raise RunError(f"the topic {names.state} was deleted. To go on, {NEW_APP}")
        self.state = topics.pop(names.state)
        if start := history.starts.get(names.state):
            # Its growth is the first step of moving the state, and may have been the last for now.
            verify_same(Topic(names.state, start["topic_id"], self.state.partitions), self.state, NEW_APP)
        self.inputs = topics
        self.missing = sorted(history.starts.keys() - topics.keys() - {names.state})
        self.saved = last_checkpoints(cluster, names.app, self.state, settled)
        slots = [slot for topic in topics.values() for slot in topic.slots[: self.known_partitions(topic.name)]]
        firsts, ends = patiently(lambda: cluster.starts(slots)), patiently(lambda: cluster.ends(slots))
        self.places = [self._place(slot, firsts[slot], ends[slot]) for slot in sorted(slots)]

    def known_partitions(self, topic: str) -> int:
        return len(self.history.starts[topic]["offsets"])

    @property
    def grown(self) -> list[Topic]:
        topics = [*self.inputs.values(), *([self.state] if self.history.starts else [])]
        return [topic for topic in topics if topic.partitions > self.known_partitions(topic.name)]

    @property
    def troubles(self) -> list[str]:
        """What would stop a worker."""
        lost = {
            f"{place.slot[0]}{'' if place.recreated else f' partition {place.slot[1]}'}: {place.trouble}"
            for place in self.places
            if place.trouble
        }
        return [
            *(f"{name} was deleted: create it again, then run tocsin reset offsets" for name in self.missing),
            *(f"{text}: run tocsin reset offsets" for text in sorted(lost)),
            *(f"{t.name} has grown to {t.partitions} partitions: run tocsin reset partitions" for t in self.grown),
        ]

    def _place(self, slot: Slot, first: int, end: int) -> Place:
        topic, number = slot
        start = self.history.starts[topic]
        entry = self.saved[number].input(topic) if number in self.saved else None
        offset, id = (entry["offset"], entry["topic_id"]) if entry else (start["offsets"][number], start["topic_id"])
        return Place(slot, offset, first, end, id != self.inputs[topic].id)
