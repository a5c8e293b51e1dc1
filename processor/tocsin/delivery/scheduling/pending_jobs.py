"""Keeps a destination's pending jobs, and decides the order in which they are tried."""

import heapq
import math
from collections import OrderedDict, defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from itertools import count
from typing import NamedTuple

from tocsin.delivery.scheduling.jobs import Clock, Job

FEW = 10
"""While no more than this many jobs of a key wait, they keep their order, and all get the highest of their priorities.
"""


class _Entry(NamedTuple):
    """An entry is a key's next job in one of the heaps. The lowest `rank` comes first."""

    rank: float
    order: int
    serial: int
    job: Job


@dataclass(slots=True)
class _KeyJobs:
    """This holds the jobs of one key, in a line for each rule."""

    rules: dict[Hashable, OrderedDict[Job, None]] = field(default_factory=lambda: defaultdict(OrderedDict))
    locks: int = 0
    entry: _Entry | None = None
    """This is the key's current entry in a heap. Any other entry of the key is out of date, and is skipped."""


class PendingJobs:
    """This holds the jobs that wait or are in flight. Only the scheduler's thread uses it.

    Each key offers one job at a time. Of those, the highest priority goes first, and then the oldest. An offered job is
    in one of three heaps: it is not due yet, its try is promising (see `Tries.promising`), or it is a retry.
    """

    def __init__(self, monotonic: Clock) -> None:
        self.size = 0
        self._monotonic = monotonic
        self._by_key: defaultdict[Hashable, _KeyJobs] = defaultdict(_KeyJobs)
        self._serials = count()
        self._promising: list[_Entry] = []
        self._retries: list[_Entry] = []
        """Retries are ranked by the time of their last failure, so that each gets its turn."""
        self._timers: list[_Entry] = []

    def add(self, job: Job) -> None:
        """Adds a job at the end of its line. It is not offered before the next `update` of its key."""
        job.order = next(self._serials)
        self._by_key[job.key].rules[job.rule][job] = None
        self.size += 1

    def remove(self, job: Job) -> None:
        """Removes a job, and closes it."""
        rules = self._by_key[job.key].rules
        del rules[job.rule][job]
        if not rules[job.rule]:
            del rules[job.rule]
        self.size -= 1
        self.update(job.key)
        job.close()

    def __contains__(self, job: Job) -> bool:
        return job in self.jobs_of(job.key, job.rule)

    def __iter__(self) -> Iterator[Job]:
        """Iterates over a copy of the jobs, in which each line is in order."""
        return iter([job for key_jobs in self._by_key.values() for jobs in key_jobs.rules.values() for job in jobs])

    def jobs_of(self, key: Hashable, rule: Hashable) -> OrderedDict[Job, None]:
        """Returns one line's jobs in order. The caller must not change the result."""
        key_jobs = self._by_key.get(key)
        return (key_jobs.rules.get(rule) if key_jobs else None) or OrderedDict()

    def lock(self, key: Hashable) -> None:
        """Keeps the key from offering a job until it has been unlocked as often as it was locked."""
        key_jobs = self._by_key[key]
        key_jobs.locks += 1
        key_jobs.entry = None

    def unlock(self, key: Hashable) -> None:
        self._by_key[key].locks -= 1
        self.update(key)

    def first(self, promising: bool) -> Job | None:
        """Returns the next job that is due, either among the promising ones or among the retries."""
        while self._timers and self._timers[0].rank <= self._monotonic():
            if self._is_current(entry := heapq.heappop(self._timers)):
                self.update(entry.job.key)
        heap = self._promising if promising else self._retries
        while heap and not self._is_current(heap[0]):
            heapq.heappop(heap)
        return heap[0].job if heap else None

    def newest(self) -> Job:
        """Returns the newest of the promising jobs that are due. There must be one."""
        return max(filter(self._is_current, self._promising), key=lambda entry: entry.order).job

    def update(self, key: Hashable) -> None:
        """Chooses the job that a key offers. Call it when a job's priority, tries or `not_before` have changed."""
        if (key_jobs := self._by_key.get(key)) is None or key_jobs.locks:
            return
        if not key_jobs.rules:
            del self._by_key[key]
            return
        heads, now = list(map(next, map(iter, key_jobs.rules.values()))), self._monotonic()
        job = most_urgent = heads[0]
        if len(heads) > 1:
            job, most_urgent = min(heads, key=lambda j: j.order), max(heads, key=_urgency)
            if job.tries.failed_at is not None or sum(map(len, key_jobs.rules.values())) > FEW:
                job = most_urgent
            if job.tries.is_stuck(now):  # The key's other rules may be all that the destination has to take.
                job = most_urgent = max((head for head in heads if head.tries.promising), key=_urgency, default=job)
        if (due_at := max(job.not_before, job.tries.due_at)) > now:
            heap, rank = self._timers, due_at
        elif job.tries.promising:
            heap, rank = self._promising, -most_urgent.priority
        else:
            heap, rank = self._retries, job.tries.failed_at or 0.0
        key_jobs.entry = _Entry(rank, job.order, next(self._serials), job)
        if rank < math.inf:
            heapq.heappush(heap, key_jobs.entry)
        if len(heap) > 2 * len(self._by_key) + 100:
            heap[:] = sorted(filter(self._is_current, heap))

    def _is_current(self, entry: _Entry) -> bool:
        key_jobs = self._by_key.get(entry.job.key)
        return key_jobs is not None and key_jobs.entry is entry


def _urgency(job: Job) -> tuple[float, int]:
    return job.priority, -job.order
