"""This module follows an app's deployments: its plans, and the offsets at which it began to read each topic.

The first worker to start writes these for all partitions at once, so none depends on when its owner
gets round to it. Deployments are numbered: of two that race, the first record of a number counts. A record
of a rescaling always counts, and takes the next number.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Literal

from tocsin.common.clock import wall
from tocsin.kafka.client.cluster import Cluster, PartitionId, Topic, with_retries
from tocsin.kafka.logs.tail import Tail
from tocsin.kafka.topics.app_topics import Names, count_change
from tocsin.language.catalog import Catalog
from tocsin.language.check.plan import check
from tocsin.language.model.masks import new_secret
from tocsin.language.model.plan import Plan
from tocsin.plugin import MILLISECOND
from tocsin.schemas import avro

Beginning = Literal["start", "end"] | int
"""An app begins to read at a topic's start, at its end, or at a time in microseconds."""


@dataclass
class DeploymentLog:
    """The latest deployment in <app>.plans, and what the earlier ones add, as of the last `catch_up`."""

    cluster: Cluster
    names: Names
    number: int = 0
    text: str = ""
    schemas: dict[str, bytes] = field(default_factory=dict)
    fingerprint: str = ""
    starts: dict[str, Any] = field(default_factory=dict)
    instances: dict[str, str] = field(default_factory=dict)
    """This has the fingerprint that each named worker was last started with."""
    actions: list[str] = field(default_factory=list)
    sinks: list[str] = field(default_factory=list)
    """Stored rules may use these actions and sinks, by the settings of the last worker to start."""
    earlier: dict[str, tuple[str, dict[str, bytes]]] = field(default_factory=dict)
    """This has the text and the schemas of every plan that was deployed, by its fingerprint."""
    takeover: bool = False
    """Whether the latest plan only stands in for a later one that no worker was left to run."""
    rescalings: int = 0
    """This counts the records of rescalings."""
    rerouting: bool = False
    """Whether a worker has asked for a rescaling although no partition count has changed since the last."""
    secret: bytes = field(default=b"", repr=False)
    """The app makes its pseudonyms with this. It is chosen once, so that they stay the same through edits."""
    retry_to: dict[int, int] = field(default_factory=dict)
    """For each partition of the dead letters, someone has asked for a retry up to this offset."""
    _ranks: dict[str, int] = field(default_factory=dict)
    """This has the number under which each plan was last deployed on purpose."""

    def __post_init__(self) -> None:
        self._tail = Tail(self.cluster, self.names.app, self.names.plans, "deployment")

    def catch_up(self) -> "DeploymentLog":
        """Reads the new records. Raises KafkaException if Kafka doesn't answer."""
        for record in self._tail.read_new():
            self._take(record)
        return self

    @property
    def loss(self) -> str | None:
        """Returns a warning if the log has lost its start. A worker records its plan again, so that stops nothing."""
        return self._tail.loss("so the earlier plans in them can't be shown, or compared with an edit")

    @property
    def counts(self) -> dict[str, int]:
        """Returns the partition count that the state is placed by, for the state's topic and each source's."""
        return {name: len(start["offsets"]) for name, start in self.starts.items() if name != self.names.shuffle}

    def count_changes(self, topics: Iterable[Topic]) -> list[str]:
        """Describes each of these topics whose partition count means that the state has to be moved."""
        counts = self.counts
        width = counts.get(self.names.state, 0)
        changes = []
        for topic in topics:
            known = counts.get(topic.name)
            if known and known != topic.partitions:
                changes.append(count_change(topic.name, known, topic.partitions))
            elif known and known > width:
                changes.append(f"the topic {topic.name} has {known} partitions, but the app's state has {width}")
        return changes

    def is_watched(self, topic: str) -> bool:
        """Whether workers still check that each record of the topic is where its key's state has moved to."""
        rescaled = self.starts.get(topic, {}).get("rescaled")
        return bool(rescaled and wall() < rescaled["watched_until"])

    def yields_to(self, fingerprint: str) -> bool:
        """Whether the latest plan only stands in, and the plan with this fingerprint was deployed after it."""
        return self._ranks.get(fingerprint, 0) > self._ranks.get(self.fingerprint, 0)

    def plan(self, catalog: Catalog, fingerprint: str | None = None) -> Plan:
        """Checks and returns the latest plan, or an earlier one by its fingerprint. Raises PlanError."""
        text, schemas = self.earlier[fingerprint] if fingerprint else (self.text, self.schemas)
        return check(text, catalog, schemas=schemas, secret=self.secret)

    def successor(self, **changes: Any) -> bytes:
        """Encodes the record that would follow the latest, with these fields changed."""
        # Running workers may remember numbers that are lost, and each of those took an offset at least.
        fields: dict[str, Any] = {"number": max(self.number, self._tail.lost_before) + 1, "instance": None}
        fields |= {"text": self.text, "schemas": self.schemas, "fingerprint": self.fingerprint}
        fields |= {"takeover": self.takeover, "secret": self.secret or new_secret()}
        offers = {"actions": self.actions, "sinks": self.sinks}
        return avro.encode("deployment", **fields | offers | {"starts": list(self.starts.values())} | changes)

    def _take(self, record: dict[str, Any]) -> None:
        if record["rescaling"]:
            self.rescalings, self.rerouting = self.rescalings + 1, record["rescaling"] == "rerouting"
        if record["rescaling"] and self.number:
            # The state has moved in the same transaction, so it counts even if another plan has come between.
            self.number += 1
            moved = () if self.rerouting else record["starts"]
            self.starts = self.starts | {start["topic"]: start for start in moved if start["topic"] in self.starts}
            return
        self.actions, self.sinks = record["actions"], record["sinks"]
        self.secret = self.secret or record["secret"] or b""
        self.retry_to |= {n: max(goal, self.retry_to.get(n, 0)) for n, goal in enumerate(record["retry_to"])}
        if record["instance"]:
            self.instances[record["instance"]] = record["fingerprint"]
        if record["number"] > self.number:
            self.number, self.text, self.fingerprint = record["number"], record["text"], record["fingerprint"]
            self.schemas, self.takeover = record["schemas"], record["takeover"]
            if not self.takeover:
                self._ranks[self.fingerprint] = self.number
            self.earlier[self.fingerprint] = self.text, self.schemas
            self.starts = {start["topic"]: start for start in record["starts"]}


def deployments_of(cluster: Cluster, names: Names) -> DeploymentLog:
    """Reads the log, with retries. It is empty for an app that has never run."""
    deployed = DeploymentLog(cluster, names)
    return with_retries(deployed.catch_up) if with_retries(lambda: cluster.topics([names.plans])) else deployed


def offsets_of(cluster: Cluster, topic: Topic, beginning: Beginning) -> dict[PartitionId, int]:
    """Returns the offset at which to begin in each partition. If no record is as late as a time, that is the end."""
    chosen = with_retries(lambda: (cluster.starts if beginning == "start" else cluster.ends)(topic.tps))
    if isinstance(beginning, int):
        found = with_retries(lambda: cluster.offsets_at(topic.tps, max(beginning // MILLISECOND, 0)))
        chosen |= {tp: offset for tp, offset in found.items() if offset >= 0}
    return chosen
