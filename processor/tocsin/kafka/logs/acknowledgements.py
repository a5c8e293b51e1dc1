"""This module follows what people have done about an app's alerts: acknowledged them, or resolved them by hand."""

import time
from collections import OrderedDict
from dataclasses import asdict, dataclass
from typing import Any, Literal

from tocsin.kafka.client.cluster import Cluster
from tocsin.kafka.logs.tail import Tail
from tocsin.kafka.topics.app_topics import Names
from tocsin.plugin import SEVERITIES, Firing, format_time
from tocsin.schemas import avro

MOST_EPISODES = 100_000
"""A reader remembers this many episodes. An older one counts as unacknowledged again."""
_SECONDS_BETWEEN_CHECKS = 5.0
_RANKS: dict[str | None, int] = {severity: n for n, severity in enumerate(SEVERITIES, start=1)}

Kind = Literal["ack", "resolve"]


def severity_of(payload: Any) -> str | None:
    """Returns the severity in an alert's payload or memo. Another package's action may have none."""
    severity = payload.get("severity") if isinstance(payload, dict) else None
    return severity if isinstance(severity, str) else None


def rank(severity: str | None) -> int:
    return _RANKS.get(severity, 0)


@dataclass(frozen=True, slots=True)
class Acknowledgement:
    """Somebody has taken an alert on or, if the kind is "resolve", has asked for its episode to be ended."""

    kind: Kind
    episode: str
    rule: str
    severity: str | None
    time: int
    actor: str
    note: str | None = None

    def covers(self, severity: str | None) -> bool:
        """Returns whether it still holds for the alert, which has this severity now."""
        return self.kind == "resolve" or rank(severity) <= rank(self.severity)

    def holds_for(self, firing: Firing, payload: Any) -> bool:
        """Returns whether it holds at one sink. Only an update can have raised the severity there."""
        return not firing.update or self.covers(severity_of(payload))

    def adds_to(self, earlier: "Acknowledgement | None") -> bool:
        """Returns whether it takes the place of the episode's earlier one. Otherwise whoever came first keeps it."""
        return earlier is None or not earlier.covers(self.severity) or (earlier.kind, self.kind) == ("ack", "resolve")

    @property
    def reason(self) -> str:
        """This is the reason that a resolved episode's end gives."""
        return f"resolved by {self.actor}" + (f": {self.note}" if self.note else "")

    def encode(self) -> bytes:
        return avro.encode("acknowledgement", **asdict(self))

    def to_json(self) -> dict[str, Any]:
        return asdict(self) | {"time": format_time(self.time)}


class AcknowledgementLog:
    """The acknowledgements in <app>.acknowledgements, as of the last `catch_up`.

    An app may lack the topic, since its workers are of the first release or may not create it. It then has none.
    """

    def __init__(self, cluster: Cluster, names: Names) -> None:
        self.by_episode: OrderedDict[str, Acknowledgement] = OrderedDict()
        """This has the one that counts for each episode, oldest first. The episodes may have ended since."""
        self.version = 0
        """This rises whenever `by_episode` changes."""
        self.resolves = 0
        """This many requests to resolve have been read."""
        self._replaced: dict[str, list[Acknowledgement]] = {}
        self._cluster, self._names = cluster, names
        self._tail: Tail | None = None
        self._topic_id: str | None = None
        self._next_check = 0.0

    @property
    def exists(self) -> bool:
        return self._tail is not None

    def history(self, episode: str) -> list[Acknowledgement]:
        """Returns each one that has counted for the episode, oldest first."""
        return [*self._replaced.get(episode, ()), self.by_episode[episode]] if episode in self.by_episode else []

    def catch_up(self) -> "AcknowledgementLog":
        """Reads the new records. Raises KafkaException if Kafka doesn't answer."""
        next_check, self._next_check = self._next_check, 0.0  # If the read fails, the topic may be gone.
        if self._tail is None or time.monotonic() >= next_check:
            self._find_topic()
            next_check = time.monotonic() + _SECONDS_BETWEEN_CHECKS
        for record in self._tail.read_new() if self._tail else ():
            del record["version"]
            self._add(Acknowledgement(**record))
        self._next_check = next_check
        return self

    def _find_topic(self) -> None:
        name = self._names.acknowledgements
        topic = self._cluster.topics([name]).get(name)
        if (id := topic.id if topic else None) != self._topic_id:
            self._tail = Tail(self._cluster, self._names.app, name, "acknowledgement") if topic else None
            self._topic_id, self.by_episode, self._replaced = id, OrderedDict(), {}
            self.version += 1

    def _add(self, new: Acknowledgement) -> None:
        if new.adds_to(self.by_episode.get(new.episode)):
            if earlier := self.history(new.episode):
                self._replaced[new.episode] = earlier
            self.by_episode[new.episode] = new
            self.by_episode.move_to_end(new.episode)
            if len(self.by_episode) > MOST_EPISODES:
                self._replaced.pop(self.by_episode.popitem(last=False)[0], None)
            self.version += 1
            self.resolves += new.kind == "resolve"
