"""Today's worker takes over the topics of an app that an earlier release left half-way."""

import json
from collections import Counter
from datetime import datetime
from io import BytesIO
from pathlib import Path

import fastavro
import pytest

from tests.reference.scalars import micros
from tests.support.webhook import Webhook
from tests.upgrade import story
from tests.upgrade.record import prepare, send_readings, send_settings
from tests.upgrade.saved import Saved
from tocsin.files.dumps.container import read_dump


def outputs(app, stream):
    """By key, in order."""
    found = {}
    for message in app.kafka.read(f"{app.name}.{stream}"):
        found.setdefault(message.key().decode(), []).append(json.loads(message.value()))
    return found


def time_in(text):
    return micros(datetime.fromisoformat(text))


def told(firing):
    return firing["rule"], *firing["key"].values(), time_in(firing["time"]), firing["status"]


def assert_has(found, wanted):
    assert [{name: row[name] for name in wanted[0]} for row in found] == [
        pytest.approx(row, abs=1e-9) for row in wanted
    ]


def test_a_dump_that_commit_fd79b18_wrote_opens_whole():
    with Path(__file__).with_name("fd79b18.avro").open("rb") as file:
        dump = read_dump(file, "old")
    assert [(index, key, value) for _, index, key, _, value in dump.records] == [
        (0, "a", 1),
        (1, "a", 9),
        (2, "a", None),
    ]
    assert (dump.firing.index, dump.complete, dump.coordinates) == (1, True, [(None, None)] * 3)


def test_an_app_that_commit_fd79b18_left_half_way_goes_on_whole(app, hook):
    saved = Saved.read()
    with Webhook() as pager:
        prepare(app, hook, pager)
        saved.put_back(app)
        send_settings(app, max(story.SETTINGS))
        send_readings(app, [reading for reading in story.READINGS if not reading.is_before_the_upgrade])
        assert "runs only because it is deployed already" in app.run_to_end().log  # `sites` mixes counters.

    firings = app.firings()
    assert sorted(map(told, firings)) == story.FIRINGS
    assert not any(firing.get("reason") for firing in firings)
    starts = {firing["id"]: told(firing)[:2] for firing in firings if firing["status"] == "firing"}
    assert all(starts[firing["episode"]] == told(firing)[:2] for firing in firings)

    unmuted = [firing for firing in story.FIRINGS if firing[0] != "hot" or story.SITES[firing[1]] != "south"]
    assert sorted(map(told, [*saved.delivered, *hook.accepted, *pager.accepted])) == unmuted
    dumps = [(path.split("/")[0], list(fastavro.reader(BytesIO(data)))) for path, data in app.dumps().items()]
    # A dump that was open at the upgrade has no offsets for the records that the release had kept.
    assert {True, False} in [{record.get("_offset") is None for record in dump} for _, dump in dumps]
    assert sorted((device, [record["_index"] for record in dump]) for device, dump in dumps) == story.DUMPS
    assert app.stored("dead-letters") == app.stored("failed") == []

    assert_has(outputs(app, "windows")["a"][story.HALF[0] :], story.later_windows())
    for stream, expected in {"status": story.status, "drift": story.drift}.items():
        found = outputs(app, stream)
        for device in story.SITES:
            assert_has(found[device], [expected(reading) for reading in story.READINGS if reading.device == device])
    for stream, by in {"periods": "device", "sites": "site"}.items():
        flushes = [
            ((key, time_in(row["window_start"])), row) for key, rows in outputs(app, stream).items() for row in rows
        ]
        assert max(Counter(period for period, _ in flushes).values()) == 1
        wanted = story.later_periods(by)
        assert_has([dict(flushes)[period] for period in wanted], list(wanted.values()))
        counted = [reading for reading in story.READINGS if reading.step < story.STEPS - story.STEPS_A_PERIOD]
        assert sum(row["COUNT_pulses"] for _, row in flushes) == len(counted)
