"""The app's plans, and the offsets at which it began to read each topic.

The first worker to start writes these for all partitions at once, so none depends on when its owner
gets round to it. Of two workers that race, the first record counts for both.
"""

import logging
from contextlib import closing
from typing import Any, Literal

from tocsin import avro
from tocsin.errors import RunError
from tocsin.kafka.cluster import Cluster, Slot, Topic, patiently
from tocsin.kafka.reading import read_to
from tocsin.kafka.topics import AppTopics, verify_same, verify_width
from tocsin.plugin import MILLISECOND

log = logging.getLogger(__name__)

Beginning = Literal["start", "end"] | int
"""Or a time, in microseconds."""


def deploy(cluster: Cluster, topics: AppTopics, text: str, beginning: Beginning) -> dict[Slot, int]:
    """Records the plan if it is new, and gives each input partition's first offset."""
    current, starts = _read(cluster, topics)
    _verify(topics, starts)
    verify_width(topics)
    if current != text:
        ours = [starts.get(name) or _choose(cluster, topic, beginning) for name, topic in topics.inputs.items()]
        # The state topic too, or once the group's offsets expire a new one would pass for a first start.
        ours.append(_choose(cluster, topics.written[topics.names.state], "start"))
        _append(cluster, topics, avro.encode("deployment", text=text, starts=ours))
        starts = {start["topic"]: start for start in ours} | _read(cluster, topics)[1]
        _verify(topics, starts)
    return {(name, n): offset for name in topics.inputs for n, offset in enumerate(starts[name]["offsets"])}


def _read(cluster: Cluster, topics: AppTopics) -> tuple[str | None, dict[str, Any]]:
    slot = (topics.names.plans, 0)
    text: str | None = None
    starts: dict[str, Any] = {}
    with closing(cluster.clients.reader(topics.names.app)) as consumer:
        for records in read_to(
            consumer, patiently(lambda: cluster.starts([slot])), patiently(lambda: cluster.ends([slot]))
        ):
            for record in records:
                deployment = avro.decode("deployment", record.value() or b"")
                text = deployment["text"]
                starts = {start["topic"]: starts.get(start["topic"], start) for start in deployment["starts"]}
    return text, starts


def _verify(topics: AppTopics, starts: dict[str, Any]) -> None:
    for topic in (*topics.inputs.values(), topics.written[topics.names.state]):
        if start := starts.get(topic.name):
            verify_same(Topic(topic.name, start["topic_id"], len(start["offsets"])), topic)


def _choose(cluster: Cluster, topic: Topic, beginning: Beginning) -> dict[str, Any]:
    firsts = patiently(lambda: cluster.starts(topic.slots))
    chosen = firsts if beginning == "start" else patiently(lambda: cluster.ends(topic.slots))
    if isinstance(beginning, int):
        found = patiently(lambda: cluster.offsets_at(topic.slots, max(beginning // MILLISECOND, 0)))
        chosen |= {slot: offset for slot, offset in found.items() if offset >= 0}
    if beginning != "start":
        skipped = sum(chosen.values()) - sum(firsts.values())
        log.info(
            "first start on %s: skipping %s records (a new app with --from start reads them)",
            topic.name,
            f"{skipped:,}",
        )
    return {"topic": topic.name, "topic_id": topic.id, "offsets": [chosen[slot] for slot in topic.slots]}


def _append(cluster: Cluster, topics: AppTopics, record: bytes) -> None:
    name = topics.names.plans
    if len(record) > min(topics.room[name], topics.room[topics.names.journal]):
        raise RunError(
            f"the plan doesn't fit in a message: raise max.message.bytes of {name} and {topics.names.journal}"
        )
    errors: list[Any] = []
    producer = cluster.clients.producer(message_timeout_ms=30_000)
    producer.produce(name, record, partition=0, on_delivery=lambda error, _: errors.append(error))
    producer.flush()
    if errors[0]:
        raise RunError(f"can't write to {name}: {errors[0].str()}")
