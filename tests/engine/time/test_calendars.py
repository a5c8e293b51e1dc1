"""The bounds of periods, against a walk of each zone's clock."""

from datetime import UTC, datetime
from itertools import pairwise

import pytest

from tests.reference.periods import local_bounds
from tests.support.driver import READINGS, built_in
from tocsin.engine.time.bounds import END_OF_TIME, NO_WATERMARK
from tocsin.engine.time.calendars import calendar_of
from tocsin.language.check.plan import check
from tocsin.plugin import SECOND

CHANGES = [
    ("Europe/Berlin", "2026-03-29"),
    ("Europe/Berlin", "2026-10-25"),
    ("America/Havana", "2025-11-02"),  # Midnight comes twice.
    ("America/Havana", "2026-03-08"),  # There is no midnight.
    ("America/Sao_Paulo", "2018-02-18"),  # The clocks go back from midnight.
    ("Australia/Lord_Howe", "2026-04-05"),  # They go back half an hour.
    ("Australia/Lord_Howe", "2026-10-04"),
    ("Pacific/Apia", "2011-12-30"),  # There is no such day.
    ("Asia/Kathmandu", "2024-02-29"),
    ("UTC", "1969-12-31"),
]


def calendar(clauses):
    plan = check(f"{READINGS}SELECT COUNT(*) AS n STREAM g FROM s GROUP BY k {clauses}", built_in())
    return calendar_of(plan.streams["g"].parent.outlet.periods)


@pytest.mark.parametrize(("zone", "day"), CHANGES)
def test_periods_follow_the_clock_across_its_changes(zone, day):
    middle = int(datetime.fromisoformat(day).replace(tzinfo=UTC).timestamp())
    for every, days in {"1h": 2, "2h": 2, "6h": 2, "1d": 3, "2d": 5, "1w": 9, "1mo": 33}.items():
        own = calendar(f"EVERY {every} ZONE '{zone}'")
        bounds = [time * SECOND for time in local_bounds(every, zone, middle - days * 86400, middle + days * 86400)]
        assert len(bounds) > 1
        for start, end in pairwise(bounds):
            for time in (start, (start + end) // 2, end - 1):
                assert (own.start_of(time), own.end_of(time)) == (start, end), every


@pytest.mark.parametrize(
    ("clauses", "start", "end"),
    [
        ("EVERY 1w", "2024-02-26", "2024-03-04"),
        ("EVERY 7d", "2024-02-29", "2024-03-07"),
        ("EVERY 3MO", "2024-01-01", "2024-04-01"),
        ("EVERY 1mo OVER 12mo", "2023-03-01", "2024-03-01"),
        ("EVERY 1d OVER 1w ZONE '+05:30'", "2024-02-22T18:30", "2024-02-29T18:30"),
    ],
)
def test_the_window_of_a_leap_day(clauses, start, end):
    start, noon, end = (
        int(datetime.fromisoformat(t).replace(tzinfo=UTC).timestamp()) for t in (start, "2024-02-29T12", end)
    )
    own = calendar(clauses)
    assert own.bounds(own.start_of(noon * SECOND)) == (start * SECOND, end * SECOND)


@pytest.mark.parametrize("time", [NO_WATERMARK, END_OF_TIME])
def test_a_watermark_beyond_all_records_has_a_period(time):
    own = calendar("EVERY 1mo ZONE 'Europe/Berlin'")
    assert own.start_of(time) <= time < own.end_of(time)
