"""The app's plans, and the offsets at which it began to read each topic.

The first worker to start writes these for all partitions at once, so none depends on when its owner
gets round to it. Deployments are numbered: of two that race, the first record of a number counts.
"""

import logging
import time
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Literal

from confluent_kafka import KafkaException

from tocsin import avro
from tocsin.errors import RunError
from tocsin.kafka.cluster import Cluster, Slot, Topic, patiently
from tocsin.kafka.logs import Tail
from tocsin.kafka.topics import NEW_APP, RESET_OFFSETS, AppTopics, Names, verify_same, verify_width
from tocsin.plugin import MILLISECOND

log = logging.getLogger(__name__)

Beginning = Literal["start", "end"] | int
"""Or a time, in microseconds."""

_SECONDS_BETWEEN_ALARMS = 60


@dataclass
class History:
    """What <app>.plans says."""

    cluster: Cluster
    names: Names
    number: int = 0
    text: str = ""
    fingerprint: str = ""
    starts: dict[str, Any] = field(default_factory=dict)
    instances: dict[str, str] = field(default_factory=dict)
    """The fingerprint that each named worker was last started with."""
    actions: list[str] = field(default_factory=list)
    sinks: list[str] = field(default_factory=list)
    """These two are what the settings of the last worker to start offer stored rules."""

    def __post_init__(self) -> None:
        self._tail = Tail(self.cluster, self.names.app, self.names.plans, "deployment")

    def catch_up(self) -> "History":
        """Raises KafkaException if Kafka doesn't answer."""
        for record in self._tail.news():
            self._take(record)
        return self

    def successor(self, **changes: Any) -> bytes:
        """A record that would follow the latest."""
        fields = {"number": self.number + 1, "text": self.text, "fingerprint": self.fingerprint, "instance": None}
        offers = {"actions": self.actions, "sinks": self.sinks}
        return avro.encode("deployment", **fields | offers | {"starts": list(self.starts.values())} | changes)

    def _take(self, record: dict[str, Any]) -> None:
        self.actions, self.sinks = record["actions"], record["sinks"]
        if record["instance"]:
            self.instances[record["instance"]] = record["fingerprint"]
        if record["number"] > self.number:
            self.number, self.text, self.fingerprint = record["number"], record["text"], record["fingerprint"]
            self.starts = {start["topic"]: start for start in record["starts"]}


class Deployment:
    """A worker's plan. Making one records it as the latest, unless the worker has only been restarted."""

    def __init__(
        self,
        cluster: Cluster,
        topics: AppTopics,
        text: str,
        fingerprint: str,
        instance: str | None,
        beginning: Beginning,
        actions: list[str],
        sinks: list[str],
    ) -> None:
        self.starts: dict[Slot, int] = {}
        """Each input partition's first offset, while the plan is the latest."""
        self._cluster, self._topics, self._fingerprint, self._instance = cluster, topics, fingerprint, instance
        self._history = history = patiently(History(cluster, topics.names).catch_up)
        self._adopted, self._alarm_at = 0, time.monotonic() + _SECONDS_BETWEEN_ALARMS
        log.info("starting %s with the plan %s", topics.names.app, fingerprint)
        self._verify()
        verify_width(topics)
        known = instance is None or history.instances.get(instance) == fingerprint
        # One that comes back with the plan that it had, in the middle of a roll, is no rollback.
        if history.fingerprint != fingerprint and instance and known and patiently(self._others_run):
            return
        offered, history.actions, history.sinks = (history.actions, history.sinks), actions, sinks
        if history.fingerprint == fingerprint and not (known and offered == (actions, sinks)):
            _append(cluster, topics, history.successor(number=history.number, instance=instance))
        while history.fingerprint != fingerprint:
            # The state topic too, or once the group's offsets expire a new one would pass for a first start.
            wanted = [(t, beginning) for t in topics.inputs.values()] + [(topics.written[topics.names.state], "start")]
            # What is in the shuffle of an app that had none is left from some plan before.
            shuffle = topics.names.shuffle
            starts = [
                history.starts.get(t.name)
                or _choose(cluster, t, "end" if t.name == shuffle else where, t.name != shuffle)
                for t, where in wanted
            ]
            _append(
                cluster, topics, history.successor(text=text, fingerprint=fingerprint, instance=instance, starts=starts)
            )
            patiently(history.catch_up)
        self.is_latest(ask=False)

    @property
    def latest(self) -> str:
        return self._history.fingerprint

    def is_latest(self, ask: bool = True) -> bool:
        history = self._history.catch_up() if ask else self._history
        if history.fingerprint == self._fingerprint and history.number != self._adopted:
            self._verify()
            self._adopted = history.number
            self.starts |= {
                (t, n): at for t in self._topics.inputs for n, at in enumerate(history.starts[t]["offsets"])
            }
        return history.fingerprint == self._fingerprint

    def is_back(self) -> bool:
        """For a worker that stands by. Meanwhile it watches that somebody does the work."""
        with suppress(KafkaException):
            if self.is_latest():
                return True
            if self._others_run():
                self._alarm_at = time.monotonic() + _SECONDS_BETWEEN_ALARMS
            elif time.monotonic() > self._alarm_at:
                self._alarm_at = time.monotonic() + _SECONDS_BETWEEN_ALARMS
                log.error("nobody runs the app: start a worker on the plan %s, or restart this one", self.latest)
        return False

    def _others_run(self) -> bool:
        members = self._cluster.members(self._topics.names.app)
        return any(member.instance is None or member.instance != self._instance for member in members)

    def _verify(self) -> None:
        for topic in (*self._topics.inputs.values(), self._topics.written[self._topics.names.state]):
            if start := self._history.starts.get(topic.name):
                remedy = NEW_APP if topic.name in self._topics.names.own else RESET_OFFSETS
                verify_same(Topic(topic.name, start["topic_id"], len(start["offsets"])), topic, remedy)


def offsets_of(cluster: Cluster, topic: Topic, beginning: Beginning) -> dict[Slot, int]:
    chosen = patiently(lambda: (cluster.starts if beginning == "start" else cluster.ends)(topic.slots))
    if isinstance(beginning, int):
        found = patiently(lambda: cluster.offsets_at(topic.slots, max(beginning // MILLISECOND, 0)))
        chosen |= {slot: offset for slot, offset in found.items() if offset >= 0}
    return chosen


def _choose(cluster: Cluster, topic: Topic, beginning: Beginning, is_source: bool = True) -> dict[str, Any]:
    chosen = offsets_of(cluster, topic, beginning)
    if beginning != "start" and is_source:
        skipped = sum(chosen.values()) - sum(offsets_of(cluster, topic, "start").values())
        log.info(
            "first start on %s: skipping %s records (a new app with --from start reads them)",
            topic.name,
            f"{skipped:,}",
        )
    return {"topic": topic.name, "topic_id": topic.id, "offsets": [chosen[slot] for slot in topic.slots]}


def _append(cluster: Cluster, topics: AppTopics, record: bytes) -> None:
    name = topics.names.plans
    if len(record) > min(topics.room[name], topics.room[topics.names.journal]):
        raise RunError(
            f"the plan doesn't fit in a message: raise max.message.bytes of {name} and {topics.names.journal}"
        )
    cluster.append(name, record)
