"""The silences of an app. Their topic is the log and the history."""

from dataclasses import asdict, dataclass
from typing import Any, Literal

from tocsin.kafka.client.cluster import Cluster
from tocsin.kafka.logs.tail import Tail
from tocsin.kafka.topics.app_topics import Names
from tocsin.plugin import format_time
from tocsin.schemas import avro


@dataclass(frozen=True)
class Silence:
    id: str
    rule: str | None
    where: str | None
    time: int
    starts: int | None
    """None for at once, whatever the workers' clocks say."""
    until: int
    reason: str
    actor: str
    ended: int | None = None
    ended_by: str | None = None

    def state(self, now: int) -> Literal["pending", "active", "expired", "ended"]:
        if self.ended is not None:
            return "ended"
        return "expired" if now >= self.until else "pending" if now < (self.starts or 0) else "active"

    def is_over(self, now: int) -> bool:
        return self.state(now) in ("expired", "ended")

    def encode(self) -> bytes:
        return avro.encode("silence", **asdict(self))

    def to_json(self, now: int) -> dict[str, Any]:
        times = {"time": self.time, "starts": self.starts or self.time, "until": self.until, "ended": self.ended}
        return (
            asdict(self)
            | {name: time and format_time(time) for name, time in times.items()}
            | {"state": self.state(now)}
        )


class SilenceLog:
    def __init__(self, cluster: Cluster, names: Names) -> None:
        self.silences: dict[str, Silence] = {}
        """By id, oldest first."""
        self._topic, self._tail = names.silences, Tail(cluster, names.app, names.silences, "silence")

    @property
    def loss(self) -> str | None:
        """Says so if the log has lost its start. That mutes less, so it stops nothing."""
        if not self._tail.lost_before:
            return None
        return f"the topic {self._topic} has lost its first {self._tail.lost_before:,} records, whose silences are over"

    def catch_up(self) -> "SilenceLog":
        """Raises KafkaException if Kafka doesn't answer."""
        for record in self._tail.news():
            del record["version"]
            known = self.silences.get(record["id"])
            if known is None or known.ended is None:
                self.silences[record["id"]] = Silence(**record)
        return self
