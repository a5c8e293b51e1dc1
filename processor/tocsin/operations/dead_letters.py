"""Asks an app's workers to judge its dead letters again and tells what came of it, for `tocsin dead-letters retry`."""

import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from tocsin.common.errors import UsageError
from tocsin.kafka.client.cluster import Cluster, PartitionId, with_retries
from tocsin.kafka.logs.deployments import DeploymentLog
from tocsin.kafka.records.dead_letters import OUT_OF_REACH, Letter, Place, cursors_of, read_letters, retried
from tocsin.kafka.topics.app_topics import Names, app_topic
from tocsin.language.catalog import Catalog

_SECONDS_BETWEEN_LOOKS = 0.5

_Message = tuple[tuple[str, PartitionId], int]
"""A message is known by its origin and its offset, which stay the same if it is refused again."""


@dataclass
class Outcome:
    """An outcome counts what became of the letters of one retry."""

    judged: int = 0
    refused_again: int = 0
    out_of_reach: int = 0
    passed_on: int = 0
    """These letters now wait in another partition, since partitions were added after they had been refused."""

    def __str__(self) -> str:
        counts = {"refused again": self.refused_again, f"left, since {OUT_OF_REACH}": self.out_of_reach}
        counts["passed on to the partitions of their keys, for the next retry"] = self.passed_on
        return "\n".join([f"judged: {self.judged:,}", *(f"{what}: {n:,}" for what, n in counts.items() if n)])


def open_letters(cluster: Cluster, names: Names) -> Iterator[Letter]:
    """Returns the dead letters that have not been retried. A message that was refused again has a new letter."""
    tps = app_topic(cluster, names, names.dead_letters).tps
    done = retried(cluster, names, cursors_of(cluster, names))
    starts, ends = with_retries(lambda: (cluster.starts(tps), cluster.ends(tps)))
    return (letter for letter in read_letters(cluster, names, starts, ends) if letter.place not in done)


class Retry:
    """A retry covers the letters that exist when it is made, and that no earlier retry has come to."""

    def __init__(self, cluster: Cluster, names: Names, catalog: Catalog) -> None:
        self._cluster, self._names = cluster, names
        self._tps = app_topic(cluster, names, names.dead_letters).tps
        self._deployed = with_retries(DeploymentLog(cluster, names).catch_up)
        if not self._deployed.text:
            raise UsageError(f"the app {names.app} has never run")
        plan, cursors = self._deployed.plan(catalog), cursors_of(cluster, names)
        firsts, self._ends = with_retries(lambda: (cluster.starts(self._tps), cluster.ends(self._tps)))
        self.obstacles = Counter[str]()
        """This counts the letters that can't be retried, by the reason."""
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
        """Asks the workers for the retry, through the plans topic. It doesn't wait for them."""
        deployed = with_retries(self._deployed.catch_up)
        goals = [self._ends[tp] for tp in sorted(self._tps)]
        self._cluster.append(self._names.plans, deployed.successor(number=deployed.number, retry_to=goals))

    def wait(self) -> Outcome | None:
        """Blocks until the workers have come to the last of the letters. Returns None if the app has no worker."""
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
        ends = with_retries(lambda: self._cluster.ends(self._tps))
        outcome = Outcome(out_of_reach=len(self) - len(done))
        for letter in read_letters(self._cluster, self._names, self._ends, ends):
            if letter.fields["offset"] is not None and (home := homes.get((letter.origin, letter.offset))) is not None:
                outcome.refused_again += letter.place[0] == home
                outcome.passed_on += letter.place[0] != home
        outcome.judged = len(done) - outcome.refused_again - outcome.passed_on
        return outcome
