"""Hosts the correlator in the worker that owns partition 0.

1. **Start.** Once a rule needs it, a *survey* of the checkpoints finds where each partition's firings begin to matter.
2. **Take.** A thread fetches the committed firings of all partitions, and the loop gives them to the correlator.
3. **Decide.** The correlator is polled only at the end of a *cut*, when it has all that was committed by one moment and
   nothing later. Otherwise a member's start or end, or an inhibitor, might still be in the backlog.
4. **Commit.** What it returns joins partition 0's firings. So one transaction has those, its state and its offsets.
5. **Stop.** Once no rule needs it and it is empty, a survey shows whether any partition can still have more for it.
"""

import logging
import math
import re
from collections.abc import Callable, Hashable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

from confluent_kafka import KafkaException

from tocsin.common.errors import RunError
from tocsin.delivery.outbox.cursor import UNQUEUED
from tocsin.delivery.outbox.cursors import AGED_OUT
from tocsin.delivery.policy.policy import DeliveryPolicy
from tocsin.engine.outputs import Address, Fired
from tocsin.kafka.changelog.checkpoints import last_checkpoints
from tocsin.kafka.client.reading import BATCH
from tocsin.kafka.records.messages import decode_firing
from tocsin.plugin import SECOND, Firing
from tocsin.runner.app import App
from tocsin.runner.commit.delivery_progress import DeliveryProgress
from tocsin.runner.commit.empty_checkpoint import EMPTY_CHECKPOINT
from tocsin.runner.correlation.contribution import QuietStretch, needs_of
from tocsin.runner.correlation.input_lag import InputLag
from tocsin.runner.correlation.reader import Fetched, FiringsReader
from tocsin.runner.partition import Partition

log = logging.getLogger(__name__)

_SECONDS_BETWEEN_SURVEYS = 2.0
_SECONDS_FOR_A_QUICK_JOB, _SECONDS_FOR_A_BATCH = 0.005, 0.1
_SHARE_UNDER_A_BACKLOG, _LONGEST_TURN_SECONDS = 4, 1.0
"""The correlator may take this many times as long as the rest of the loop's turn, and no longer than this."""
_MAY_CORRELATE = re.compile(r"\b(GROUP|UNLESS)\b")


class _Survey(NamedTuple):
    began: float
    checkpoints: list[Mapping[str, Any]]
    firsts: list[int]
    """The first offset that each partition of the firings still has."""


class CorrelatorHost:
    """Takes those steps for one worker. Only its loop calls it, and an app that never needs it pays nothing more."""

    def __init__(self, app: App, policy: DeliveryPolicy) -> None:
        self._app, self._clock, self._policy = app, app.clock, policy
        self._topic = app.topics.written[app.names.firings]
        self._thread, self._surveyor = ThreadPoolExecutor(1, "firings"), ThreadPoolExecutor(1, "survey")
        self._input_lag = InputLag(app, self._surveyor)
        self._reader: FiringsReader | None = None
        self._fetching: Future[tuple[Fetched | None, Hashable]] | None = None
        self._has_backlog, self._left_at = False, self._clock.monotonic()
        self.drop()

    def drop(self) -> None:
        """Forgets all that is under way. The worker calls it whenever it drops its partitions."""
        self._close_reader()
        self._survey: Future[_Survey] | None = None
        self._next_survey_at = self._surveyed_at = self._read_to = -math.inf
        self._epoch, self._is_needed, self._is_settled = -1, False, False
        """It is settled if no partition can have anything for the correlator until the stored rules change."""
        self._inhibitors: frozenset[str] = frozenset()
        self._policy_version: Hashable = object()
        self._finishing_since: float | None = None
        self._last_deliveries: DeliveryProgress | None = None

    def close(self) -> None:
        self._close_reader()
        self._thread.shutdown(wait=False)
        self._surveyor.shutdown(wait=False, cancel_futures=True)

    @property
    def seconds_to_wait(self) -> float:
        """The loop should wait no longer than this for input."""
        return 0 if self._has_backlog else 0.1 if self._reader or self._survey else math.inf

    def poll(self, partitions: Mapping[int, Partition]) -> bool:
        """Takes firings for a moment, and returns whether the correlator has emitted any. Raises KafkaException."""
        for partition in partitions.values():
            partition.contribution.follow_rules()
        if (first := partitions.get(0)) is None:
            return False
        state, before = first.correlation, len(first.engine.outputs.firings)
        self._follow_rules(first)
        if not (self._is_settled or (state.is_running and (self._is_needed or not state.correlator.is_empty))):
            self._poll_survey(first)
        if state.is_running:
            # No grouped page goes out until a backlog is read, so that gets most of the loop's time.
            now = self._clock.monotonic()
            deadline = now + min(_SHARE_UNDER_A_BACKLOG * (now - self._left_at), _LONGEST_TURN_SECONDS)
            while self._read(first) and self._clock.monotonic() < deadline:
                pass
        self._left_at = self._clock.monotonic()
        return len(first.engine.outputs.firings) > before

    def has_finished(self, partitions: Mapping[int, Partition], commit: Callable[[], None]) -> bool:
        """Returns whether a run under --until-end may exit. Call it once all workers have committed their input.

        No further member can come then, so nothing waits out its WAIT.
        """
        if (first := partitions.get(0)) is None or (self._is_settled and not any(first.correlation.offsets)):
            return True
        if self._finishing_since is None:
            self._finishing_since, self._next_survey_at = self._now(), -math.inf
        seen_to = self._read_to if first.correlation.is_running else self._surveyed_at
        if seen_to < self._finishing_since and not self._is_settled:
            return False
        if self._last_deliveries is None:
            self._emit(first, first.correlation.correlator.flush(self._now(), self._is_muted))
            commit()
            # It reads once more, past its own firings, so that it leaves no lag behind.
            self._last_deliveries, self._finishing_since = DeliveryProgress(), self._now()
            return False
        self._last_deliveries.note({}, first.outbox)
        return self._last_deliveries.offsets is not None

    def _follow_rules(self, first: Partition) -> None:
        app = self._app
        if (epoch := len(app.rules.log.changes)) == self._epoch:
            return
        plan = app.rules.plan_at(epoch)
        first.correlation.correlator.follow(plan.rules)
        self._is_needed, self._inhibitors = needs_of(plan)
        self._epoch, self._next_survey_at = epoch, -math.inf
        # A rule that has come and gone may have left firings in a partition, while nobody ran this one.
        texts = [text for fingerprint, (text, _) in app.deployed.earlier.items() if fingerprint != app.fingerprint]
        texts += [change.text for change in app.rules.log.changes]
        may_have_left_some = any(_MAY_CORRELATE.search(text.upper().partition("ALERT")[2]) for text in texts)
        self._is_settled = not (self._is_needed or first.correlation.is_running or may_have_left_some)

    def _poll_survey(self, first: Partition) -> None:
        """Starts or stops the correlator, as the last survey says."""
        if self._survey is None and self._clock.monotonic() >= self._next_survey_at:
            self._survey = self._surveyor.submit(self._take_survey)
        if self._survey is None or not self._clock.wait_for(self._survey, _SECONDS_FOR_A_QUICK_JOB):
            return
        finished, self._survey = self._survey, None
        try:
            survey = finished.result()
        except (KafkaException, RunError) as error:
            log.warning("can't see which partitions have alerts to group or inhibit: %s", error)
            self._next_survey_at = self._clock.monotonic() + _SECONDS_BETWEEN_SURVEYS
            return
        self._surveyed_at = survey.began
        if self._finishing_since is None or survey.began > self._finishing_since:
            self._next_survey_at = self._clock.monotonic() + _SECONDS_BETWEEN_SURVEYS
        state, quiets = first.correlation, [QuietStretch.of(each, self._topic.id) for each in survey.checkpoints]
        if self._is_needed or any(map(QuietStretch.has_more_after, quiets, state.offsets)):
            if not state.is_running:
                state.offsets = list(map(max, map(QuietStretch.skip, quiets, state.offsets), survey.firsts))
                state.is_running = True
                log.info("grouping and inhibiting the alerts of all partitions")
        elif all(map(self._is_up_to_date, survey.checkpoints)):
            if state.is_running:
                log.info("no alert is left to group or inhibit")
            state.is_running, self._is_settled = False, True
            self._close_reader()

    def _take_survey(self) -> _Survey:
        cluster, topics, began = self._app.cluster, self._app.topics, self._now()
        saved = last_checkpoints(cluster, topics.names.app, topics.written[topics.names.state])
        tps = self._topic.tps[: topics.partitions]
        firsts = cluster.starts(tps)
        checkpoints = [saved[number].checkpoint if number in saved else EMPTY_CHECKPOINT for _, number in tps]
        return _Survey(began, checkpoints, [firsts[tp] for tp in tps])

    def _is_up_to_date(self, checkpoint: Mapping[str, Any]) -> bool:
        """Returns whether that partition has left all earlier rules behind."""
        saved = checkpoint["contribution"]
        has_this_plan = checkpoint["plan"] == self._app.fingerprint and not checkpoint["rescaled"]
        return bool(has_this_plan and saved and saved["epoch"] >= self._epoch)

    def _read(self, first: Partition) -> bool:
        """Takes a batch if one is there, and returns whether more of its cut is likely to be."""
        app, state = self._app, first.correlation
        if state.has_lost_track:
            state.has_lost_track = False
            self._lose_track(first, 1, f"{self._topic.name} was re-created")
        self._reader = self._reader or FiringsReader(app.cluster, app.names, state.offsets, self._clock)
        wants_time = not state.correlator.is_empty or self._finishing_since is not None
        self._fetching = self._fetching or self._thread.submit(self._fetch, self._reader, wants_time)
        patience, self._has_backlog = _SECONDS_FOR_A_BATCH if self._has_backlog else _SECONDS_FOR_A_QUICK_JOB, False
        if not self._clock.wait_for(self._fetching, patience):
            return False
        fetched, version = self._fetching.result()
        if fetched is None:
            self._fetching = None
            return False
        if fetched.values:
            # The partition that wrote these may know of rules that this worker has yet to see.
            if app.deployed.catch_up().fingerprint != app.fingerprint:
                return False
            app.rules.log.catch_up()
            self._follow_rules(first)
        self._has_backlog = len(fetched.values) > BATCH // 2
        self._fetching = self._thread.submit(self._fetch, self._reader, True) if self._has_backlog else None
        self._take(first, fetched)
        if fetched.is_last:
            is_behind = bool(self._inhibitors) and self._input_lag.is_behind(fetched.moment)
            if version != self._policy_version:
                self._policy_version = version
                state.correlator.end_lost(self._policy.why_resolved, fetched.moment)
            self._emit(first, state.correlator.poll(fetched.moment, self._is_muted, version, is_behind))
            self._read_to = self._read_to if fetched.is_stuck else fetched.moment
        return self._has_backlog and not fetched.is_last

    def _fetch(self, reader: FiringsReader, wants_time: bool) -> tuple[Fetched | None, Hashable]:
        """Returns a batch, with the policy's version if the correlator is to be polled. It runs on the thread."""
        fetched = reader.fetch(wants_time)
        return fetched, self._policy.catch_up() if fetched and fetched.is_last else None

    def _take(self, first: Partition, fetched: Fetched) -> None:
        if fetched.lost:
            self._lose_track(first, fetched.lost, f"{fetched.lost:,} offsets of {self._topic.name} have aged out")
        take, now = first.correlation.correlator.take, fetched.moment
        for firing, listed, effects in map(decode_firing, fetched.values):
            # An unlisted firing whose effects are all queued was passed on by delivery, or by the correlator itself.
            if listed or not effects or any(effect.sequence == UNQUEUED for effect in effects):
                take(Fired(firing, [(effect.address, effect.payload) for effect in effects], listed), now)
        first.correlation.offsets = fetched.offsets

    def _lose_track(self, first: Partition, count: int, what: str) -> None:
        groups = "groups may lack members, or stay open until they are resolved by hand"
        log.error("%s, so open inhibitors hold nothing back, and %s", what, groups)
        self._app.summary.counts[AGED_OUT] += count
        first.correlation.correlator.lose_track(self._now())

    def _emit(self, first: Partition, firings: list[Fired]) -> None:
        first.engine.outputs.firings += firings
        self._app.summary.counts.update(first.correlation.correlator.take_counts())

    def _is_muted(self, address: Address, firing: Firing) -> bool:
        return self._policy.stop_reason(address, firing, 0) is not None

    def _now(self) -> float:
        return self._clock.wall() / SECOND

    def _close_reader(self) -> None:
        if self._reader:
            self._thread.submit(self._reader.close)
        self._reader, self._fetching, self._has_backlog = None, None, False
