"""The schedules of recurring silences, against times worked out from the calendar."""

import random
from datetime import datetime, timedelta
from io import BytesIO
from zoneinfo import ZoneInfo

import fastavro
import pytest

from tocsin.kafka.logs.schedules import Schedule
from tocsin.kafka.logs.silences import Silence
from tocsin.plugin import MINUTE, parse_time
from tocsin.schemas import avro

BERLIN = "Europe/Berlin"


def at(text):
    return parse_time(f"2026-{text}:00Z")


# 5 January 2026 is a Monday. Berlin's clocks change at 01:00 UTC on 29 March and on 25 October.
@pytest.mark.parametrize(
    ("every", "zone", "now", "start", "end"),
    [
        ("Sun 02:00-06:00", BERLIN, "01-05T00:00", "01-11T01:00", "01-11T05:00"),
        ("Sun 02:00-06:00", BERLIN, "01-11T03:00", "01-11T03:00", "01-11T05:00"),
        ("Sun 02:00-06:00", BERLIN, "01-11T05:00", "01-18T01:00", "01-18T05:00"),
        ("Sun 02:00-06:00", BERLIN, "03-23T00:00", "03-29T01:00", "03-29T04:00"),
        ("Sun 02:00-06:00", BERLIN, "10-19T00:00", "10-25T00:00", "10-25T05:00"),
        ("Sun 02:10-02:40", BERLIN, "03-23T00:00", "04-05T00:10", "04-05T00:40"),
        ("Sun 01:00-02:30", BERLIN, "03-23T00:00", "03-29T00:00", "03-29T01:00"),
        ("Sun 01:00-02:30", BERLIN, "10-25T00:45", "10-25T01:00", "10-25T01:30"),
        ("Mon-Fri 22:00-06:00", "UTC", "01-09T07:00", "01-09T22:00", "01-10T06:00"),
        ("Mon-Fri 22:00-06:00", "UTC", "01-10T06:00", "01-12T22:00", "01-13T06:00"),
        ("sunday 23:00 - 1:00", "UTC", "01-06T00:00", "01-11T23:00", "01-12T01:00"),
        ("Fri-Mon", "UTC", "01-06T00:00", "01-09T00:00", "01-13T00:00"),
        ("Tues, Thu 20:00-24:00", "+05:30", "01-07T00:00", "01-08T14:30", "01-08T18:30"),
        ("daily 12:00-13:00", "UTC", "01-05T13:00", "01-06T12:00", "01-06T13:00"),
        ("23:30-00:00", "UTC", "01-05T13:00", "01-05T23:30", "01-06T00:00"),
        ("weekdays 18:00-08:00; weekends", "UTC", "01-09T12:00", "01-09T18:00", "01-12T00:00"),
    ],
)
def test_the_next_window(every, zone, now, start, end):
    assert Schedule(every, zone).window(at(now)) == (at(start), at(end))


@pytest.mark.parametrize(
    ("zone", "week"), [(BERLIN, "10-21"), ("America/Santiago", "09-02"), ("Australia/Lord_Howe", "04-01")]
)
def test_a_window_holds_while_the_clocks_show_it(zone, week):
    chance, times = random.Random(1), range(at(f"{week}T00:00"), at(f"{week}T00:00") + 10_080 * MINUTE, 30 * MINUTE)
    clocks = [datetime.fromtimestamp(time / 1e6, ZoneInfo(zone)).replace(tzinfo=None) for time in times]
    for _ in range(20):
        day, start, length = chance.choice(["Sat", "Sun"]), chance.randrange(-4, 8) % 48, chance.randint(1, 12)
        edges = "-".join(f"{half // 2 % 24}:{half % 2 * 30:02}" for half in (start, start + length))
        schedule = Schedule(f"{day} {edges}", zone)
        since = [shown - timedelta(minutes=30 * start) for shown in clocks]
        expected = [f"{t:%a}" == day and t.hour * 2 + t.minute // 30 < length for t in since]
        assert list(map(schedule.holds, times)) == expected
        if True in expected:
            first = expected.index(True)
            assert schedule.window(times[0]) == (times[first], times[expected.index(False, first)])


@pytest.mark.parametrize(
    ("every", "zone", "message"),
    [
        ("", "UTC", "is not a schedule"),
        ("Sun 2-6", "UTC", "is not a schedule"),
        ("Sun 02:00", "UTC", "is not a schedule"),
        ("Son 02:00-06:00", "UTC", "'son' is not a day"),
        ("Mon- 02:00-06:00", "UTC", "is not a day"),
        ("Sun 02:00-25:00", "UTC", "25:00 is not a time of day"),
        ("Sun 02:60-05:00", "UTC", "02:60 is not a time of day"),
        ("Sun 02:00-02:00", "UTC", "is empty or a whole day"),
        ("Mon-Sun", "UTC", "covers the whole week"),
        ("Sun", "berlin", "did you mean Europe/Berlin"),
        ("Sun," * 200, "UTC", "at most 500 characters"),
    ],
    ids=lambda value: value[:20],
)
def test_a_mistake_is_named(every, zone, message):
    with pytest.raises(ValueError, match=message):
        Schedule(every, zone)


def test_a_recurring_silence_is_active_only_in_the_windows_between_its_start_and_its_end():
    times = at("01-01T00:00"), at("01-05T00:00"), at("01-18T02:00")
    silence = Silence("a", "high", None, *times, "backup", "ann", every="Sun 02:00-06:00", zone=BERLIN)
    states = {"01-04T02:00": "pending", "01-11T02:00": "active", "01-11T05:00": "pending", "01-18T02:00": "expired"}
    assert {now: silence.state(at(now)) for now in states} == states
    assert silence.window(at("01-01T00:00")) == (at("01-11T01:00"), at("01-11T05:00"))
    assert silence.window(at("01-12T00:00")) == (at("01-18T01:00"), at("01-18T02:00"))


def test_a_silence_of_the_first_version_is_read():
    fields = {"id": "a", "rule": "high", "where": None, "time": 1, "starts": None, "until": 9, "reason": "r"}
    fields |= {"actor": "ann", "ended": None, "ended_by": None}
    fastavro.schemaless_writer(stored := BytesIO(), avro.schema_json("v1/silence"), fields | {"version": 1})
    assert avro.decode("silence", stored.getvalue()) == fields | {"version": 1, "every": None, "zone": None}
