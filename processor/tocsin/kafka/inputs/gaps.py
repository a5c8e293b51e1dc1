"""This module describes gaps: places where an input no longer fits the app's offsets, so that it goes on elsewhere."""

from dataclasses import dataclass
from typing import Any, Literal

Cause = Literal["aged_out", "recreated", "truncated", "skipped"]


@dataclass(frozen=True)
class Gap:
    """One partition of an input goes on from the offset `end`, and not from `start`, where the app stood."""

    topic: str
    partition: int
    cause: Cause
    start: int
    end: int

    @property
    def voids_offsets(self) -> bool:
        """Whether offsets that the app has read now belong to other records."""
        return self.cause in ("recreated", "truncated")

    @property
    def reason(self) -> str:
        return {
            "aged_out": f"retention has deleted {self.end - self.start:,} offsets that were never read",
            "recreated": "the topic was deleted and re-created",
            "truncated": "records that were already read are gone",
            "skipped": f"tocsin reset offsets has skipped {self.end - self.start:,} offsets",
        }[self.cause]

    def __str__(self) -> str:
        return f"{self.topic} partition {self.partition}: {self.reason}"

    def to_journal(self, partition: int, time: int) -> dict[str, Any]:
        """Returns the fields of an entry in that partition's journal, whose own offsets say where it stood."""
        elsewhere = {} if partition == self.partition else {"partition": self.partition, "start": self.start}
        return {"topic": self.topic, "cause": self.cause, "offset": self.end, "time": time} | elsewhere


def find_gap(topic: str, partition: int, offset: int, first: int, end: int, recreated: bool = False) -> Gap | None:
    """Returns the gap, if any, between the app's next offset and the range that the partition has now."""
    if recreated:
        return Gap(topic, partition, "recreated", offset, first)
    if offset < first:
        return Gap(topic, partition, "aged_out", offset, first)
    return Gap(topic, partition, "truncated", offset, end) if offset > end else None
