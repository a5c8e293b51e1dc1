"""Each partition's last checkpoint, without reading the rest of its state."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from confluent_kafka import Consumer

from tocsin.kafka.changelog.state import CHECKPOINT_KEY, StateLog
from tocsin.kafka.client.cluster import Cluster, PartitionId, Topic, with_retries
from tocsin.kafka.client.reading import PATIENCE, read_range, tp_of
from tocsin.schemas import avro

_WIDENING = 32


@dataclass
class Saved:
    checkpoint: dict[str, Any]
    log: StateLog

    def input(self, topic: str) -> dict[str, Any] | None:
        return next((entry for entry in self.checkpoint["inputs"] if entry["topic"] == topic), None)

    @property
    def waiting(self) -> dict[str, int]:
        """How many effects each destination is yet to get."""
        counts = {
            f"{c['action']} {c['target']}".strip(): c["emitted"] - c["settled"] for c in self.checkpoint["cursors"]
        }
        return {destination: count for destination, count in counts.items() if count}


def last_checkpoints(
    cluster: Cluster, app: str, state: Topic, settled: bool = False, reader: Consumer | None = None
) -> dict[int, Saved]:
    """A commit ends with its checkpoint, so it looks from the end. `settled` waits out open transactions."""
    firsts = with_retries(lambda: cluster.starts(state.tps))
    ends = with_retries(lambda: (cluster.ends if settled else cluster.readable_ends)(state.tps))
    found: dict[int, Saved] = {}
    wanted, reach, patience = state.tps, _WIDENING, math.inf if settled else PATIENCE
    while wanted:
        starts = {tp: max(firsts[tp], ends[tp] - reach) for tp in wanted}
        found |= with_retries(partial(_read, cluster, app, starts, ends, patience, reader))
        wanted = [tp for tp in wanted if tp[1] not in found and starts[tp] > firsts[tp]]
        reach *= _WIDENING
    return found


def _read(
    cluster: Cluster,
    app: str,
    starts: Mapping[PartitionId, int],
    ends: Mapping[PartitionId, int],
    patience: float,
    reader: Consumer | None,
) -> dict[int, Saved]:
    parts: dict[int, dict[bytes, Any]] = {number: {} for _, number in starts}
    for messages in read_range(cluster, app, starts, ends, patience, reader):
        for message in messages:
            if (key := message.key() or b"").startswith(CHECKPOINT_KEY):
                parts[tp_of(message)[1]][key] = message.value()
    found = {}
    for number, records in parts.items():
        if CHECKPOINT_KEY in records:
            log, records = StateLog(), {key: value for key, value in records.items() if value is not None}
            log.join(records)
            found[number] = Saved(avro.decode("checkpoint", records[CHECKPOINT_KEY]), log)
    return found
