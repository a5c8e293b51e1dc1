"""The order in which a destination's jobs are tried."""

import heapq
import math
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from itertools import count
from typing import NamedTuple

from tocsin.delivery.scheduling.jobs import Job

FEW = 10
"""While no more than this many jobs of a key wait, a severe one takes the earlier ones along."""


class _Entry(NamedTuple):
    rank: float
    order: int
    serial: int
    job: Job


@dataclass(slots=True)
class _Line:
    """The jobs of one key."""

    rules: dict[Hashable, OrderedDict[Job, None]] = field(default_factory=dict)
    locks: int = 0
    entry: _Entry | None = None
    """Its next job, as a heap has it. Any other entry of this key is out of date."""


class SendQueue:
    """The highest priority goes first, and then the oldest. Each key offers one job at a time."""

    def __init__(self, monotonic: Callable[[], float]) -> None:
        self.size = 0
        self._monotonic = monotonic
        self._lines: defaultdict[Hashable, _Line] = defaultdict(_Line)
        self._serials = count()
        self._promising: list[_Entry] = []
        self._retries: list[_Entry] = []
        """By the time of their last failure, so that each gets its turn."""
        self._timers: list[_Entry] = []

    def add(self, job: Job) -> None:
        """Its key offers it after the next `update`."""
        job.order, rules = next(self._serials), self._lines[job.key].rules
        if job.rule not in rules:
            rules[job.rule] = OrderedDict()
        rules[job.rule][job] = None
        self.size += 1

    def remove(self, job: Job) -> None:
        rules = self._lines[job.key].rules
        del rules[job.rule][job]
        if not rules[job.rule]:
            del rules[job.rule]
        self.size -= 1
        self.update(job.key)
        job.close()

    def __contains__(self, job: Job) -> bool:
        return job in self.jobs_of(job.key, job.rule)

    def __iter__(self) -> Iterator[Job]:
        """The jobs as they are now, in order for each key and rule."""
        return iter([job for line in self._lines.values() for jobs in line.rules.values() for job in jobs])

    def jobs_of(self, key: Hashable, rule: Hashable) -> OrderedDict[Job, None]:
        line = self._lines.get(key)
        return (line.rules.get(rule) if line else None) or OrderedDict()

    def lock(self, key: Hashable) -> None:
        """The key offers no job until it has been unlocked as often."""
        line = self._lines[key]
        line.locks, line.entry = line.locks + 1, None

    def unlock(self, key: Hashable) -> None:
        self._lines[key].locks -= 1
        self.update(key)

    def first(self, promising: bool) -> Job | None:
        """The next of the jobs that are due, among those whose try is promising or among the others."""
        while self._timers and self._timers[0].rank <= self._monotonic():
            if self._is_current(entry := heapq.heappop(self._timers)):
                self.update(entry.job.key)
        heap = self._promising if promising else self._retries
        while heap and not self._is_current(heap[0]):
            heapq.heappop(heap)
        return heap[0].job if heap else None

    def newest(self) -> Job:
        """The last to come of the promising jobs that are due. There must be one."""
        return max(filter(self._is_current, self._promising), key=lambda entry: entry.order).job

    def update(self, key: Hashable) -> None:
        """Call it when one of the key's jobs has changed its priority, its tries or its `not_before`."""
        if (line := self._lines.get(key)) is None or line.locks:
            return
        if not line.rules:
            del self._lines[key]
            return
        heads, now = list(map(next, map(iter, line.rules.values()))), self._monotonic()
        job = gravest = heads[0]
        if len(heads) > 1:
            job, gravest = min(heads, key=lambda j: j.order), max(heads, key=_gravity)
            if job.tries.failed_at is not None or sum(map(len, line.rules.values())) > FEW:
                job = gravest
            if job.tries.is_stuck(now):  # The key's other rules may be all that the destination has to take.
                job = gravest = max((head for head in heads if head.tries.promising), key=_gravity, default=job)
        if (due_at := max(job.not_before, job.tries.due_at)) > now:
            heap, rank = self._timers, due_at
        elif job.tries.promising:
            heap, rank = self._promising, -gravest.priority
        else:
            heap, rank = self._retries, job.tries.failed_at or 0.0
        line.entry = _Entry(rank, job.order, next(self._serials), job)
        if rank < math.inf:
            heapq.heappush(heap, line.entry)
        if len(heap) > 2 * len(self._lines) + 100:
            heap[:] = sorted(filter(self._is_current, heap))

    def _is_current(self, entry: _Entry) -> bool:
        line = self._lines.get(entry.job.key)
        return line is not None and line.entry is entry


def _gravity(job: Job) -> tuple[float, int]:
    return job.priority, -job.order
