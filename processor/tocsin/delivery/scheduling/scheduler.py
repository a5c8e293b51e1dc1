"""Decides what one destination is sent, and when. It runs steps 3 to 7 of the sequence in `tocsin.delivery`."""

import math
import time
from collections.abc import Hashable, Sequence

from tocsin.delivery.policy.rate_limiter import RateLimiter
from tocsin.delivery.policy.routes import origin_of, place_of
from tocsin.delivery.scheduling.context import Context
from tocsin.delivery.scheduling.effects import End, File, OneOff, QueuedEffect, QueuedFile, Start
from tocsin.delivery.scheduling.follow_ups import FollowUps
from tocsin.delivery.scheduling.jobs import Clock, DeliveryQueue, Job, line_of
from tocsin.delivery.scheduling.pending_jobs import PendingJobs
from tocsin.delivery.scheduling.state import Alert, Name
from tocsin.delivery.scheduling.updates import Update
from tocsin.delivery.sending.attempts import Health
from tocsin.delivery.sending.destinations import Destinations
from tocsin.delivery.sending.sender import Sender
from tocsin.engine.outputs import Address

_SECONDS_BETWEEN_ROUNDS = 0.25
_LONGEST_TURN = 0.05
"""Tries may follow each other for this many seconds before the outbox and the state get a turn."""
_SECONDS_BETWEEN_LOOKS = 1.0
"""The policy catches up this often while anything waits. It also does so whenever an effect is taken or sent."""


class Scheduler:
    """A scheduler turns one destination's effects into jobs, and has them tried in the right order.

    One thread calls all its methods. They block only while the delivery policy catches up, while a local destination is
    called, and for the `wait` of `poll`.
    """

    def __init__(
        self, address: Address, destinations: Destinations, clock: Clock = time.time, monotonic: Clock = time.monotonic
    ) -> None:
        pager = destinations.pager(address)
        self.pending = PendingJobs(monotonic)
        self.health = Health(address, sets_aside=pager is not None)
        self.stuck_since: float | None = None
        """This is when the job that has been failing for longest first failed, even if others have got through."""
        limiter = RateLimiter(pager.limit if pager else None)
        self._context = Context(address, destinations, pager, limiter, self.pending, clock, monotonic)
        concurrency = pager.most_at_once if pager else 1
        self._sender = Sender(self.pending, self.health, destinations.submitter(address), concurrency, monotonic)
        self._follow_ups = FollowUps(self._context, pager, self._add) if pager else None
        self._policy, self._monotonic = destinations.policy, monotonic
        self._queues: Sequence[DeliveryQueue] = ()
        self._policy_version: Hashable = None
        self._unreviewed: set[Job] = set()
        """These jobs were in flight when the policy changed, so those behind them have not been asked if they leave."""
        self._next_round = self._next_look = 0.0

    @property
    def is_sending(self) -> bool:
        return self._sender.in_flight > 0

    @property
    def is_idle(self) -> bool:
        """Returns whether nothing is likely to be sent in the next moment."""
        return not self.pending.size or self.health.failing_since is not None

    @property
    def next_due(self) -> float:
        """Returns when `poll` may next have something to do, on `clock`, if no effect comes and the policy stays."""
        next_round = self._next_round + (self._context.clock() - self._monotonic())
        if self.pending.size:
            return next_round
        return max(next_round, self._follow_ups.next_due) if self._follow_ups else math.inf

    def own(self, queues: Sequence[DeliveryQueue], part: float = 1.0) -> None:
        """Sets the delivery queues to serve, and drops the jobs of all others.

        `part` is the fraction of the app's partitions that this worker has, and so its share of the rate limit.
        """
        self._queues = queues
        for job in self.pending:
            if job.queue not in queues:
                self.pending.remove(job)
        self._context.limiter.share([queue.state for queue in queues], part)
        self._next_round = self._next_look = 0.0
        if self._follow_ups:
            self._follow_ups.own(queues)
        if queues:
            self._policy_version = object()
            self._catch_up_policy()

    def take(self, queue: DeliveryQueue, item: QueuedEffect | QueuedFile) -> None:
        """Makes a job of an effect or a file that a delivery queue has read."""
        context = self._context
        if isinstance(item, QueuedFile):
            self._add(File(context, queue, item))
            return
        self._catch_up_policy()
        firing, name, now = item.firing, self._name(item), context.clock()
        if firing.status == "resolved":
            self._add(End(context, queue, name, Alert(firing, item.payload, "ending", now), item.settle))
            return
        # An escalation, or an alert under a limit, would be in the state if an earlier owner had tried it.
        is_saved_first = context.limiter.limit or context.escalation_seconds(item.payload) is not None
        origin = origin_of(context.address, item.payload)
        maybe_sent = (item.inherited and not is_saved_first) or bool(origin and origin.maybe_sent)
        alert = Alert(firing, item.payload, "held", now, maybe_sent=maybe_sent)
        if firing.status == "updated" and context.pager:
            update = Update(context, queue, name, alert, item.settle)
            update.hurry()
            self._add(update)
            return
        kind = Start if firing.status == "firing" and context.pager else OneOff
        self._add(kind(context, queue, name, alert, item.settle))

    def has_start(self, queue: DeliveryQueue, end: QueuedEffect) -> bool:
        """Returns whether all that comes before this end has been taken, which only its start can show."""
        if end.firing.update:
            return False
        name, jobs = self._name(end), reversed(self.pending.jobs_of(*line_of(end.firing)))
        return bool(queue.state.get(name)) or any(isinstance(job, Start) and job.name == name for job in jobs)

    def poll(self, caught_up: bool = True, wait: float = 0.0, last_chance: bool = False) -> None:
        """Notes the tries that have ended, waiting up to `wait` seconds for one, and begins those that are due.

        Held and open alerts are followed up only if the caller has `caught_up` with the outbox, which may hold their
        ends. `last_chance` is for the end of an embedded run, and sends a summary ahead of its time.
        """
        self._collect(wait)
        now = self._monotonic()
        if now >= self._next_look and self._has_work():
            self._next_look = now + _SECONDS_BETWEEN_LOOKS
            self._catch_up_policy()
        if last_chance or (caught_up and now >= self._next_round):
            self._next_round = now + _SECONDS_BETWEEN_ROUNDS
            self.stuck_since = self._sender.oldest_failure()
            if self._follow_ups:
                self._follow_ups.poll(not self.health.is_away or not self.pending.size, last_chance)
            else:
                for queue in self._queues:
                    queue.state.set_busy(False)
        for job, request in list(self._context.awaiting_commit.items()):
            if job.queue.is_committed(request) or job not in self.pending:
                del self._context.awaiting_commit[job]
                job.not_before = 0.0
                self.pending.update(job.key)
        self._start_tries()

    def _name(self, effect: QueuedEffect) -> Name:
        return effect.firing.episode, place_of(self._context.address, effect.payload, effect.place)

    def _collect(self, wait: float) -> None:
        for job in self._sender.collect(wait):
            self._advance(job)
            if job in self._unreviewed:
                self._unreviewed.remove(job)
                self._review(list(self.pending.jobs_of(job.key, job.rule)))

    def _start_tries(self) -> None:
        turn_ends = self._monotonic() + _LONGEST_TURN
        while job := self._sender.next():
            if self._catch_up_policy():  # Catching up may outlast the lease, so it comes before `may_send`.
                continue
            if not job.queue.may_send():
                return
            if call := job.begin():
                self._sender.start(job, call)
                # A local destination's try is over already. The last of a turn stays, so that the caller doesn't wait.
                if self._sender.has_outcome and self._monotonic() < turn_ends:
                    self._collect(0)
            elif job.not_before > self._monotonic():
                self.pending.update(job.key)
            else:
                self.pending.remove(job)
                self._advance(job)

    def _add(self, job: Job) -> None:
        self.pending.add(job)
        first = next(iter(self.pending.jobs_of(job.key, job.rule)))
        if first is job:
            self._advance(job)
        elif self._policy.may_revise and first not in self._unreviewed and job.leaves():
            self._admit(job)
        else:
            self.pending.update(job.key)

    def _advance(self, near: Job) -> None:
        """Admits the jobs of this job's line from the front, until one of them is to be sent."""
        while (job := next(iter(self.pending.jobs_of(near.key, near.rule)), None)) and not job.in_flight:
            if self._admit(job):
                return

    def _admit(self, job: Job) -> bool:
        if stays := job.admit():
            self.pending.update(job.key)
        else:
            self.pending.remove(job)
        return stays

    def _catch_up_policy(self) -> bool:
        """Brings the delivery policy up to date, and applies it to all that waits. Returns whether it has changed."""
        if (version := self._policy.catch_up()) == self._policy_version:
            return False
        self._policy_version = version
        if self._follow_ups:
            self._follow_ups.reconsider()
        self._review(list(self.pending))
        return True

    def _review(self, jobs: list[Job]) -> None:
        """Admits jobs again after a change of policy. One that belongs elsewhere now leaves at once, since this
        destination may be dead for good.
        """
        for job in filter(self.pending.__contains__, jobs):
            first = next(iter(self.pending.jobs_of(job.key, job.rule)))
            if first.in_flight:
                self._unreviewed.add(first)
            elif job is first or (self._policy.may_revise and job.leaves()):
                self._admit(job)

    def _has_work(self) -> bool:
        return bool(self.pending.size) or any(any(queue.state.by_phase.values()) for queue in self._queues)
