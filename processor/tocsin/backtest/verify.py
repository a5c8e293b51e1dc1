"""`tocsin verify` replays an app's input with its journal, and compares the firings with those in its topic."""

from collections import deque
from collections.abc import Callable, Generator, Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass
from itertools import islice

import msgspec

from tocsin.common.errors import RunError
from tocsin.diagnostics.summary import Summary
from tocsin.engine.outputs import Outputs
from tocsin.kafka.client.cluster import Cluster, PartitionId, with_retries
from tocsin.kafka.client.reading import read_to
from tocsin.kafka.inputs.formats import Registry
from tocsin.kafka.records.messages import decode_firing
from tocsin.kafka.topics.app_topics import Names, app_topic
from tocsin.language.catalog import Catalog
from tocsin.plugin import Firing
from tocsin.replay.journal.app import AppReplay, AtEnd, require_retained
from tocsin.replay.journal.exact import NoExactReplay


@dataclass
class Difference(Exception):
    """The topic and the replay disagree on a firing. The side that lacks it is None."""

    partition: int
    stored: Firing | None
    replayed: Firing | None


class Incomplete(RunError):
    """The firings that could be replayed are equal, but the others can't be. The message says from where."""


def verify(
    cluster: Cluster,
    names: Names,
    catalog: Catalog,
    registry: Registry,
    summary: Summary,
    watch: Callable[[Outputs], None] = lambda _: None,
    at_end: AtEnd | None = None,
) -> int:
    """Returns the number of equal firings, or raises the first Difference, or Incomplete. The app may be running."""
    firings = app_topic(cluster, names, names.firings)
    # All firings before these ends are covered by the checkpoints that the replay reads next, and runs to.
    ends, matched = with_retries(lambda: cluster.readable_ends(firings.tps)), 0
    try:
        require_retained(cluster, firings.tps)
        app = AppReplay(cluster, names, catalog, registry, summary)
    except NoExactReplay as reason:
        raise Incomplete(f"can't verify: {reason}") from None
    limits = []
    for numbers in app.groups:
        with ExitStack() as readers:
            stored = {n: readers.enter_context(closing(_Stored(cluster, names, n))) for n in numbers}
            try:
                for n, outputs in app.run(numbers, at_end):
                    watch(outputs)
                    summary.add_failures(outputs.failures)
                    for fired in (fired for fired in outputs.firings if fired.listed):
                        stored[n].match(fired.firing)
                for n, topic in stored.items():
                    topic.require_no_more(ends[names.firings, n])
            except NoExactReplay as reason:
                which = f"partition {numbers[0]}" if len(numbers) == 1 else "any partition"
                count = sum(topic.matched for topic in stored.values())
                limits.append(f"can't verify {which} after {count:,} firings: {reason}")
            matched += sum(topic.matched for topic in stored.values())
    if limits:
        compared = f"{matched:,} firings are those of the replay, and no other was compared"
        raise Incomplete("\n".join([compared, *limits]))
    return matched


class _Stored:
    """This reads one partition of the firings topic. A rule's firings for a key are in order; others may be mixed."""

    def __init__(self, cluster: Cluster, names: Names, partition: int) -> None:
        self.matched = 0
        self._partition = partition
        tp = (names.firings, partition)
        self._firings = _read_firings(cluster, names, tp, with_retries(lambda: cluster.readable_ends([tp])))
        self._ahead: dict[bytes, deque[tuple[int, Firing]]] = {}

    def close(self) -> None:
        self._firings.close()

    def match(self, replayed: Firing) -> None:
        series = _series_of(replayed)
        while series not in self._ahead and (found := next(self._firings, None)):
            self._ahead.setdefault(_series_of(found[1]), deque()).append(found)
        if series not in self._ahead:
            raise Difference(self._partition, None, replayed)
        _, stored = self._ahead[series].popleft()
        if not self._ahead[series]:
            del self._ahead[series]
        if _shown(stored, stored.cut) != _shown(replayed, stored.cut):
            raise Difference(self._partition, stored, replayed)
        self.matched += 1

    def require_no_more(self, end: int) -> None:
        left = [*(queue[0] for queue in self._ahead.values()), *islice(self._firings, 1)]
        if left and (first := min(left, key=lambda found: found[0]))[0] < end:
            raise Difference(self._partition, first[1], None)


def _series_of(firing: Firing) -> bytes:
    return msgspec.json.encode([firing.stream, firing.rule, firing.key])


def _shown(firing: Firing, cut: bool) -> bytes:
    left_out = ("record", "annotations", "cut") if cut else ()
    return msgspec.json.encode({k: v for k, v in firing.to_json().items() if k not in left_out}, order="sorted")


def _read_firings(
    cluster: Cluster, names: Names, tp: PartitionId, ends: Mapping[PartitionId, int]
) -> Generator[tuple[int, Firing], None, None]:
    with closing(cluster.clients.reader(names.app, queued_max_messages_kbytes=1024)) as consumer:
        for messages in read_to(consumer, {tp: 0}, ends):
            for message in messages:
                firing, listed, _ = decode_firing(message.value() or b"")
                if listed:
                    yield message.offset() or 0, firing
