"""This module follows an app's silences, whose topic is both their current state and their history."""

from dataclasses import asdict, dataclass
from typing import Any, Literal

from tocsin.kafka.client.cluster import Cluster
from tocsin.kafka.logs.schedules import Schedule, schedule_of
from tocsin.kafka.logs.tail import Tail
from tocsin.kafka.topics.app_topics import Names
from tocsin.plugin import format_time
from tocsin.schemas import avro


@dataclass(frozen=True)
class Silence:
    """A span of time in which matching alerts are held back. A recurring one does so only in its schedule's windows."""

    id: str
    rule: str | None
    where: str | None
    time: int
    starts: int | None
    """This is None for a silence that starts at once, whatever the workers' clocks say."""
    until: int | None
    """This is None for a recurring silence that goes on until it is ended."""
    reason: str
    actor: str
    ended: int | None = None
    ended_by: str | None = None
    every: str | None = None
    zone: str | None = None

    def state(self, now: int) -> Literal["pending", "active", "expired", "ended"]:
        """Returns the state, which is "pending" between the windows of a recurring silence."""
        if self.is_over(now):
            return "expired" if self.ended is None else "ended"
        is_due = self.every is None or (self._schedule is not None and self._schedule.holds(now))
        return "active" if is_due and now >= (self.starts or 0) else "pending"

    def is_over(self, now: int) -> bool:
        return self.ended is not None or (self.until is not None and now >= self.until)

    def window(self, now: int) -> tuple[int, int] | None:
        """Returns what is left of a recurring silence's present window, or else its next one, if there is any."""
        if self._schedule is None or self.is_over(now):
            return None
        start, end = self._schedule.window(max(now, self.starts or 0))
        end = min(end, self.until or end)
        return (start, end) if start < end else None

    @property
    def _schedule(self) -> Schedule | None:
        try:
            return None if self.every is None else schedule_of(self.every, self.zone or "UTC")
        except ValueError:  # This machine's list of zones is older than the author's. The silence then mutes nothing.
            return None

    def encode(self) -> bytes:
        return avro.encode("silence", **asdict(self))

    def to_json(self, now: int) -> dict[str, Any]:
        times = {"time": self.time, "starts": self.starts or self.time, "until": self.until, "ended": self.ended}
        shown = {name: time and format_time(time) for name, time in times.items()}
        window = dict(zip(("starts", "until"), map(format_time, self.window(now) or ()), strict=False))
        return asdict(self) | shown | {"state": self.state(now), "window": window or None}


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
