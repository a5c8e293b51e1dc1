"""Where among a dump's records its rule fired."""

from dataclasses import replace
from pathlib import Path

import pytest

from tests.support.driver import READINGS, Driver, readings
from tests.support.dumps import dump_of, stored
from tocsin.files.dumps.container import read_dump
from tocsin.files.dumps.firing_place import FiringPlace, place_of_firing
from tocsin.plugin import SECOND

HIGH = "SELECT v STREAM high FROM s WHERE v > 5 RULE r ON high WHEN v = 9 DO DUMP"
VALUES = [1, 7, 2, 9, 3, 4]


@pytest.mark.parametrize(
    ("plan", "step", "place"),
    [
        ("RULE r ON s WHEN v = 9 DO DUMP -2 TO 2", 1, (2, True)),
        ("RULE r ON s WHEN v = 9 DO DUMP -2 TO 0", 1, (2, False)),
        ("RULE r ON s WHEN v = 9 DO DUMP 1 TO 3", 1, (0, False)),
        (f"{HIGH} -20 TO 3 OF s", 1, (3, True)),
        (f"{HIGH} -2 TO 3 OF s", 0, (2, True)),  # All the times are equal.
        (f"{HIGH} -1s TO 2s OF s", 1, (1, True)),
        (f"{HIGH} -2 TO 0 OF s", 1, (2, False)),
        ("SELECT v STREAM p FROM s PARTITION BY k RULE r ON p WHEN v = 9 DO DUMP -9 TO 2 OF s", 0, (3, True)),
        (
            "SEQUENCE q ON s WITHIN 1m STEP a WHEN v = 7 STEP b WHEN v = 3 RULE r ON q WHEN TRUE DO DUMP -9 TO 2 OF s",
            0,
            (4, True),
        ),
        ("INDEX i ON s TTL 30s RULE r ON i WHEN expired DO DUMP -3 TO 1", 1, (3, True)),
        ("INDEX i ON s TTL 30s RULE r ON i WHEN expired DO DUMP -3 TO 1 OF s", 1, (4, False, 30 * SECOND)),
        ("INDEX i ON s TTL 30s RULE r ON i WHEN expired FOR 1m DO DUMP -3 TO 1", 1, (4, False, 60 * SECOND)),
        (
            "SEQUENCE q ON s WITHIN 1m STEP a WHEN v = 9 STEP NOT b WHEN v = 0"
            " RULE r ON q WHEN TRUE DO DUMP -9 TO 1 OF s",
            1,
            (6, False, 58 * SECOND),
        ),
        (
            "SELECT COUNT(*) AS n STREAM g FROM s GROUP BY k SESSION 5s RULE r ON g WHEN n > 1 DO DUMP -1 TO 1",
            1,
            (0, True),
        ),
    ],
)
def test_the_firing_is_at_its_record_or_between_two(plan, step, place):
    assert place_of_firing(dump_of(READINGS + plan, readings(VALUES, step=step), then=200)) == FiringPlace(*place)


def test_a_join_and_a_signal_fire_at_records_of_their_own():
    join = """SELECT ts, v AS w STREAM later FROM s
    SELECT v, w STREAM j FROM s JOIN later ON s.k = later.k AND w > v + 6 WITHIN 1m
    RULE r ON j WHEN v = 2 DO DUMP -5 TO 1"""
    signal = "DECLARE v INTEGER STREAM s, 1/360 FILE 's.txt' SELECT * STREAM o FROM s>2 RULE r ON o WHEN o[0] = 9"
    dumps = dump_of(READINGS + join, readings(VALUES)), dump_of(f"{signal} DO DUMP -2 TO 2", [[v] for v in VALUES])
    for dump, fired in zip(dumps, ([2, 9], [9]), strict=True):
        place = place_of_firing(dump)
        assert (place.is_record, dump.records[place.before][2:]) == (True, fired)


def test_a_silence_is_found_in_a_dump_that_commit_fd79b18_wrote():
    """Its rule was on an index with TTL 30s, and said WHEN expired DO DUMP -2 TO 1 OF s."""
    with (Path(__file__).parents[2] / "upgrade/fd79b18-of.avro").open("rb") as file:
        dump = read_dump(file, "old")
    assert [record[4:] for record in dump.records] == [[1, "x"], [9, "<b>y"], [2, "z"]]
    assert place_of_firing(dump) == FiringPlace(3, False, 30 * SECOND, is_guess=True)


def test_the_place_outlasts_a_restart_and_is_guessed_from_times_without_the_header():
    records = readings(VALUES)
    [dump] = Driver(f"{READINGS}{HIGH} -2 TO 3 OF s").feed(records[:4]).restart().feed(records[4:]).files.values()
    assert place_of_firing(stored(dump)) == FiringPlace(2, True)
    assert place_of_firing(stored(replace(dump, trigger=None))) == FiringPlace(2, True, is_guess=True)
