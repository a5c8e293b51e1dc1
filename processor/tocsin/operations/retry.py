"""`tocsin dead-letters retry`: asks an app's workers to judge its dead letters again, and tells what came of it."""

import time
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from tocsin.common.errors import UsageError
from tocsin.kafka.client.cluster import Cluster, PartitionId, with_retries
from tocsin.kafka.logs.deployments import DeploymentLog
from tocsin.kafka.records.dead_letters import OUT_OF_REACH, Letter, Place, cursors_of, read_letters, retried
from tocsin.kafka.topics.app_topics import Names, app_topic
from tocsin.language.catalog import Catalog

_SECONDS_BETWEEN_LOOKS = 0.5

_Message = tuple[tuple[str, PartitionId], int]
"""A letter's origin and its message's offset. A message that is refused again has the same."""


@dataclass
class Outcome:
    judged: int = 0
    refused_again: int = 0
    out_of_reach: int = 0
    passed_on: int = 0
    """Those that now wait in another partition, since partitions were added after they had been refused."""

    def __str__(self) -> str:
        counts = {
            "refused again": self.refused_again,
            f"left, since {OUT_OF_REACH}": self.out_of_reach,
            "passed on to the partitions of their keys, for the next retry": self.passed_on,
        }
        return "\n".join([f"judged: {self.judged:,}", *(f"{what}: {n:,}" for what, n in counts.items() if n)])


def open_letters(cluster: Cluster, names: Names) -> Iterator[Letter]:
    """All but those that were retried. One that was refused again has a new letter."""
    tps = app_topic(cluster, names, names.dead_letters).tps
    done = retried(cluster, names, cursors_of(cluster, names))
    starts, ends = with_retries(lambda: (cluster.starts(tps), cluster.ends(tps)))
    return (letter for letter in read_letters(cluster, names, starts, ends) if letter.place not in done)


class Retry:
    """It covers the letters that there are when it is made, and that no earlier retry has come to."""

    def __init__(self, cluster: Cluster, names: Names, catalog: Catalog) -> None:
        self._cluster, self._names = cluster, names
        self._tps = app_topic(cluster, names, names.dead_letters).tps
        self._deployed = with_retries(DeploymentLog(cluster, names).catch_up)
        if not self._deployed.text:
            raise UsageError(f"the app {names.app} has never run")
        plan, cursors = self._deployed.plan(catalog), cursors_of(cluster, names)
        firsts, self._ends = with_retries(lambda: (cluster.starts(self._tps), cluster.ends(self._tps)))
        self.obstacles = Counter[str]()
        """How many letters can't be retried, by the reason."""
        self._wanted: dict[Place, _Message] = {}
        starts = {tp: max(first, cursors.get(tp[1], 0)) for tp, first in firsts.items()}
        for letter in read_letters(cluster, names, starts, self._ends):
            if obstacle := letter.obstacle(plan):
                self.obstacles[obstacle] += 1
            else:
                self._wanted[letter.place] = letter.origin, letter.offset

    def __len__(self) -> int:
        return len(self._wanted)

    def request(self) -> None:
        deployed = with_retries(self._deployed.catch_up)
        goals = [self._ends[tp] for tp in sorted(self._tps)]
        self._cluster.append(self._names.plans, deployed.successor(number=deployed.number, retry_to=goals))

    def wait(self) -> Outcome | None:
        """Until the workers have come to the last of the letters. Gives None if the app has no worker."""
        cluster, names = self._cluster, self._names
        while True:
            has_workers = with_retries(lambda: cluster.members(names.app))
            cursors = cursors_of(cluster, names)
            if all(cursors.get(number, 0) > offset for number, offset in self._wanted):
                return self._outcome(retried(cluster, names, cursors) & self._wanted.keys())
            if not has_workers:
                return None
            time.sleep(_SECONDS_BETWEEN_LOOKS)

    def _outcome(self, done: set[Place]) -> Outcome:
        homes = {self._wanted[place]: place[0] for place in done}
        again = [
            letter.place[0] == home
            for letter in self._later_letters()
            if letter.fields["offset"] is not None and (home := homes.get((letter.origin, letter.offset))) is not None
        ]
        return Outcome(len(done) - len(again), sum(again), len(self) - len(done), len(again) - sum(again))

    def _later_letters(self) -> Iterable[Letter]:
        return read_letters(self._cluster, self._names, self._ends, with_retries(lambda: self._cluster.ends(self._tps)))
