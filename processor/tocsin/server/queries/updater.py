"""An updater keeps a hub up to date on a thread of its own, through plan edits and outages."""

import logging
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from threading import Event, Thread

from confluent_kafka import KafkaException

from tocsin.common.clock import Every
from tocsin.common.errors import RunError, UsageError
from tocsin.language.errors import PlanError
from tocsin.server.queries.follower import Follower
from tocsin.server.queries.hub import Hub

log = logging.getLogger(__name__)

_SECONDS_BETWEEN_TRIES = 2
_SECONDS_TO_BE_STALE = 30


class _Stopped(Exception):
    pass


class Updater:
    def __init__(self, hub: Hub, new_follower: Callable[[], Follower], patient: bool) -> None:
        """If `patient`, it tries again after any failure. Otherwise a failure stops it for good."""
        self.follower: Follower | None = None
        """The follower that the hub's answers come from."""
        self._hub, self._new_follower, self._patient = hub, new_follower, patient
        self._stop = Event()
        self._thread = Thread(target=self._run, name="follower", daemon=True)

    @property
    def alive(self) -> bool:
        return self._thread.is_alive()

    @property
    def is_fresh(self) -> bool:
        """Whether the hub's answers are recent enough to rely on."""
        return (follower := self.follower) is not None and follower.age < _SECONDS_TO_BE_STALE

    @contextmanager
    def running(self) -> Iterator[None]:
        """Runs the thread within the context. Unless it is patient, the hub is ready on entry, or this raises."""
        if not self._patient:
            self._load()
        self._thread.start()
        try:
            yield
        finally:
            self._stop.set()
            self._thread.join(5)

    def _run(self) -> None:
        follower = self.follower
        try:
            while not self._stop.is_set():
                try:
                    with suppress(_Stopped), closing(follower or self._load()) as follower:
                        self._follow(follower)
                except (RunError, UsageError, PlanError, KafkaException) as error:
                    if self._patient and str(error) != self._hub.trouble:
                        log.warning("%s; trying again", error)
                    self.follower = None
                    self._hub.end_all(str(error))
                    if not self._patient:
                        return
                    self._stop.wait(_SECONDS_BETWEEN_TRIES)
                follower = None
        except BaseException as error:
            self._hub.end_all(f"Tocsin has crashed: {error!r}")
            raise

    def _load(self) -> Follower:
        follower = self._new_follower()
        try:
            follower.load(self._check_stop)
        except BaseException:
            follower.close()
            raise
        self._hub.install(follower.state, follower.freshness)
        self.follower = follower
        if self._patient:
            log.info("answering for the plan %s", follower.fingerprint)
        return follower

    def _follow(self, follower: Follower) -> None:
        sweeps = Every(0.5)
        while not (follower.outdated or self._stop.is_set()):
            for changes in follower.poll():
                self._hub.apply(changes, follower.freshness)
            if sweeps.due():
                self._hub.freshness = follower.freshness
                self._hub.sweep()

    def _check_stop(self) -> None:
        if self._stop.is_set():
            raise _Stopped
