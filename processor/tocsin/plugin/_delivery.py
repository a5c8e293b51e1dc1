"""The delivery half of actions, and the sinks that alerts go to."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

from tocsin.plugin._firing import Firing


class Retry(Exception):
    """The destination is away. The effect is tried again, for as long as it takes."""

    def __init__(self, reason: str, after: float | None = None) -> None:
        super().__init__(reason)
        self.after = after


class Reject(Exception):
    """Trying again is pointless. The effect is set aside and counted."""


class Destination(Protocol):
    def deliver(self, firing: Firing, payload: Any) -> None:
        """Deliver one effect, on the destination's own thread. It may block, and may see a firing twice.

        Raises Retry or Reject; their messages are logged, so they hold no secret. An OSError counts
        as Retry. After any other exception the effect gets a few more tries, then is set aside.
        """


@dataclass(frozen=True, slots=True)
class Notice:
    """An alert, or its end, as a sink gets it."""

    firing: Firing
    app: str
    message: str
    severity: str
    labels: Mapping[str, str]
    dump: str | None
    """The address of the rule's dump, which may not be written yet."""

    def to_json(self) -> dict[str, Any]:
        return self.firing.to_json() | {
            "app": self.app,
            "message": self.message,
            "severity": self.severity,
            "labels": dict(self.labels),
            "dump": self.dump,
        }


class Sink(ABC):
    @abstractmethod
    def send(self, notice: Notice) -> None:
        """Send one notice, under the contract of `Destination.deliver`."""


@dataclass(frozen=True, slots=True)
class SinkType:
    """What `type = "NAME"` means under `[sinks.*]`."""

    name: str
    create: Callable[[Mapping[str, Any]], Sink]
    """Takes the table's other settings, without connecting. Raises ValueError if they are wrong."""
    predefined: bool = False
    """A sink of this name exists without being defined."""


class Services(Protocol):
    """What Tocsin offers the delivery half."""

    @property
    def app(self) -> str: ...

    @property
    def environment(self) -> Mapping[str, str]:
        """The process's environment, less Tocsin's settings and secrets."""

    def sink(self, name: str) -> Sink:
        """Raises ValueError if the settings define none of that name."""

    def address(self, path: str) -> str:
        """Where people find a file of the dump store."""
