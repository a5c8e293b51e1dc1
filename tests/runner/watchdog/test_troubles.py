"""Which troubles an app finds in itself, and when their episodes begin and end. The clock is the test's."""

from collections import Counter

import pytest

from tocsin.runner.watchdog.diagnosis import Diagnosis, Observation
from tocsin.runner.watchdog.episodes import Episodes
from tocsin.runner.watchdog.heartbeat import Heartbeat

INPUT, SHUFFLE = ("in", 0), ("app.shuffle", 0)


class Watched:
    """An app that is looked at every 10 s. `told` has the second, status and rule of each notice."""

    def __init__(self):
        self.time, self.tallies, self.told, self.is_stuck = 0, Counter(), [], False
        self.offsets, self.ends = Counter({INPUT: 0, SHUFFLE: 0}), Counter({INPUT: 0, SHUFFLE: 0})
        self.episodes = Episodes(None)
        self.move()

    def move(self):
        """Partition 0 goes to another worker, which has only its checkpoint."""
        self.diagnosis, self.episodes = Diagnosis(SHUFFLE[0]), Episodes(self.episodes.save())

    def run(self, seconds, written=0, read=0, tp=INPUT, **tallies):
        for _ in range(seconds // 10):
            self.time += 10
            self.ends[tp] += written
            self.offsets[tp] = min(self.offsets[tp] + read, self.ends[tp])
            self.tallies.update(tallies)
            now = Observation(self.time, self.tallies.copy(), dict(self.offsets), dict(self.ends))
            findings = self.diagnosis.examine(now, self.episodes.seen, self.episodes.open)
            self.episodes.seen, self.is_stuck = now.tallies, findings.is_stuck
            for fired in self.episodes.follow(findings.troubles, "oncall", self.time, 0):
                self.told.append((self.time, fired.firing.status, fired.firing.rule.removeprefix("tocsin_")))
        return self


def test_faults_that_keep_coming_are_one_episode_which_ends_five_minutes_after_the_last():
    app = Watched()
    for _ in range(3):
        app.run(10, **{"plugin_faults score": 1}).run(190)
    assert app.run(600).told == [(10, "firing", "plugin_failing"), (710, "resolved", "plugin_failing")]


def test_a_new_owner_tells_nothing_again_and_ends_nothing_that_it_has_not_watched():
    app = Watched().run(10, **{"aged_out in": 5}).run(280)
    app.move()
    assert app.run(600).told == [(10, "firing", "input_gap"), (600, "resolved", "input_gap")]


@pytest.mark.parametrize(
    ("usual", "now", "is_trouble"),
    [(0, 0, False), (0, 20, True), (10, 10, False), (10, 20, False), (10, 100, True), (2000, 2000, True)],
)
def test_dead_letters_are_a_trouble_when_they_rise_or_are_many(usual, now, is_trouble):
    """Each figure is of 100,000 records."""
    app = Watched().run(3600, records=100_000, dead_letters=usual).run(300, records=100_000, dead_letters=now)
    assert bool(app.episodes.open) == is_trouble


def test_one_dead_letter_matters_on_a_sparse_topic_and_not_on_a_busy_one():
    assert Watched().run(60, records=1).run(10, records=1, dead_letters=1).told == [(70, "firing", "dead_letters")]
    assert Watched().run(60, records=1000).run(10, records=1000, dead_letters=1).told == []


def test_lag_is_a_trouble_once_it_is_two_minutes_and_growing_and_until_the_app_has_caught_up():
    # At half speed, the record that is read at 240 s was written at 120 s.
    app = Watched().run(600, written=100, read=50)
    assert (app.told, app.is_stuck) == ([(250, "firing", "lag")], False)
    # The 3,000 offsets of lag shrink by 20 a look. After 90 looks, they are the 1,200 of two minutes.
    assert app.run(1500, written=100, read=120).told[1:] == [(600 + 890 + 300, "resolved", "lag")]


def test_a_backlog_that_shrinks_and_an_idle_input_are_no_trouble():
    app = Watched().run(10, written=10**6).run(3000, written=100, read=5000).run(3000)
    assert (app.told, app.is_stuck) == ([], False)


@pytest.mark.parametrize(("tp", "rule"), [(INPUT, "lag"), (SHUFFLE, "shuffle_stalled")])
def test_one_record_that_waits_for_two_minutes_is_a_stall(tp, rule):
    app = Watched().run(10, written=1, tp=tp).run(200)
    assert (app.told, app.is_stuck) == ([(130, "firing", rule)], True)


def test_a_ping_needs_a_judged_record_and_a_sound_app_and_comes_twice_a_minute_at_most():
    heartbeat = Heartbeat("http://127.0.0.1:1/")
    looks = [
        (0, False, True, False),
        (5, True, True, True),
        (10, True, True, False),
        (35, False, True, True),
        (90, False, True, False),
        (95, True, False, False),
        (100, False, True, True),
    ]
    assert [heartbeat.is_due(judged, sound, at) for at, judged, sound, _ in looks] == [due for *_, due in looks]
