"""The delivery half of actions, and the sinks that alerts go to."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from tocsin.plugin._firing import Firing


class Retry(Exception):
    """The effect did not get through, and is tried again for as long as nothing else does.

    `after` is how many seconds the destination wants to be left alone. `refused` says that the effect surely has not
    arrived; otherwise an alert that is then muted still gets its end. A pager's effect that keeps failing while others
    get through is set aside, unless `away` says that the fault is surely the destination's.
    """

    def __init__(self, reason: str, after: float | None = None, refused: bool = False, away: bool = False) -> None:
        super().__init__(reason)
        self.after = after
        self.refused = refused
        self.away = away


class Reject(Exception):
    """Trying again is pointless. The effect is set aside and counted."""


class Destination(Protocol):
    def deliver(self, firing: Firing, payload: Any) -> None:
        """Deliver one effect, on the destination's own thread. It may block, and may see a firing twice.

        Raises Retry or Reject; their messages are logged, so they hold no secret. An OSError counts
        as Retry. After any other exception the effect gets a few more tries, then is set aside.
        """


@dataclass(frozen=True, slots=True)
class RateLimit:
    """At most `count` in any `seconds`, over all of an app's workers."""

    count: int
    seconds: float


class Pager(ABC):
    """A destination whose open alerts Tocsin keeps, through crashes and rebalances.

    An effect of a `firing` opens an alert, and the effect of that episode's `resolved` ends it, so the
    action must emit one of each. Methods that send run under the contract of `Destination.deliver`.
    """

    limit: RateLimit | None = None
    """Alerts over it are held until their turn, and dropped if they end first. Ends are never held."""
    refresh_seconds: float | None = None
    """How often to call `refresh`."""
    most_at_once = 1
    """Above 1, the methods that send are called on that many threads, but never two at once for one alert."""
    keeps_order = True
    """If not, waiting effects go by their `urgency`, which an end must then have in common with its start."""
    is_local = False
    """The same as for a `Sink`."""
    resend_end_seconds = 0.0
    """For how long after an end `refresh` gets that end too."""

    @property
    def hold_end_seconds(self) -> float:
        """An end waits until its start has been out for this long."""
        return 0.0

    @abstractmethod
    def deliver(self, firing: Firing, payload: Any) -> None: ...

    def urgency(self, payload: Any) -> int:
        """Of held alerts, those with the highest go first. It is from 0 to 7, and any thread may ask."""
        return 0

    def is_critical(self, payload: Any) -> bool:
        """Only critical alerts count against the limit of a critical one."""
        return False

    def identity(self, firing: Firing, payload: Any) -> Hashable:
        """What the receiver knows an alert by. A held end is dropped once a start with its identity has gone out."""
        return firing.episode

    def repeat_seconds(self, payload: Any) -> float | None:
        """How long after an open alert was last sent to call `remind`."""
        return None

    def remind(self, firing: Firing, payload: Any, number: int) -> None:
        """Send an open alert again. Reminders count from 1, and against the limit."""
        self.deliver(firing, payload)

    def refresh(self, alerts: Sequence[tuple[Firing, Any]]) -> None:
        """Tell a receiver that forgets that these alerts are still open."""
        raise NotImplementedError("a pager with refresh_seconds needs a refresh method")

    def summarise(self, overflow: Mapping[str, int]) -> None:
        """Say how many effects of each rule went over the limit since the last call."""
        raise NotImplementedError("a pager with a limit needs a summarise method")


@dataclass(frozen=True, slots=True)
class Notice:
    """An alert, or its end, as a sink gets it."""

    firing: Firing
    app: str
    message: str
    severity: str
    labels: Mapping[str, str]
    dump: str | None = None
    """The address of the rule's dump, which may not be written yet."""
    link: str | None = None
    """Opens the dump over HTTP. It may be signed, so keep it out of logs."""
    reminder: int = 0
    """Which reminder of an open alert this is, from 1."""

    @property
    def id(self) -> str:
        """The same for a duplicate, and another for each reminder."""
        return f"{self.firing.id}-{self.reminder}" if self.reminder else self.firing.id

    def to_json(self) -> dict[str, Any]:
        return self.firing.to_json() | {
            "app": self.app,
            "message": self.message,
            "severity": self.severity,
            "labels": dict(self.labels),
            "dump": self.dump,
            "link": self.link,
            "reminder": self.reminder,
        }


class Sink(ABC):
    refresh_seconds: float | None = None
    """For a receiver that forgets an alert: how often to call `refresh`."""
    resend_end_seconds: float = 0.0
    """For how long after an end `refresh` gets that end too."""
    hold_end_seconds: float = 0.0
    """For a receiver that drops an alert which ends too soon: how long after its start an end may go out."""
    keeps_order = False
    """For a receiver that is never slow: it gets notices as they were fired, and not the most severe first."""
    is_local = False
    """For a sink that takes only microseconds, and is safe on any thread. It is called without a thread of its own."""

    def attach(self, services: "Services") -> None:  # noqa: B027
        """Called before the first notice. It must not block. Raises ValueError if the sink can't work here."""

    @abstractmethod
    def send(self, notice: Notice) -> None:
        """Send one notice, under the contract of `Destination.deliver`."""

    def probe(self) -> str | None:
        """For `tocsin doctor`: tries the receiver without notifying anyone, if it can, and says so. Raises Retry."""
        return None

    def refresh(self, notices: Sequence[Notice]) -> None:
        """Send again some alerts that are still open."""
        for notice in notices:
            self.send(notice)


@dataclass(frozen=True, slots=True)
class SinkType:
    """What `type = "NAME"` means under `[sinks.*]`."""

    name: str
    create: Callable[[Mapping[str, Any]], Sink]
    """Takes the table, less the settings that all sinks have, without connecting. Raises ValueError if it is wrong."""
    predefined: bool = False
    """A sink of this name exists without being defined."""
    concurrency: int | None = None
    """Declares that such a sink is safe for several calls at once, and gives the default of its `concurrency` setting.

    With None, all calls that send come one at a time and on one thread.
    """


class Services(Protocol):
    """What Tocsin offers the delivery half."""

    @property
    def app(self) -> str: ...

    @property
    def environment(self) -> Mapping[str, str]:
        """The process's environment, less Tocsin's settings and secrets, and the variables of cloud providers."""

    @property
    def kafka(self) -> Mapping[str, Any]:
        """librdkafka's properties for the app's cluster. Without brokers, `bootstrap.servers` is missing."""

    def sink(self, name: str) -> Sink:
        """Raises ValueError if the settings define none of that name."""

    def limit(self, sink: str) -> RateLimit | None:
        """The one that the settings give a sink."""

    def concurrency(self, sink: str) -> int:
        """How many notices a sink may be sent at once."""

    def address(self, path: str) -> str:
        """Where a file of the dump store is: a path or a URL, with no secret."""

    def link(self, path: str, sink: str | None = None) -> str | None:
        """An HTTP address for that file, of the kind that the settings choose for the sink, or else for all.

        There may be none. It may be signed, so keep it out of logs.
        """
