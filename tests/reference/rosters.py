"""The meaning of INDEX ... EXPECT, for events in order of time."""

from collections import defaultdict
from typing import NamedTuple


class Event(NamedTuple):
    time: int
    kind: str
    """A "beat" of the stream, or a key that comes to "join" or "leave" the roster."""
    key: str
    site: str | None = None


def expect(events, ttl, end):
    """Returns for each key its index's records as (time, expired, site, has reported), and "left" where it is retired.

    Time starts with the first beat. The roster's changes until then are simply its first rows.
    """
    start = next(event.time for event in events if event.kind == "beat")
    found, roster, entries, awaited, leaving = defaultdict(list), {}, {}, {}, {}

    def pass_time(now):
        for key, (since, site) in list(entries.items()):
            if since + ttl < now:
                found[key].append((since + ttl, True, site, True))
                del entries[key]
        for key, since in list(awaited.items()):
            if since + ttl < now:
                found[key].append((since + ttl, True, roster[key], False))
                del awaited[key]
        for key, since in list(leaving.items()):
            if since + ttl < now:
                del leaving[key]

    for time, kind, key, site in events:
        pass_time(time)
        if kind == "join":
            if key not in roster and key not in entries:
                awaited[key] = max(time, start)
            roster[key] = site
            leaving.pop(key, None)
        elif kind == "leave" and key in roster:
            del roster[key]
            entries.pop(key, None)
            awaited.pop(key, None)
            if time > start:
                leaving[key] = time
                found[key].append("left")
        elif kind == "beat" and key in leaving:
            leaving[key] = time
        elif kind == "beat":
            awaited.pop(key, None)
            entries[key] = time, site
            found[key].append((time, False, site, True))
    pass_time(end)
    return found
