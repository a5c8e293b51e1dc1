"""Keeps an app's commands open in a process that outlives a reset of the app."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from threading import Lock
from typing import Generic, TypeVar

from tocsin.kafka.client.cluster import Cluster, Topic
from tocsin.kafka.topics.app_topics import Names, app_topic

T = TypeVar("T")


class Reopening(Generic[T]):
    """This holds an object that remembers what it has read of an app's logs, and lends it to one thread at a time.

    It opens the object at its first use, since the app need not exist before, and again if the app has been reset.
    """

    def __init__(self, cluster: Cluster, names: Names, open: Callable[[Cluster, Names], T]) -> None:
        self._cluster, self._names, self._open = cluster, names, open
        self._lock = Lock()
        self._opened: tuple[Topic, T] | None = None

    @contextmanager
    def __call__(self) -> Iterator[T]:
        """Blocks on Kafka. Raises RunError if there is no such app."""
        plans = app_topic(self._cluster, self._names, self._names.plans)
        with self._lock:
            if self._opened is None or self._opened[0] != plans:
                self._opened = plans, self._open(self._cluster, self._names)
            yield self._opened[1]
