"""What one destination remembers of one partition: its open alerts, and what its rate limit has counted."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from threading import Lock
from typing import Any, Literal, NamedTuple, get_args

import msgspec
from msgspec.structs import replace

from tocsin.delivery.policy.policy import Revision
from tocsin.delivery.sending.attempts import DELIVERED, SET_ASIDE
from tocsin.engine.outputs import Address, Fired
from tocsin.plugin import Firing
from tocsin.schemas import avro

KEY_PREFIX = b'["delivery",'

Name = tuple[str, int]
"""An episode, and which of its effects for the destination."""

Stage = Literal["held", "cleared", "sent", "moved", "ending", "resolved"]
"""A moved alert was passed on to another target.

The last two have the firing and the payload of the alert's end. That is yet to go out while the alert is ending, and
is being resent once it is resolved.
"""


class Alert(msgspec.Struct, frozen=True):
    firing: Firing
    payload: Any
    stage: Stage
    since: float
    """When it came or, once sent, when it last was. While it is ending, when its start went out."""
    reminders: int = 0
    maybe_sent: bool = False
    """Someone may have seen an earlier try, so its end must go out."""
    memos: Sequence[Any] = ()
    """What its end is made from, if a later version of its rule has revised it."""
    moved_to: str | None = None
    """Where its end has yet to follow it to."""
    start: tuple[Firing, Any] | None = None
    """While it is ending, the firing and the payload with which to refresh it."""

    def revised(self, revision: Revision) -> "Alert":
        return replace(self, firing=revision.firing, payload=revision.payload, memos=revision.memos)


@dataclass
class Meter:
    sent: Counter[tuple[int, bool]] = field(default_factory=Counter)
    """How many notices went out, by a time in milliseconds that is no earlier, and by whether they were critical."""
    overflow: Counter[str] = field(default_factory=Counter)
    """For each rule, how many effects went over the limit and are in no summary yet."""
    summarised: float = 0.0


class Failure(NamedTuple):
    subject: str
    reason: str
    firing: Firing | None = None
    payload: Any = None


class DestinationState:
    """The destination's thread writes it, and the worker's takes the changes.

    It is written before the cursor moves, so after a crash it may be one effect ahead.
    """

    def __init__(self, address: Address) -> None:
        self.stages: dict[Stage, dict[Name, Alert]] = {stage: {} for stage in get_args(Stage)}
        self.meter = Meter()
        self.changed = False
        self.busy = False
        """Something may have to go out now, though the outbox has nothing."""
        self.forwards: list[Fired] = []
        """Effects for other targets, on their way back into the outbox."""
        self._address = address
        self._lock = Lock()
        self._unsaved: dict[Name, Alert | None] = {}
        self._meter_changed = False
        self._failures: list[Failure] = []
        self._counts: Counter[str] = Counter()

    def get(self, name: Name) -> Alert | None:
        for alerts in self.stages.values():
            if name in alerts:
                return alerts[name]
        return None

    def put(self, name: Name, alert: Alert | None) -> None:
        """None removes it."""
        if old := self.get(name):
            del self.stages[old.stage][name]
        if alert:
            self.stages[alert.stage][name] = alert
        if old or alert:
            with self._lock:
                self._unsaved[name], self.changed = alert, True

    def clear(self) -> None:
        for name in [name for alerts in self.stages.values() for name in alerts]:
            self.put(name, None)

    def forward(self, target: str, firing: Firing, payload: Any) -> None:
        """Call it before the `put` that tells of it."""
        with self._lock:
            self.forwards.append(Fired(firing, [(self._address._replace(target=target), payload)], listed=False))
            self.changed = True

    def move(self, name: Name, alert: Alert, target: str) -> None:
        self.forward(target, alert.firing, alert.payload)
        self.put(name, replace(alert, stage="moved", moved_to=target))

    def move_end(self, name: Name, firing: Firing, payload: Any) -> None:
        """After a moved alert. It stays in the state until the end's turn has come here too."""
        alert = self.stages["moved"][name]
        self.forward(alert.moved_to or "", firing, payload)
        self.put(name, replace(alert, moved_to=None, memos=()))

    def take_forwards(self) -> list[Fired]:
        """Call it after `take`, so that no commit has an alert as moved without having moved it."""
        with self._lock:
            forwards, self.forwards = self.forwards, []
            return forwards

    def set_busy(self, busy: bool) -> None:
        if busy != self.busy:
            with self._lock:
                self.busy, self.changed = busy, True

    def sent_since(self, time: float, only_critical: bool) -> int:
        recent = ((count, critical) for (at, critical), count in self.meter.sent.items() if at > time * 1000)
        return sum(count for count, critical in recent if critical or not only_critical)

    def note_sent(self, now: float, window: float, critical: bool) -> None:
        """In sixtieths of the window, so that the meter's size doesn't grow with the limit."""
        step = math.ceil(window * 1000 / 60)
        with self._lock:
            sent = Counter({key: count for key, count in self.meter.sent.items() if key[0] > (now - window) * 1000})
            sent[math.ceil(now * 1000 / step) * step, critical] += 1
            self.meter.sent, self._meter_changed, self.changed = sent, True, True

    def note_overflow(self, rule: str) -> None:
        with self._lock:
            self.meter.overflow[rule] += 1
            self._meter_changed = self.changed = True

    def note_summary(self, told: Counter[str], now: float) -> None:
        with self._lock:
            self.meter.overflow, self.meter.summarised = self.meter.overflow - told, now
            self._meter_changed = self.changed = True

    def count(self, what: str) -> None:
        with self._lock:
            self._counts[what] += 1
            self.changed = True

    def note_outcome(self, subject: str, reason: str | None, firing: Firing | None = None, payload: Any = None) -> None:
        """With no reason, the effect was delivered."""
        if reason is not None:
            with self._lock:
                self._failures.append(Failure(subject, reason, firing, payload))
        self.count(DELIVERED if reason is None else SET_ASIDE)

    def take(self) -> tuple[Iterator[tuple[bytes, bytes | None]], list[Failure], Counter[str]]:
        """The state records, failures and counts since the last call."""
        with self._lock:
            meter = self._encode_meter() if self._meter_changed else None
            taken = self._records(self._unsaved, meter), self._failures, self._counts
            self._unsaved, self._failures, self._counts = {}, [], Counter()
            self._meter_changed = self.changed = False
            return taken

    def load(self, name: list[Any], value: bytes) -> None:
        """`name` is what follows the address in the record's key."""
        self.busy = True
        if not name:
            saved = avro.decode("meter", value)
            sent = Counter({(entry["time"], entry["critical"]): entry["count"] for entry in saved["sent"]})
            self.meter = Meter(sent, Counter(saved["overflow"]), saved["summarised"])
            return
        saved = avro.decode("alert", value)
        firing, payload = msgspec.json.decode(saved["firing"], type=Firing), msgspec.json.decode(saved["payload"])
        maybe_sent, memos = saved["maybe_sent"] or saved["stage"] == "cleared", msgspec.json.decode(saved["memos"])
        start = msgspec.json.decode(saved["start"], type=tuple[Firing, Any]) if saved["start"] else None
        progress = saved["stage"], saved["since"], saved["reminders"]
        alert = Alert(firing, payload, *progress, maybe_sent, memos, saved["moved_to"], start)
        self.stages[alert.stage][name[0], name[1]] = alert

    def _records(self, alerts: dict[Name, Alert | None], meter: bytes | None) -> Iterator[tuple[bytes, bytes | None]]:
        for name, alert in alerts.items():
            yield msgspec.json.encode(["delivery", *self._address, *name]), _encode_alert(alert) if alert else None
        if meter:
            yield msgspec.json.encode(["delivery", *self._address]), meter

    def _encode_meter(self) -> bytes:
        sent = [{"time": at, "count": count, "critical": critical} for (at, critical), count in self.meter.sent.items()]
        return avro.encode("meter", sent=sent, overflow=self.meter.overflow, summarised=self.meter.summarised)


def _encode_alert(alert: Alert) -> bytes:
    return avro.encode(
        "alert",
        firing=msgspec.json.encode(alert.firing).decode(),
        payload=msgspec.json.encode(alert.payload).decode(),
        stage=alert.stage,
        since=alert.since,
        reminders=alert.reminders,
        maybe_sent=alert.maybe_sent,
        memos=msgspec.json.encode(alert.memos).decode(),
        moved_to=alert.moved_to,
        start=msgspec.json.encode(alert.start).decode() if alert.start else None,
    )
