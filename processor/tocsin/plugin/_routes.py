"""This module defines the kind of sink that sends nothing itself, and picks other sinks."""

from abc import abstractmethod
from collections.abc import Collection, Iterable, Mapping, Sequence

from tocsin.plugin._delivery import Notice, Services, Sink


class Route(Sink):
    """A route passes each alert on to the sinks that it chooses, which have their own queues, limits and retries.

    The class itself must be its `SinkType.create`, so that routes can be found without making any other sink.

    Tocsin remembers the choice, so that an alert's end goes where its start went. It asks again when the alert is
    updated, and adds any further sinks.
    """

    is_local = True

    @property
    @abstractmethod
    def sinks(self) -> Collection[str]:
        """Returns the names of all the sinks that `choose` can return. They may be routes too."""

    @property
    def labels_tested(self) -> Iterable[tuple[str, Collection[str]]]:
        """Returns the labels and values that `choose` looks for. A group of alerts is split by them."""
        return ()

    @abstractmethod
    def choose(self, labels: Mapping[str, str]) -> Sequence[str]:
        """Returns the names of one or more sinks, for a notice with these labels.

        Backtests call it too, and never `attach`. It must not block or raise, and may be called on any thread.
        """

    def attach(self, services: Services) -> None:
        self._services = services
        for name in self.sinks:
            services.sink(name)

    def send(self, notice: Notice) -> None:
        """Sends a notice to the chosen sinks in turn. It is for callers with no queues, such as `failed retry`."""
        for name in self.choose(notice.labels):
            self._services.sink(name).send(notice)
