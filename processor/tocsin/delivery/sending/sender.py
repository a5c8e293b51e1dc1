"""Makes the tries at one destination, several at once if it allows that."""

from collections.abc import Callable, Iterator
from queue import Empty, SimpleQueue

from tocsin.delivery.scheduling.jobs import Clock, Job
from tocsin.delivery.scheduling.pending_jobs import FEW, PendingJobs
from tocsin.delivery.sending.attempts import Health, reason_of
from tocsin.delivery.sending.threads import Submit


class Sender:
    """A sender starts tries and collects their outcomes. Only the scheduler's thread calls it."""

    def __init__(self, jobs: PendingJobs, health: Health, submit: Submit, concurrency: int, monotonic: Clock) -> None:
        self.in_flight = 0
        self._pending, self._health, self._submit = jobs, health, submit
        self._concurrency, self._monotonic = concurrency, monotonic
        self._outcomes: SimpleQueue[tuple[Job, BaseException | None]] = SimpleQueue()
        self._failed: set[Job] = set()
        """These jobs have failed since the destination last took something."""
        self._troubled: set[Job] = set()
        """These jobs have failed at some time. `oldest_failure` drops those that are no longer pending."""
        self._probes = 0

    @property
    def has_outcome(self) -> bool:
        """Returns whether a try has ended that `collect` has yet to deal with."""
        return not self._outcomes.empty()

    def oldest_failure(self) -> float | None:
        """Returns the earliest time at which a job that is still pending has failed."""
        self._troubled = {job for job in self._troubled if job in self._pending}
        self._failed &= self._troubled
        return min((job.tries.first_failed_at for job in self._troubled), default=None)

    def next(self) -> Job | None:
        """Returns the job to try now, if there is one."""
        now, pending, health = self._monotonic(), self._pending, self._health
        if self.in_flight >= self._concurrency:
            return None
        if health.allows(True, now) and (job := pending.first(promising=True)):
            # The oldest jobs may be a long run of notices that are all refused, so every other probe skips them.
            return pending.newest() if health.is_down and self._probes % 2 else job
        return pending.first(promising=False) if health.allows(False, now) else None

    def start(self, job: Job, call: Callable[[], None]) -> None:
        """Begins a try, and locks the job's keys until it is collected. It blocks only for a local destination."""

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
            self._pending.lock(key)
        job.in_flight = True
        self.in_flight += 1
        self._submit(attempt)

    def collect(self, wait: float) -> Iterator[Job]:
        """Deals with the tries that have ended, and yields their jobs. It waits up to `wait` seconds for the first."""
        while self.in_flight:
            try:
                job, error = self._outcomes.get(timeout=wait)
            except Empty:
                break
            wait = 0
            job.in_flight = False
            self.in_flight -= 1
            if job in self._pending:  # It isn't if its partition has gone meanwhile.
                self._note(job, error)
            for key in (job.key, *job.locks):
                self._pending.unlock(key)
            yield job
        if self._health.failing_since is not None and not self._pending.size:
            self._health.failing_since = None

    def _note(self, job: Job, error: BaseException | None) -> None:
        failure = None if error is None else self._health.failed(job.tries, job.subject, error, self._monotonic())
        if error is None:
            self._health.succeeded(job.tries, self._monotonic())
            self._probes = 0
            while self._failed:
                earlier = self._failed.pop()
                earlier.tries.promising = True
                self._pending.update(earlier.key)
        if error is None or failure is not None:
            job.finish(failure)
            self._pending.remove(job)
            # A busy key that is refused would otherwise fill the memory, which all keys share.
            line = self._pending.jobs_of(job.key, job.rule)
            if failure is not None and job.tries.is_condemned and len(line) > FEW:
                next(iter(line)).tries.is_condemned = True
        elif job.failed():
            if job not in self._troubled:
                job.note_trouble(reason_of(error))
            self._failed.add(job)
            self._troubled.add(job)
        else:
            self._pending.remove(job)
