"""Has the state moved to more partitions, for `tocsin reset partitions`, where workers may not or are not running."""

import math
from collections.abc import Callable, Iterator

from tocsin.common.errors import RunError, UsageError
from tocsin.kafka.changelog.position import AppPosition
from tocsin.kafka.client.cluster import Cluster, Topic, with_retries
from tocsin.kafka.client.reading import newest
from tocsin.kafka.inputs.decoding import SourceDecoder
from tocsin.kafka.inputs.formats import Registry
from tocsin.kafka.topics.app_topics import Names
from tocsin.language.model.plan import Plan
from tocsin.runner.rescaling.placement import SAMPLE, Placement
from tocsin.runner.rescaling.routing import Anchors

RunWorker = Callable[[list[str]], None]
"""Runs the app until the state has moved. It is passed the actions that stored rules may use."""


def rescale(
    cluster: Cluster, names: Names, plan: Plan, registry: Registry, at_least: int, run_worker: RunWorker | None
) -> Iterator[str]:
    """Rescales the app, and yields a line for each change. Without `run_worker`, it only tells what it would do."""
    position = AppPosition(cluster, names)
    deployed = position.deployments
    if position.missing:
        raise RunError(f"first of all, {position.troubles[0]}")
    if deployed.text != plan.text:
        raise UsageError("give the plan that the app last ran, and edit it afterwards")
    inputs = [topic for topic in position.inputs.values() if topic.name != names.shuffle]
    after = max(at_least, position.state.partitions, *(topic.partitions for topic in inputs))
    if after == position.width and not (position.rescaling or deployed.rerouting):
        return
    for topic in inputs:
        for change in deployed.count_changes([topic]):
            yield change + _partitioners(cluster, names, plan, registry, topic, deployed.counts[topic.name])
    if run_worker:
        cluster.add_partitions([*names.monthly, names.shuffle, names.state], after)
        run_worker(deployed.actions)
    yield f"the state goes from {position.width} to {after} partitions"


def _partitioners(cluster: Cluster, names: Names, plan: Plan, registry: Registry, topic: Topic, before: int) -> str:
    """Returns words that say which partitioners explain where the topic's newest records are."""
    if (source := next((s for s in plan.sources if s.topic == topic.name and s.keys), None)) is None:
        return ", with no keys"
    decoder, sample = SourceDecoder(source, registry), with_retries(lambda: newest(cluster, names.app, topic, SAMPLE))
    while not decoder.ready(sample):
        pass
    placement = Placement(decoder, Anchors(plan), [before, topic.partitions], before, None)
    placement.note(sample, -math.inf)
    return f", by {' or '.join(placement.partitioners()) or 'an unknown partitioner'}"
