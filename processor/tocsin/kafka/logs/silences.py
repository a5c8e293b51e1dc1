"""This module follows an app's silences, whose topic is both their current state and their history."""

from dataclasses import asdict, dataclass
from typing import Any, Literal

from tocsin.kafka.client.cluster import Cluster
from tocsin.kafka.logs.tail import Tail
from tocsin.kafka.topics.app_topics import Names
from tocsin.plugin import format_time
from tocsin.schemas import avro


@dataclass(frozen=True)
class Silence:
    """A span of time in which matching alerts are held back."""

    id: str
    rule: str | None
    where: str | None
    time: int
    starts: int | None
    """This is None for a silence that starts at once, whatever the workers' clocks say."""
    until: int
    reason: str
    actor: str
    ended: int | None = None
    ended_by: str | None = None

    def state(self, now: int) -> Literal["pending", "active", "expired", "ended"]:
        if self.ended is not None:
            return "ended"
        if now >= self.until:
            return "expired"
        return "pending" if now < (self.starts or 0) else "active"

    def is_over(self, now: int) -> bool:
        return self.state(now) in ("expired", "ended")

    def encode(self) -> bytes:
        return avro.encode("silence", **asdict(self))

    def to_json(self, now: int) -> dict[str, Any]:
        times = {"time": self.time, "starts": self.starts or self.time, "until": self.until, "ended": self.ended}
        shown = {name: time and format_time(time) for name, time in times.items()}
        return asdict(self) | shown | {"state": self.state(now)}


class SilenceLog:
    """The silences in <app>.silences, as of the last `catch_up`."""

    def __init__(self, cluster: Cluster, names: Names) -> None:
        self.silences: dict[str, Silence] = {}
        """This has the silences by id, oldest first."""
        self._tail = Tail(cluster, names.app, names.silences, "silence")

    @property
    def loss(self) -> str | None:
        """Returns a warning if the log has lost its start. Fewer alerts are then muted, so it stops nothing."""
        return self._tail.loss("whose silences are over")

    def catch_up(self) -> "SilenceLog":
        """Reads the new records. Raises KafkaException if Kafka doesn't answer."""
        for record in self._tail.read_new():
            del record["version"]
            known = self.silences.get(record["id"])
            if known is None or known.ended is None:
                self.silences[record["id"]] = Silence(**record)
        return self
