"""Makes the tries at one destination, several at once if it allows that."""

from collections.abc import Callable, Iterator
from queue import Empty, SimpleQueue

from tocsin.delivery.scheduling.jobs import Job
from tocsin.delivery.scheduling.send_queue import FEW, SendQueue
from tocsin.delivery.sending.attempts import Health

Submit = Callable[[Callable[[], None]], None]
"""Begins a call on another thread, or makes it at once."""


class Sender:
    """Only the scheduler's thread calls it."""

    def __init__(
        self, queue: SendQueue, health: Health, submit: Submit, concurrency: int, monotonic: Callable[[], float]
    ) -> None:
        self.in_flight = 0
        self._queue, self._health, self._submit = queue, health, submit
        self._concurrency, self._monotonic = concurrency, monotonic
        self._outcomes: SimpleQueue[tuple[Job, BaseException | None]] = SimpleQueue()
        self._failed: set[Job] = set()
        """The jobs that have failed since the destination last took something."""
        self._troubled: set[Job] = set()
        """The jobs that have ever failed. `oldest_failure` drops those that have left the queue."""
        self._probes = 0

    @property
    def has_outcome(self) -> bool:
        """Whether a try has ended that `collect` has yet to deal with."""
        return not self._outcomes.empty()

    def oldest_failure(self) -> float | None:
        """The earliest time at which a job that still waits has failed."""
        self._troubled = {job for job in self._troubled if job in self._queue}
        self._failed &= self._troubled
        return min((job.tries.first_failed_at for job in self._troubled), default=None)

    def next(self) -> Job | None:
        """The job to try now, if there is one."""
        now, queue, health = self._monotonic(), self._queue, self._health
        if self.in_flight >= self._concurrency:
            return None
        if health.allows(True, now) and (job := queue.first(promising=True)):
            # The front of the queue may be a long run of notices that are all refused, so every other probe skips it.
            return queue.newest() if health.is_down and self._probes % 2 else job
        return queue.first(promising=False) if health.allows(False, now) else None

    def start(self, job: Job, call: Callable[[], None]) -> None:
        def attempt() -> None:
            try:
                call()
            except BaseException as error:  # Ctrl-C never comes to this thread, and every try needs an outcome.
                self._outcomes.put((job, error))
            else:
                self._outcomes.put((job, None))

        self._failed.discard(job)
        self._probes += self._health.is_down and job.tries.promising
        self._health.began(job.tries, self._monotonic())
        for key in (job.key, *job.locks):
            self._queue.lock(key)
        job.in_flight, self.in_flight = True, self.in_flight + 1
        self._submit(attempt)

    def collect(self, wait: float) -> Iterator[Job]:
        """Deals with the tries that have ended, and gives their jobs. It waits up to `wait` seconds for the first."""
        while self.in_flight:
            try:
                job, error = self._outcomes.get(timeout=wait)
            except Empty:
                break
            job.in_flight, self.in_flight, wait = False, self.in_flight - 1, 0
            if job in self._queue:  # Or its partition has gone meanwhile.
                self._note(job, error)
            for key in (job.key, *job.locks):
                self._queue.unlock(key)
            yield job
        if self._health.failing_since is not None and not self._queue.size:
            self._health.failing_since = None

    def _note(self, job: Job, error: BaseException | None) -> None:
        failure = None if error is None else self._health.failed(job.tries, job.subject, error, self._monotonic())
        if error is None:
            self._health.succeeded(job.tries, self._monotonic())
            self._probes = 0
            while self._failed:
                earlier = self._failed.pop()
                earlier.tries.promising = True
                self._queue.update(earlier.key)
        if error is None or failure is not None:
            job.finish(failure)
            self._queue.remove(job)
            # A busy key that is refused would otherwise fill the memory, which all keys share.
            line = self._queue.jobs_of(job.key, job.rule)
            if failure is not None and job.tries.is_condemned and len(line) > FEW:
                next(iter(line)).tries.is_condemned = True
        elif job.failed():
            self._failed.add(job)
            self._troubled.add(job)
        else:
            self._queue.remove(job)
