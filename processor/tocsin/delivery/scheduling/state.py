"""Keeps what one destination remembers of one partition: its open alerts, and what its rate limit has counted."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from threading import Lock
from typing import Any, Literal, NamedTuple, get_args

import msgspec
from msgspec.structs import asdict, replace

from tocsin.delivery.policy.policy import Revision
from tocsin.delivery.sending.attempts import DELIVERED, SET_ASIDE
from tocsin.delivery.timeline import event_at, is_followed, notice_of
from tocsin.engine.outputs import Address, Fired
from tocsin.kafka.records.timeline import Event
from tocsin.plugin import Firing
from tocsin.schemas import avro

KEY_PREFIX = b'["delivery",'

Name = tuple[str, int]
"""An alert is named by its episode, and by its index among the firing's effects for the destination."""

Phase = Literal["held", "committed", "sent", "moved", "ending", "resolved"]
"""A phase says how far an alert has come at its destination. Stored records call it the "stage".

- held: a silence, an archived rule or the rate limit keeps it back, or it is an escalation that waits.
- committed: it is committed for sending, and may have been sent. This is stored as "cleared".
- sent: it is open at the receiver.
- moved: it was passed on to another target, or to the sinks that a route chose.
- ending: its end is yet to go out.
- resolved: its end has gone out, and is being resent.

In the last two, the firing and the payload are those of the alert's end.
"""


class Alert(msgspec.Struct, frozen=True):
    """An alert is one episode's effect at one destination, as that destination's state has it."""

    firing: Firing
    payload: Any
    phase: Phase
    since: float
    """This is when the alert came or, once sent, when it was last sent. While it is ending, it is when its start went
    out.
    """
    reminders: int = 0
    maybe_sent: bool = False
    """Someone may have seen an earlier try, so its end must go out."""
    memos: Sequence[Any] = ()
    """If a later version of its rule has revised the alert, its end is made from these."""
    moved_to: str | None = None
    """A moved alert went to this target. It is None again once the end has followed it there."""
    start: tuple[Firing, Any] | None = None
    """While its end is held or an update is owed, the receiver has this firing and payload, and gets it again."""
    escalates_at: float | None = None
    """An escalation is due then. It is infinite while the alert is silenced or acknowledged."""
    routed_to: Sequence[str] = ()
    """A route has passed the alert on to these sinks, so its updates and its end go there too."""

    def waits_to_escalate(self, now: float) -> bool:
        return self.phase == "held" and self.escalates_at is not None and now < self.escalates_at

    def revised(self, revision: Revision) -> "Alert":
        return replace(self, firing=revision.firing, payload=revision.payload, memos=revision.memos)


@dataclass
class Meter:
    """A meter has what the rate limit has counted in one partition."""

    sent: Counter[tuple[int, bool]] = field(default_factory=Counter)
    """This counts the notices that went out, by their time in milliseconds, rounded up, and whether they were critical.
    """
    overflow: Counter[str] = field(default_factory=Counter)
    """This counts each rule's effects that went over the limit and are in no summary yet."""
    summarised: float = 0.0


class Failure(NamedTuple):
    """A failure is an effect that was set aside, on its way to the failed list."""

    subject: str
    reason: str
    firing: Firing | None = None
    payload: Any = None


Changes = tuple[Iterator[tuple[bytes, bytes | None]], list[Failure], Counter[str], list[Event], list[Fired]]
"""A commit takes these from a state: its changed records, failures, counts, events for the timeline, and forwards."""


class DestinationState:
    """This is one destination's state in one partition. No method blocks for longer than a lock is held.

    The destination's thread writes it, and the worker's thread calls `take` for each commit. It is written before the
    cursor moves, so after a crash it may be one effect ahead.
    """

    def __init__(self, address: Address) -> None:
        self.by_phase: dict[Phase, dict[Name, Alert]] = {phase: {} for phase in get_args(Phase)}
        self.meter = Meter()
        self.changed = False
        self.busy = False
        """Something may have to go out now, though the outbox has nothing."""
        self.forwards: list[Fired] = []
        """These effects are for other targets. The next commit writes them into the outbox."""
        self._address = address
        self._lock = Lock()
        self._unsaved: dict[Name, Alert | None] = {}
        self._meter_changed = False
        self._failures: list[Failure] = []
        self._counts: Counter[str] = Counter()
        self._events: list[Event] = []
        self._why_held: dict[Name, dict[str, Any]] = {}

    def get(self, name: Name) -> Alert | None:
        for alerts in self.by_phase.values():
            if name in alerts:
                return alerts[name]
        return None

    def put(self, name: Name, alert: Alert | None) -> None:
        """Saves an alert, or removes it if `alert` is None."""
        if old := self.get(name):
            del self.by_phase[old.phase][name]
            if not alert or alert.phase != "held":
                self._why_held.pop(name, None)
            if not alert and old.phase in ("held", "committed") and not old.maybe_sent:
                self.note("dropped", old.firing)
        if alert:
            self.by_phase[alert.phase][name] = alert
        if old or alert:
            with self._lock:
                self._unsaved[name], self.changed = alert, True

    def held_back(self, now: float) -> int:
        """Returns how many alerts are held, without the escalations whose time has not come. Any thread may ask."""
        return sum(not alert.waits_to_escalate(now) for alert in list(self.by_phase["held"].values()))

    def clear(self) -> None:
        for name in [name for alerts in self.by_phase.values() for name in alerts]:
            self.put(name, None)

    def forward(self, targets: Sequence[str], firing: Firing, payload: Any) -> None:
        """Passes an effect on to other targets. Call it before the `put` or the settling that records the move."""
        effects = [(self._address._replace(target=target), payload) for target in targets]
        with self._lock:
            self.forwards.append(Fired(firing, effects, listed=False))
            self.changed = True

    def move(self, name: Name, alert: Alert, target: str) -> None:
        """Passes an alert on to another target, and remembers where its end has to go."""
        self.note("moved", alert.firing, to=[target])
        self.forward([target], alert.firing, alert.payload)
        self.put(name, replace(alert, phase="moved", moved_to=target))

    def move_end(self, name: Name, firing: Firing, payload: Any) -> None:
        """Sends an end after its moved alert. The alert stays in the state until the end's turn has come here too."""
        alert = self.by_phase["moved"][name]
        self.forward([alert.moved_to or ""], firing, payload)
        self.put(name, replace(alert, moved_to=None, memos=()))

    def set_busy(self, busy: bool) -> None:
        if busy != self.busy:
            with self._lock:
                self.busy, self.changed = busy, True

    def sent_since(self, time: float, only_critical: bool) -> int:
        """Returns how many notices went out after a wall-clock time."""
        recent = ((count, critical) for (at, critical), count in self.meter.sent.items() if at > time * 1000)
        return sum(count for count, critical in recent if critical or not only_critical)

    def note_sent(self, now: float, window: float, critical: bool) -> None:
        """Counts a notice. Times are rounded to sixtieths of the window, so the meter doesn't grow with the limit."""
        step = math.ceil(window * 1000 / 60)
        with self._lock:
            sent = Counter({key: count for key, count in self.meter.sent.items() if key[0] > (now - window) * 1000})
            sent[math.ceil(now * 1000 / step) * step, critical] += 1
            self.meter.sent = sent
            self._meter_changed = self.changed = True

    def note_overflow(self, rule: str) -> None:
        with self._lock:
            self.meter.overflow[rule] += 1
            self._meter_changed = self.changed = True

    def note_summary(self, told: Counter[str], now: float) -> None:
        with self._lock:
            self.meter.overflow, self.meter.summarised = self.meter.overflow - told, now
            self._meter_changed = self.changed = True

    def note(self, kind: str, firing: Firing, **details: Any) -> None:
        """Adds an event to the alert's timeline."""
        if is_followed(self._address, firing):
            with self._lock:
                self._events.append(event_at(self._address, firing, kind, **details))
                self.changed = True

    def note_held(self, name: Name, alert: Alert, why: str, **details: Any) -> None:
        """Adds to the timeline why an alert is held, unless it says so already."""
        if (details := {"why": why, **details}) != self._why_held.get(name):
            self._why_held[name] = details
            self.note("held", alert.firing, **details)

    def note_notice(self, firing: Firing, failure: str | None, reminder: int = 0) -> None:
        """Adds to the timeline that a notice was sent or, if there is a `failure`, given up."""
        self.note("sent" if failure is None else "failed", firing, **notice_of(firing, reminder, failure))

    def count(self, what: str) -> None:
        with self._lock:
            self._counts[what] += 1
            self.changed = True

    def note_outcome(self, subject: str, reason: str | None, firing: Firing | None = None, payload: Any = None) -> None:
        """Counts an effect as delivered or, if there is a `reason`, puts it on the failed list."""
        if reason is not None:
            with self._lock:
                self._failures.append(Failure(subject, reason, firing, payload))
        if firing:
            self.note_notice(firing, reason)
        self.count(DELIVERED if reason is None else SET_ASIDE)

    def take(self) -> Changes:
        """Returns what has changed since the last call. One lock covers it all, so a moved alert has its forward."""
        with self._lock:
            meter = self._encode_meter() if self._meter_changed else None
            taken = self._records(self._unsaved, meter), self._failures, self._counts, self._events, self.forwards
            self._unsaved, self._failures, self._counts, self._events, self.forwards = {}, [], Counter(), [], []
            self._meter_changed = self.changed = False
            return taken

    def load(self, name: list[Any], value: bytes) -> None:
        """Restores one state record. `name` is what follows the address in its key, and is empty for the meter."""
        self.busy = True
        if name:
            alert = decode_alert(value)
            self.by_phase[alert.phase][name[0], name[1]] = alert
        else:
            saved = avro.decode("meter", value)
            sent = Counter({(entry["time"], entry["critical"]): entry["count"] for entry in saved["sent"]})
            self.meter = Meter(sent, Counter(saved["overflow"]), saved["summarised"])

    def _records(self, alerts: dict[Name, Alert | None], meter: bytes | None) -> Iterator[tuple[bytes, bytes | None]]:
        for name, alert in alerts.items():
            yield msgspec.json.encode(["delivery", *self._address, *name]), _encode_alert(alert) if alert else None
        if meter:
            yield msgspec.json.encode(["delivery", *self._address]), meter

    def _encode_meter(self) -> bytes:
        sent = [{"time": at, "count": count, "critical": critical} for (at, critical), count in self.meter.sent.items()]
        return avro.encode("meter", sent=sent, overflow=self.meter.overflow, summarised=self.meter.summarised)


def decode_alert(value: bytes) -> Alert:
    """Decodes an alert's state record. An alert that was committed for sending may have been sent since."""
    saved = avro.decode("alert", value)
    firing, payload = msgspec.json.decode(saved["firing"], type=Firing), msgspec.json.decode(saved["payload"])
    phase: Phase = "committed" if saved["stage"] == "cleared" else saved["stage"]
    maybe_sent, memos = saved["maybe_sent"] or phase == "committed", msgspec.json.decode(saved["memos"])
    start = msgspec.json.decode(saved["start"], type=tuple[Firing, Any]) if saved["start"] else None
    since, reminders = saved["since"], saved["reminders"]
    moved_to, escalates_at, routed_to = saved["moved_to"], saved["escalates_at"], tuple(saved["routed_to"])
    return Alert(firing, payload, phase, since, reminders, maybe_sent, memos, moved_to, start, escalates_at, routed_to)


def _encode_alert(alert: Alert) -> bytes:
    fields = asdict(alert)
    fields["stage"] = "cleared" if fields.pop("phase") == "committed" else alert.phase
    for name in ("firing", "payload", "memos"):
        fields[name] = msgspec.json.encode(fields[name]).decode()
    fields["start"] = msgspec.json.encode(alert.start).decode() if alert.start else None
    return avro.encode("alert", **fields)
