"""The meaning of GROUP BY ... EVERY with OVER, ZONE, FILL and HAVING. Times are whole seconds."""

from bisect import bisect_right
from collections import defaultdict, namedtuple
from datetime import datetime
from itertools import pairwise
from zoneinfo import ZoneInfo

Record = namedtuple("Record", "k time g v")
QUARTER = 900


def local_bounds(every, zone, low, high):
    """Walks a zone's clock in quarters of an hour. A period begins where it first gets to a new one."""
    count, unit = int(every.rstrip("hdwmo")), every.lstrip("0123456789")

    def number(time):
        local = datetime.fromtimestamp(time, ZoneInfo(zone))
        days = local.toordinal() - datetime(1970, 1, 1).toordinal()
        months = (local.year - 1970) * 12 + local.month - 1
        return {"h": days * 24 + local.hour, "d": days, "w": (days - 4) // 7, "mo": months}[unit] // count

    bounds, furthest = [], number(low // QUARTER * QUARTER)
    for time in range(low // QUARTER * QUARTER + QUARTER, high, QUARTER):
        is_hour_again = every == "1h" and datetime.fromtimestamp(time, ZoneInfo(zone)).minute == 0
        if number(time) > furthest or is_hour_again:
            bounds.append(time)
            furthest = number(time)
    return bounds


def totals(members, before):
    """`before` has the key's records in earlier periods, from the last of which INCREASE starts."""
    values = [r.v for r in sorted(members, key=lambda r: r.time) if r.v is not None]
    earlier = [r.v for r in sorted(before, key=lambda r: r.time) if r.v is not None]
    samples = earlier[-1:] + values if values else []
    grown = sum(b - a if b >= a else b for a, b in pairwise(samples)) if len(samples) > 1 else None
    return {
        "n": len(members),
        "v": sum(values) if values or not members else None,
        "most": max(values, default=None),
        "newest": values[-1] if values else None,
        "kinds": len(set(values)),
        "grown": grown if members else 0,
    }


def flushes(records, bounds, keys_of, span, fill, grace, end):
    """Returns each key's flushes, and the number of late records. The watermark stops for good at `end`."""
    taken, watermark, late = defaultdict(list), records[0].time, 0
    for record in records:
        watermark = max(watermark, record.time)
        period = bisect_right(bounds, record.time) - 1
        still_open = [last for last in range(period, period + span) if bounds[last + 1] + grace >= watermark]
        for key in keys_of(record):
            if still_open:
                taken[key].append((record, period, still_open))
            else:
                late += 1
    found = {}
    for key, own in taken.items():
        found[key], last_with_records = [], None
        for last in range(span, len(bounds) - 1):
            members = [record for record, _, windows in own if last in windows]
            last_with_records = last if members else last_with_records
            is_filled = last_with_records is not None and last - last_with_records <= fill and bounds[last + 1] <= end
            if (members and bounds[last] <= end) or is_filled:
                before = [record for record, period, _ in own if period <= last - span]
                window = {"window_start": bounds[last + 1 - span], "window_end": bounds[last + 1]}
                found[key].append((bounds[last], totals(members, before) | window))
    return found, late


def firings(rows, passes, is_met, period_after, end):
    """Returns the statuses and times of a rule with no FOR, whose condition an empty window doesn't meet."""
    found, is_open, due = [], False, None
    for time, row in rows:
        holds = passes(row) and is_met(row)
        if is_open and due < time:
            found, is_open = [*found, ("resolved", due)], False
        if holds != is_open:
            found.append(("firing" if holds else "resolved", time))
        is_open, due = holds, period_after(time)
    return found + [("resolved", due)] * (is_open and due < end)
