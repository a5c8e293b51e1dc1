"""Reads from the checkpoints where all of an app's partitions stand with their warm-up."""

from collections.abc import Mapping
from typing import NamedTuple

from tocsin.engine.backfill.cuts import Cut, Cuts, origins_of
from tocsin.engine.backfill.suspensions import Standing
from tocsin.kafka.changelog.checkpoints import last_checkpoints
from tocsin.kafka.client.cluster import Cluster, PartitionId
from tocsin.runner.app import App


class Survey(NamedTuple):
    standings: list[Standing]
    """Each partition's standing, in their order."""
    epoch: int
    """The number of changes of stored rules that every origin has taken."""
    offsets: Mapping[PartitionId, int]

    @property
    def cuts(self) -> list[Cuts]:
        return [standing.now for standing in self.standings]


def survey(cluster: Cluster, app: App) -> Survey | None:
    """Returns the survey, or None until every partition has made a commit under this worker's plan."""
    saved = last_checkpoints(cluster, app.names.app, app.topics.written[app.names.state])
    checkpoints = [saved[number].checkpoint for number in sorted(saved)]
    if [checkpoint["plan"] for checkpoint in checkpoints] != [app.fingerprint] * app.topics.partitions:
        return None
    offsets = {(entry["topic"], n): entry["offset"] for n, each in enumerate(checkpoints) for entry in each["inputs"]}
    added = {(entry["topic"], entry["partition"]): entry["offset"] for entry in checkpoints[0]["added"]}
    origins, topics = origins_of(app.plan), {source.name: source.topic or "" for source in app.plan.sources}
    standings = [Standing.decode(checkpoint["warming"]) for checkpoint in checkpoints]
    for number, standing in enumerate(standings):
        # A partition in which nothing is cold tells only its offsets.
        standing.now = standing.now or {o: Cut(offsets.get((topics.get(o, ""), number), 0)) for o in origins}
    for origin, cut in standings[0].now.items():
        cut.added = {number: offset for (topic, number), offset in added.items() if topic == topics.get(origin)}
    epoch = min(checkpoint["epochs"].get(origin, 0) for checkpoint in checkpoints for origin in origins)
    return Survey(standings, epoch, offsets | added)
