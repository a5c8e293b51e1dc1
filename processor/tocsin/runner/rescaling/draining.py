"""Waits until nothing is under way in an app that would miss a key which has moved."""

from collections.abc import Collection, Iterator

from tocsin.kafka.client.cluster import Cluster
from tocsin.runner.app import App
from tocsin.runner.commit.commits import Commits
from tocsin.runner.partition import Partition


def drain(cluster: Cluster, app: App, partitions: Collection[Partition], commits: Commits) -> Iterator[None]:
    """Takes all of the app's partitions, whose sources are paused. The worker's loop has a turn after each step.

    At its end the shuffle has no rows, all effects are delivered, all is committed, and delivery is paused.
    """
    while True:
        while any(partition.outbox.waiting for partition in partitions):
            yield
        for partition in partitions:
            partition.take_waiting_rows()
        commits.flush()
        sent = sum(partition.rows_sent for partition in partitions)
        ends = cluster.ends((app.names.shuffle, p.number) for p in partitions if app.names.shuffle in p.offsets)
        while any(p.offsets.get(app.names.shuffle, 0) < ends.get((app.names.shuffle, p.number), 0) for p in partitions):
            yield
        is_empty = not any(partition.rows_wait or partition.is_urgent for partition in partitions)
        merges = [merge for partition in partitions for merge in partition.engine.shuffle.merges.values()]
        has_same_rules = all(merge.epoch == app.rules.horizon for merge in merges)
        if is_empty and has_same_rules and sum(partition.rows_sent for partition in partitions) == sent:
            commits.hand_over()
            if not any(partition.outbox.waiting for partition in partitions):
                return
        yield
