"""A stream of a chain, as the list of all that happens on it. Times are in microseconds."""

from collections.abc import Callable
from typing import NamedTuple

from tests.reference.rules import SECOND

EXPIRY, COMPLETION, QUIET, FORGETTING = range(4)
"""The order of one key's timers that have the same deadline."""


class Again(NamedTuple):
    """Asks for a stream's record of a quiet key."""

    input: dict
    """The record that it is computed from, at the nearest source, new key, UNION, index or group."""
    newest: int
    moment: int


def as_it_came(again):
    return again.input


class Event(NamedTuple):
    clock: int
    slot: tuple
    """Orders the events of one clock: timers by key, then records."""
    key: tuple
    time: int | None
    fields: dict | None = None
    """None for a record that was filtered out, which still moves its key's time."""
    kind: str = "record"
    """Or `forgotten`; or `tombstone`, which an index passes on as `retired`; or `change`, of `compute` alone."""
    hidden: bool = False
    """An index or a live group gave the record, and a WHERE after it didn't."""
    empty: bool = False
    """It is of a live group that has no entries."""
    input: dict | None = None
    """As in `Again`."""
    compute: Callable = as_it_came
    """Answers an `Again`, with the key's windows, partners and variables as they are just after this event."""

    @property
    def turn(self):
        return self.clock, self.slot

    @property
    def is_timer(self):
        return self.slot[0] == 0


class Stream(NamedTuple):
    events: list
    end: int
    """Its clock when the input is over."""
    forget: int | None
    root_forget: int | None
    kind: str = "plain"
    """As in the `Terms` of a rule."""
    widths: frozenset = frozenset()
    """Of the time windows on the way from the `input` of its events."""
    every: int = 0
    empty_period: Callable | None = None
    """On a stream of periods, this gives a key's flush of no records."""

    @property
    def stands(self):
        return self.kind in ("index", "live")


def timer(deadline, key, kind):
    """The turn of a timer. It rings as soon as the clock is past its deadline."""
    return deadline + 1, (0, key.count(None), key, kind)


def records(events):
    return [event for event in events if event.fields is not None]


def afresh(events):
    """A quiet key's record is computed from here on, and no further back."""
    return [event._replace(input=event.fields, compute=as_it_came) for event in events if event.kind != "change"]


def root(events, end, forget, kind="plain"):
    """The stream of a key that is new: each record has a slot of its own."""
    events = afresh(event._replace(slot=(1, n)) for n, event in enumerate(events))
    return Stream(with_forgetting(events, records(events), forget, end), end, forget, forget, kind)


def with_forgetting(events, sightings, seconds, end):
    """Forgets a key that long after its last sighting, and no longer when an earlier stream does."""
    events = [event._replace(kind="change") if event.kind == "forgotten" else event for event in events]
    for n, seen in enumerate(sightings if seconds else ()):
        gone = Event(*timer(seen.clock + seconds * SECOND, seen.key, FORGETTING), seen.key, None, None, "forgotten")
        if gone.clock <= end and not any(e.key == seen.key and e.turn < gone.turn for e in sightings[n + 1 :]):
            events.append(gone)
    return sorted(events, key=lambda event: event.turn)


def follow(latest, event):
    """Keeps `latest` at each key's latest time."""
    if event.kind == "forgotten":
        latest.pop(event.key, None)
    elif event.time is not None:
        latest[event.key] = max(latest.get(event.key, 0), event.time)
