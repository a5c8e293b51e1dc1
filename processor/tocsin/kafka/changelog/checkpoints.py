"""This module finds each partition's last checkpoint, without reading the rest of its state."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any

from confluent_kafka import Consumer, Message

from tocsin.kafka.changelog.state import CHECKPOINT_KEY, StateLog
from tocsin.kafka.client.cluster import Cluster, PartitionId, Topic, with_retries
from tocsin.kafka.client.reading import PATIENCE, read_range, tp_of
from tocsin.schemas import avro

_REACH_FACTOR = 32


@dataclass
class SavedCheckpoint:
    """A partition's last checkpoint, and the log with which another can be written in its place."""

    checkpoint: dict[str, Any]
    log: StateLog

    def input(self, topic: str) -> dict[str, Any] | None:
        """Returns the checkpoint's entry for an input topic, if it has one."""
        return next((entry for entry in self.checkpoint["inputs"] if entry["topic"] == topic), None)

    def correlated(self, firings: Topic) -> dict[PartitionId, int]:
        """Returns the correlator's next offset in each partition of the firings, or none unless it runs here."""
        saved = self.checkpoint["correlator"]
        is_running = saved and saved["running"] and saved["topic_id"] == firings.id
        return dict(zip(firings.tps, saved["offsets"], strict=False)) if is_running else {}

    @property
    def waiting(self) -> dict[str, int]:
        """Returns how many effects each destination is yet to get."""
        cursors = self.checkpoint["cursors"]
        counts = {f"{c['action']} {c['target']}".strip(): c["emitted"] - c["settled"] for c in cursors}
        return {destination: count for destination, count in counts.items() if count}


def last_checkpoints(
    cluster: Cluster, app: str, state: Topic, settled: bool = False, reader: Consumer | None = None
) -> dict[int, SavedCheckpoint]:
    """Returns the last checkpoint of each partition that has one. With `settled`, it waits out open transactions.

    A commit ends with its checkpoint, so this reads the last few records, and reaches further back until it finds one.
    """
    firsts = with_retries(lambda: cluster.starts(state.tps))
    ends = with_retries(lambda: (cluster.ends if settled else cluster.readable_ends)(state.tps))
    found: dict[int, SavedCheckpoint] = {}
    wanted, reach = state.tps, _REACH_FACTOR

    def read(starts: Mapping[PartitionId, int]) -> dict[int, SavedCheckpoint]:
        batches = read_range(cluster, app, starts, ends, math.inf if settled else PATIENCE, reader)
        return _checkpoints_in(chain.from_iterable(batches))

    while wanted:
        starts = {tp: max(firsts[tp], ends[tp] - reach) for tp in wanted}
        found |= with_retries(partial(read, starts))
        wanted = [tp for tp in wanted if tp[1] not in found and starts[tp] > firsts[tp]]
        reach *= _REACH_FACTOR
    return found


def _checkpoints_in(messages: Iterable[Message]) -> dict[int, SavedCheckpoint]:
    parts: dict[int, dict[bytes, Any]] = {}
    for message in messages:
        if (key := message.key() or b"").startswith(CHECKPOINT_KEY):
            parts.setdefault(tp_of(message)[1], {})[key] = message.value()
    found = {}
    for number, records in sorted(parts.items()):
        if CHECKPOINT_KEY in records:
            log, records = StateLog(), {key: value for key, value in records.items() if value is not None}
            log.join(records)
            found[number] = SavedCheckpoint(avro.decode("checkpoint", records[CHECKPOINT_KEY]), log)
    return found
