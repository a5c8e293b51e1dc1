"""Decides what one destination is sent, and when.

A notice's way to its sink:

1. `take` makes a job of it, and puts that in the send queue, behind those of its key.
2. Once it is the first of its key and rule, the job is admitted: the gate and the rate limit may hold, move or
   drop it (`effects.py`). What is held leaves the outbox for the state, and comes back as a job (`follow_ups.py`).
3. The queue offers the most severe job whose key has none in flight (`send_queue.py`).
4. The sender tries it (`sender.py`), on a thread unless the sink is local, and `attempts.py` judges a failure.
5. The job writes its outcome to the state, and settles its effect in the outbox.
"""

import time
from collections.abc import Callable, Hashable, Sequence

from tocsin.delivery.policy.rate_limiter import RateLimiter
from tocsin.delivery.scheduling.context import Context
from tocsin.delivery.scheduling.effects import End, File, QueuedEffect, QueuedFile, Single, Start
from tocsin.delivery.scheduling.follow_ups import FollowUps
from tocsin.delivery.scheduling.jobs import Job, Lane, place_of
from tocsin.delivery.scheduling.send_queue import SendQueue
from tocsin.delivery.scheduling.state import Alert
from tocsin.delivery.sending.attempts import Health
from tocsin.delivery.sending.destinations import Destinations
from tocsin.delivery.sending.sender import Sender, Submit
from tocsin.engine.outputs import Address
from tocsin.plugin import Firing

_SECONDS_BETWEEN_ROUNDS = 0.25
_LONGEST_TURN = 0.05
"""For how many seconds tries may follow each other before the outbox and the state get a look."""
_SECONDS_BETWEEN_LOOKS = 1.0
"""At the gate, for the sake of what waits. Whatever is taken or sent gets a fresh look."""


class Scheduler:
    """One thread calls all its methods. They may block for a look at the gate or a local destination, and no other."""

    def __init__(
        self,
        address: Address,
        destinations: Destinations,
        clock: Callable[[], float] = time.time,
        monotonic: Callable[[], float] = time.monotonic,
        submit: Submit | None = None,
    ) -> None:
        pager = destinations.pager(address)
        self.queue = SendQueue(monotonic)
        self.health = Health(address, sets_aside=pager is not None)
        self.stuck_since: float | None = None
        """When the job that has been failing for longest first failed, whatever others have got through."""
        limiter = RateLimiter(pager.limit if pager else None)
        self._context = Context(address, destinations, pager, limiter, self.queue, clock, monotonic)
        submit = submit or destinations.threads(address).submit
        self._sender = Sender(self.queue, self.health, submit, pager.most_at_once if pager else 1, monotonic)
        self._follow_ups = FollowUps(self._context, pager, self._add) if pager else None
        self._policy, self._monotonic = destinations.policy, monotonic
        self._lanes: Sequence[Lane] = ()
        self._edition: Hashable = None
        self._unreviewed: set[Job] = set()
        """These were in flight when the gate changed, so the jobs behind them have not been asked if they leave."""
        self._next_round = self._next_look = 0.0

    @property
    def is_sending(self) -> bool:
        return self._sender.in_flight > 0

    @property
    def is_idle(self) -> bool:
        """Whether nothing is likely to be sent in the next moment."""
        return not self.queue.size or self.health.failing_since is not None

    def own(self, lanes: Sequence[Lane], part: float = 1.0) -> None:
        """`part` is how much of the app's partitions this worker has. The jobs of any other lane are dropped."""
        self._lanes = lanes
        for job in self.queue:
            if job.lane not in lanes:
                self.queue.remove(job)
        self._context.limiter.share([lane.state for lane in lanes], part)
        self._next_round = self._next_look = 0.0
        if self._follow_ups:
            self._follow_ups.own(lanes)
        if lanes:
            self._edition = object()
            self._look()

    def take(self, lane: Lane, item: QueuedEffect | QueuedFile) -> None:
        context = self._context
        if isinstance(item, QueuedFile):
            self._add(File(context, lane, item))
            return
        self._look()
        firing, name, now = item.firing, (item.firing.episode, item.place), context.clock()
        if firing.status == "resolved":
            self._add(End(context, lane, name, Alert(firing, item.payload, "ending", now), item.settle))
            return
        # Under a limit, it would be in the state if an earlier owner had tried it.
        alert = Alert(firing, item.payload, "held", now, maybe_sent=item.inherited and not context.limiter.limit)
        kind = Start if firing.status == "firing" and context.pager else Single
        self._add(kind(context, lane, name, alert, item.settle))

    def has_start(self, lane: Lane, end: Firing, place: int) -> bool:
        """Whether it has taken the start that belongs to this end."""
        name, jobs = (end.episode, place), reversed(self.queue.jobs_of(*place_of(end)))
        return bool(lane.state.get(name)) or any(isinstance(job, Start) and job.name == name for job in jobs)

    def tend(self, caught_up: bool = True, wait: float = 0.0, last_chance: bool = False) -> None:
        """Notes the tries that have ended, waiting up to `wait` seconds for one, and begins those that are due.

        Unless it has `caught_up` with the outbox, which may hold their ends, it leaves held and open alerts be.
        """
        self._collect(wait)
        now = self._monotonic()
        if now >= self._next_look and self._has_anything():
            self._next_look = now + _SECONDS_BETWEEN_LOOKS
            self._look()
        if last_chance or (caught_up and now >= self._next_round):
            self._next_round = now + _SECONDS_BETWEEN_ROUNDS
            self.stuck_since = self._sender.oldest_failure()
            if self._follow_ups:
                self._follow_ups.tend(not self.health.is_away or not self.queue.size, last_chance)
            else:
                for lane in self._lanes:
                    lane.state.set_busy(False)
        for job, request in list(self._context.uncommitted.items()):
            if job.lane.is_committed(request) or job not in self.queue:
                del self._context.uncommitted[job]
                job.not_before = 0.0
                self.queue.update(job.key)
        self._start_tries()

    def _collect(self, wait: float) -> None:
        for job in self._sender.collect(wait):
            self._advance(job)
            if job in self._unreviewed:
                self._unreviewed.remove(job)
                self._review(list(self.queue.jobs_of(job.key, job.rule)))

    def _start_tries(self) -> None:
        turn_ends = self._monotonic() + _LONGEST_TURN
        while job := self._sender.next():
            if self._look():  # It may outlast the lease, so it comes first.
                continue
            if not job.lane.may_send():
                return
            if call := job.begin():
                self._sender.start(job, call)
                # A local destination's try is over already. The last of a turn stays, so that the caller doesn't wait.
                if self._sender.has_outcome and self._monotonic() < turn_ends:
                    self._collect(0)
            elif job.not_before > self._monotonic():
                self.queue.update(job.key)
            else:
                self.queue.remove(job)
                self._advance(job)

    def _add(self, job: Job) -> None:
        self.queue.add(job)
        if (first := next(iter(self.queue.jobs_of(job.key, job.rule)))) is job:
            self._advance(job)
        elif self._policy.may_revise and first not in self._unreviewed and job.leaves():
            self._admit(job)
        else:
            self.queue.update(job.key)

    def _advance(self, near: Job) -> None:
        """Admits the jobs of this one's key and rule from the front, until one of them is to be sent."""
        while (job := next(iter(self.queue.jobs_of(near.key, near.rule)), None)) and not job.in_flight:
            if self._admit(job):
                return

    def _admit(self, job: Job) -> bool:
        if stays := job.admit():
            self.queue.update(job.key)
        else:
            self.queue.remove(job)
        return stays

    def _look(self) -> bool:
        """Brings the gate up to date, and with it all that waits. Says whether the gate has changed."""
        if (edition := self._policy.look()) == self._edition:
            return False
        self._edition = edition
        if self._follow_ups:
            self._follow_ups.reconsider()
        self._review(list(self.queue))
        return True

    def _review(self, jobs: list[Job]) -> None:
        """What belongs elsewhere now must not wait for this destination, which may be dead for good."""
        for job in filter(self.queue.__contains__, jobs):
            first = next(iter(self.queue.jobs_of(job.key, job.rule)))
            if first.in_flight:
                self._unreviewed.add(first)
            elif job is first or (self._policy.may_revise and job.leaves()):
                self._admit(job)

    def _has_anything(self) -> bool:
        return bool(self.queue.size) or any(any(lane.state.stages.values()) for lane in self._lanes)
