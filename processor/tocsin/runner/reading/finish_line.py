"""Decides when a run under --until-end is over."""

from collections.abc import Mapping

from tocsin.kafka.client.cluster import with_retries
from tocsin.runner.app import App
from tocsin.runner.partition import Partition


class FinishLine:
    """Remembers where the input ended when the worker started."""

    def __init__(self, app: App) -> None:
        self._app, began = app, app.clock.wall()
        self._ends = with_retries(lambda: app.cluster.ends(app.source_tps))
        # The shuffle has no end. What goes through it says up to which time the sources were drained.
        if shuffle := app.topics.inputs.get(app.names.shuffle):
            self._ends |= dict.fromkeys(shuffle.tps, began)

    def read_by(self, partitions: Mapping[int, Partition]) -> bool:
        """Returns whether these partitions have read their sources up to there."""
        offsets = [((topic, p.number), n) for p in partitions.values() for topic, n in p.offsets.items()]
        return all(n >= self._ends[tp] for tp, n in offsets if tp[0] != self._app.names.shuffle)

    def crossed(self, partitions: Mapping[int, Partition]) -> bool:
        """Returns whether all workers have committed that input, and delivered its effects. Raises KafkaException."""
        for partition in partitions.values():
            delivered = partition.delivery.offsets
            if delivered is None or any(n < self._ends[topic, partition.number] for topic, n in delivered.items()):
                return False
        others = [tp for tp in self._ends if tp[1] not in partitions]
        committed = self._app.cluster.committed(self._app.names.app, others)
        reported = {tp: offset.metadata or "" for tp, offset in committed.items()}
        return all(reported.get(tp, "").isdigit() and int(reported[tp]) >= self._ends[tp] for tp in others)
