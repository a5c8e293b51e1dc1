"""This module defines the delivery half of actions, and the sinks that alerts go to."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from tocsin.plugin._firing import Firing


class Retry(Exception):
    """A destination raises this if an effect did not get through. It is tried again for as long as nothing else does.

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
    """A destination raises this if trying again is pointless. The effect is set aside and counted."""


class Destination(Protocol):
    """A destination is the delivery half of an action, for one target. `Action.connect` makes it."""

    def deliver(self, firing: Firing, payload: Any) -> None:
        """Delivers one effect, with the payload that the action emitted.

        Tocsin calls it after the commit, on the destination's own thread. It may block. Delivery is at least once, so
        it may see a firing twice.

        It raises Retry or Reject, whose messages are logged and so must hold no secret. An OSError counts as Retry.
        After any other exception the effect gets a few more tries, and is then set aside.
        """


@dataclass(frozen=True, slots=True)
class RateLimit:
    """A rate limit allows at most `count` alerts in any `seconds`, over all of an app's workers."""

    count: int
    seconds: float


class Pager(ABC):
    """A pager is a destination whose open alerts Tocsin keeps track of, through crashes and rebalances.

    An effect of a `firing` opens an alert, and the effect of that episode's `resolved` ends it, so the action must emit
    one of each. Between them, the effect of an `updated` firing replaces the alert.

    `deliver`, `remind`, `refresh` and `summarise` send, under the contract of `Destination.deliver`. The other methods
    only answer the scheduler's questions. They may be called on any thread, and must not block or raise.
    """

    limit: RateLimit | None = None
    """Alerts over this limit are held until their turn, and dropped if they end first. Ends are never held."""
    refresh_seconds: float | None = None
    """If this is set, `refresh` is called at this interval."""
    most_at_once = 1
    """The methods that send are called on this many threads, but never two at once for one alert."""
    keeps_order = True
    """If this is False, waiting effects go in order of `urgency`. An end must then have the urgency of its start."""
    is_local = False
    """This means the same as `Sink.is_local`."""
    resend_end_seconds = 0.0
    """For this long after an alert has ended, `refresh` gets its end too."""

    @property
    def hold_end_seconds(self) -> float:
        """Returns how long a start must have been out before its end is sent."""
        return 0.0

    @abstractmethod
    def deliver(self, firing: Firing, payload: Any) -> None:
        """Sends the start, an update or the end of an alert, as `firing.status` says."""

    def urgency(self, payload: Any) -> int:
        """Returns a priority from 0 to 7. Among held alerts, those with the highest go first."""
        return 0

    def is_critical(self, payload: Any) -> bool:
        """Returns whether an alert is critical. Only critical alerts count against the limit of a critical one."""
        return False

    def identity(self, firing: Firing, payload: Any) -> Hashable:
        """Returns what the receiver knows an alert by.

        A held end is dropped once a start with its identity has gone out. If an update changes an alert's identity
        and `refresh_seconds` is set, the alert's old form gets an end of its own.
        """
        return firing.episode

    def repeat_seconds(self, payload: Any) -> float | None:
        """Returns how long after an open alert was last sent to call `remind`, or None for no reminders."""
        return None

    def escalation_seconds(self, payload: Any) -> float | None:
        """Returns for how long an alert must have gone unacknowledged before it is sent, or None to send it at once."""
        return None

    def remind(self, firing: Firing, payload: Any, number: int) -> None:
        """Sends an open alert again. Reminders are numbered from 1, and count against the limit."""
        self.deliver(firing, payload)

    def refresh(self, alerts: Sequence[tuple[Firing, Any]]) -> None:
        """Tells a receiver that would otherwise forget them that these alerts are still open."""
        raise NotImplementedError("a pager with refresh_seconds needs a refresh method")

    def summarise(self, overflow: Mapping[str, int]) -> None:
        """Tells the receiver how many effects of each rule went over the limit since the last call."""
        raise NotImplementedError("a pager with a limit needs a summarise method")


@dataclass(frozen=True, slots=True)
class Notice:
    """A notice is an alert, or the end of one, as a sink gets it."""

    firing: Firing
    app: str
    message: str
    severity: str
    labels: Mapping[str, str]
    dump: str | None = None
    """This is the address of the rule's dump, which may not be written yet."""
    link: str | None = None
    """This link opens the dump over HTTP. It may be signed, so keep it out of logs."""
    reminder: int = 0
    """Reminders of an open alert are numbered from 1. Any other notice has 0."""
    group: Mapping[str, Any] | None = None
    """The notice of a GROUP BY has its `count`, its `total` and its first `members` here, as JSON."""
    update: int = 0
    """An open alert's updates are numbered from 1. They have the status `firing`, and the `episode` of their start."""

    @property
    def id(self) -> str:
        """Returns an id to drop duplicates by.

        It is the same when a notice is sent twice, and new for each update and reminder.
        """
        return f"{self.firing.id}-{self.reminder}" if self.reminder else self.firing.id

    @property
    def heading(self) -> str:
        """Returns what kind of notice this is, in a word or two for people."""
        return "STILL FIRING" if self.reminder else "UPDATED" if self.update else self.firing.status.upper()

    def to_json(self) -> dict[str, Any]:
        return self.firing.to_json() | {
            "app": self.app,
            "message": self.message,
            "severity": self.severity,
            "labels": dict(self.labels),
            "dump": self.dump,
            "link": self.link,
            "reminder": self.reminder,
            **({"group": self.group} if self.group else {}),
            **({"update": self.update} if self.update else {}),
        }


class Sink(ABC):
    """A sink sends the notices of ALERT to one receiver, such as a chat or a paging service.

    Tocsin does the queueing, retries, reminders and rate limits. It calls `send` and `refresh` after the commit, one
    call at a time and always on the same thread, unless `SinkType.concurrency` or `is_local` says otherwise.
    """

    refresh_seconds: float | None = None
    """If this is set, `refresh` is called at this interval. Set it for a receiver that forgets open alerts."""
    resend_end_seconds: float = 0.0
    """For this long after an alert has ended, `refresh` gets its end too."""
    hold_end_seconds: float = 0.0
    """An end waits until its start has been out this long.

    Set it for a receiver that drops alerts that end too soon.
    """
    keeps_order = False
    """If this is set, notices come in the order of firing, not the most severe first. It suits a fast receiver."""
    is_local = False
    """If this is set, the sink gets no thread of its own. It must take only microseconds, and be safe on any thread."""

    def attach(self, services: "Services") -> None:  # noqa: B027
        """Hands the sink Tocsin's services, before its first notice.

        It must not block. It raises ValueError if the sink can't work with these settings.
        """

    @abstractmethod
    def send(self, notice: Notice) -> None:
        """Sends one notice. It may block, and raises Retry or Reject: see `Destination.deliver`."""

    def probe(self) -> str | None:
        """Tries the receiver without notifying anyone, and returns what it found, or None if there is no such way.

        Only `tocsin doctor` calls it. It may block, and raises Retry if the receiver can't be reached.
        """
        return None

    def refresh(self, notices: Sequence[Notice]) -> None:
        """Sends some open alerts again, under the same contract as `send`."""
        for notice in notices:
            self.send(notice)


@dataclass(frozen=True, slots=True)
class SinkType:
    """A sink type defines what `type = "NAME"` means under `[sinks.*]` in the settings."""

    name: str
    create: Callable[[Mapping[str, Any]], Sink]
    """This makes a sink from its table, less the settings that all sinks have.

    It must not connect to anything. It raises ValueError if the table is wrong.
    """
    predefined: bool = False
    """If this is set, a sink with the type's name exists without being defined."""
    concurrency: int | None = None
    """A number declares that such a sink is safe for several calls at once, and is its default `concurrency` setting.

    With None, all calls that send come one at a time and on one thread.
    """


class Services(Protocol):
    """Tocsin offers these services to the delivery half, through `Action.connect` and `Sink.attach`."""

    @property
    def app(self) -> str:
        """Returns the app's name."""

    @property
    def environment(self) -> Mapping[str, str]:
        """Returns the process's environment, less Tocsin's settings and secrets, and cloud providers' variables."""

    @property
    def kafka(self) -> Mapping[str, Any]:
        """Returns librdkafka's properties for the app's cluster. Without brokers, `bootstrap.servers` is missing."""

    def sink(self, name: str) -> Sink:
        """Returns the sink of this name. Raises ValueError if the settings define none."""

    def limit(self, sink: str) -> RateLimit | None:
        """Returns the rate limit that the settings give a sink, if any."""

    def concurrency(self, sink: str) -> int:
        """Returns how many notices a sink may be sent at once."""

    def address(self, path: str) -> str:
        """Returns where a file of the dump store is, as a path or a URL with no secret in it."""

    def link(self, path: str, sink: str | None = None) -> str | None:
        """Returns an HTTP address for a file of the dump store, or None if there is none.

        It is of the kind that the settings choose for the sink, or else for all sinks. It may be signed, so keep it out
        of logs.
        """
