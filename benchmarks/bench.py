"""What every workload is given."""

from dataclasses import dataclass
from pathlib import Path

from benchmarks.kafka import Kafka

RECORDS = 6_000_000

_FEWEST = 10_000  # Enough for some firings.


@dataclass(frozen=True)
class Bench:
    kafka: Kafka
    records: int = RECORDS
    """Of the fleet workload. The others' sizes follow from it."""
    baseline: Path | None = None
    """The `tocsin` command of another version, for the targets that say "no slower"."""
    flink_parallelisms: tuple[int, ...] = (1, 2)

    def share(self, parts: float) -> int:
        return max(round(self.records / parts), min(self.records, _FEWEST))
