"""Producers that pause, lag or have wrong clocks, on a fake wall clock."""

import logging

import pytest

from tests.support.simulation import START, Simulation

DECLARE = "DECLARE k STRING KEY, ts TIMESTAMP, g STRING, v BIGINT STREAM s TOPIC 's' TIME ts\n"
SILENT = "INDEX seen ON s TTL 30s RULE silent ON seen WHEN expired DO ALERT 'log'\n"
HOSTS = [f"host-{n}" for n in range(20)]
SHAPES = pytest.mark.parametrize(("by", "partitions"), [("k", 1), ("g", 1), ("g", 3)])


def sums(by, every="5s", rule="n > 50 EACH"):
    return (
        f"{DECLARE} SELECT SUM(v) AS n STREAM sums FROM s GROUP BY {by} EVERY {every}\n"
        f"RULE high ON sums WHEN {rule} DO ALERT 'log'\n"
    )


def records(times, sent=lambda time: time, value=lambda time: 1, keys=("a",)):
    return [(sent(time), key, time, "x", value(time)) for time in times for key in keys]


@SHAPES
@pytest.mark.parametrize("restarts", [(), range(0, 300, 7)])
def test_a_producer_that_pauses_and_then_sends_its_buffer_loses_nothing(by, partitions, restarts):
    keys = ("a",) if by == "k" else HOSTS[:6]
    text = sums(by) + "SELECT SUM(n) AS n STREAM minutes FROM sums GROUP BY " + f"{by} EVERY 1m"
    app = Simulation(text, partitions).send(
        records(range(300), lambda t: 152 if 102 <= t < 152 else t, lambda t: 100 if 100 <= t < 150 else 1, keys)
    )
    app.run(300, restarts)
    assert [time for _, time in app.firings("fired")] == list(range(100, 150, 5))
    assert app.dead_letters == []
    wanted = {0: 60, 60: 40 + 20 * 100, 120: 30 * 100 + 30}
    assert app.totals("minutes", "n") == {start: [n * len(keys)] for start, n in wanted.items()}


@SHAPES
@pytest.mark.parametrize(
    "sent", [lambda t: t + 120 * (t >= 300), lambda t: t / 0.8, pytest.param(lambda t: t * 7, marks=pytest.mark.long)]
)
def test_a_feed_that_runs_behind_or_slowly_has_no_late_record(by, partitions, sent):
    keys, times = ("a",) if by == "k" else HOSTS[:6], range(0, 600, 5)
    app = Simulation(sums(by, "1m"), partitions).send(records(times, sent, keys=keys)).run(int(sent(600)) + 5)
    assert app.dead_letters == []
    assert app.totals("sums", "n") == {start: [12 * len(keys)] for start in range(0, 540, 60)}


@SHAPES
def test_a_quiet_topic_has_its_last_period_judged_soon_and_flushed_once_after_the_allowance(by, partitions):
    app = Simulation(sums(by, "1m", "n > 50"), partitions).send(records([1, 2], value=lambda _: 40)).run(900)
    [(status, _, time, wall)] = app.pages
    assert (status, time) == ("firing", 0) and 90 < wall <= 95
    assert app.streams["sums"] == []
    app.run(1100)
    assert app.totals("sums", "n") == {0: [80]}
    assert [(status, time) for status, _, time, _ in app.pages] == [("firing", 0), ("resolved", 60)]


@pytest.mark.parametrize("rule", ["n > 50", "n > 50 EACH"])
def test_a_period_is_judged_again_when_it_grows_and_fires_once(rule):
    app = Simulation(sums("k", "1m", rule))
    app.send([(1, "a", 1, "x", 30), (200, "a", 2, "x", 30), (400, "a", 1.5, "x", 30), (600, "a", 200, "x", 1)])
    app.run(610, restarts=[100, 300, 500])
    assert [(time, 200 < wall < 300) for status, _, time, wall in app.pages if status != "resolved"] == [(0, True)]
    assert app.totals("sums", "n") == {0: [90]}


def test_windows_over_flushes_see_all_the_periods_that_are_judged_early():
    app = Simulation(sums("k", "5s", "n - LAG(n : 1) > 5 EACH"))
    app.send(records(range(0, 100, 5), value=lambda time: 1 + time // 5 * 2 + 9 * (time == 95))).run(200)
    assert app.firings("fired") == [("a", 95)]


def test_idle_time_completes_a_for_and_ends_no_episode_before_the_allowance():
    text = (
        DECLARE + "RULE open ON s WHEN v = 1 FOR 5m DO ALERT 'log' RULE busy ON s WHEN COUNT(* : 1m) > 0 DO ALERT 'log'"
    )
    app = Simulation(text).send(records([0])).run(1000)
    assert app.pages == [("firing", "a", 0, 0), ("firing", "a", 300, 301), ("resolved", "a", 90, 991)]


def test_empty_periods_complete_a_for_on_a_topic_that_has_stopped():
    app = Simulation(sums("k", "1m", "n < 30 FOR 2m")).send(records(range(130))).run(600)
    assert [(status, time, wall) for status, _, time, wall in app.pages] == [("firing", 240, 331)]


def test_an_index_over_flushes_pages_once_for_a_topic_that_has_stopped():
    text = sums("k") + "INDEX seen ON sums TTL 20s RULE silent ON seen WHEN expired DO ALERT 'log'"
    app = Simulation(text).send(records(range(100))).run(1200, restarts=[130, 500, 950])
    assert [(status, time, wall < 160) for status, _, time, wall in app.pages] == [("firing", 115, True)]


@pytest.mark.parametrize("partitions", [1, 3])
@pytest.mark.parametrize("by", ["k", "g"])
def test_producers_that_come_back_one_by_one_after_an_outage_page_for_nothing_false(by, partitions):
    def sent(n):
        return lambda time: (220 + 4 * (n % 5), time) if 100 <= time < 220 + 4 * (n % 5) else time

    app = Simulation(sums(by, "10s", "n > 1000 EACH") + SILENT, partitions)
    for n, host in enumerate(HOSTS):
        spike = (lambda time: 2000 if 110 <= time < 210 else 1) if n == 4 else (lambda _: 1)
        app.send(records(range(0, 160 if n == 7 else 400, 5), sent(n), spike, [host]))
    app.run(100).lose_kafka(220).run(400, restarts=[250])
    assert app.dead_letters == []
    assert [time for _, time in app.firings("fired")] == list(range(110, 210, 10))
    assert app.firings() == [("host-7", 185)]


@pytest.mark.parametrize("restarts", [(), [130, 170]])
@pytest.mark.parametrize("onward", ["", "SELECT n, 1 AS one STREAM again FROM sums PARTITION BY one"])
@pytest.mark.parametrize("quiet_from", [0, 50, 140])
def test_a_quiet_partition_does_not_keep_a_shuffle_waiting_after_an_outage(quiet_from, onward, restarts):
    by_group = "SELECT g, v STREAM moved FROM s PARTITION BY g INDEX seen ON moved TTL 30s\n"
    app = Simulation(f"{sums('g', '10s')}{by_group} RULE silent ON seen WHEN expired DO ALERT 'log' {onward}", 2)

    def sent(back):
        return lambda time: (back, time) if 100 <= time < back else time

    app.send(records(range(0, 400, 5), sent(125), lambda time: 99 if time == 150 else 1), partition=0)
    app.send([(sent(160)(time), "b", time, "y", 1) for time in range(0, 200, 5)], partition=0)
    app.send(records(range(0, quiet_from, 5), sent(125), keys=["c"]), partition=1)
    app.run(100).lose_kafka(120).run(300, restarts)
    assert app.dead_letters == []
    assert (app.firings("fired"), app.firings()) == ([("x", 150)], [("y", 225)])


@pytest.mark.parametrize("fast", [20, 3600])
def test_one_fast_record_among_old_ones_moves_no_watermark(fast):
    app = Simulation(sums("k", "5s") + SILENT).send(records(range(0, 300, 10), lambda time: time + 45, keys=HOSTS))
    app.send([(150, "fast", 150 + fast, "x", 1)]).run(340)
    assert app.dead_letters == []
    assert [key for key, _ in app.firings()] == ["fast"]


def test_a_partition_of_fast_devices_only_keeps_its_time_and_notices_silence():
    app = Simulation(sums("k", "1m") + SILENT)
    app.send([(t, key, t + 3600, "x", 1) for t in range(0, 300, 10) for key in ("a", "b") if key == "a" or t < 20])
    app.run(300)
    assert app.firings() == [("b", 40)]
    assert list(app.totals("sums", "n")) == [0, 60, 120, 180]


def test_a_slow_device_does_not_hide_the_silence_of_one_on_time():
    app = Simulation(DECLARE + SILENT).send(records([0, 10]))
    app.send(records(range(-10_800, -10_500, 10), lambda time: time + 10_805, keys=["slow"])).run(300)
    assert app.pages == [("firing", "a", 40, 41)]


@pytest.mark.parametrize("behind", [START, 3 * 3600])
def test_a_partition_with_a_wrong_clock_holds_a_shuffle_up_for_thirty_seconds_at_most(behind, caplog):
    text = DECLARE + "SELECT v STREAM by_g FROM s PARTITION BY g RULE high ON by_g WHEN v > 1 EACH DO ALERT 'log'"
    app = Simulation(text, 2).send(records(range(200), value=lambda time: 1 + (time % 50 == 0)), partition=0)
    app.send([(time, "wrong", time - behind, "y", 1 + (time == 120)) for time in range(200)], partition=1)
    with caplog.at_level(logging.WARNING):
        app.run(200)
    delays = {time: wall - time for _, key, time, wall in app.pages if key == "x"}
    assert list(delays) == [0, 50, 100, 150] and delays[0] <= 34 and max(list(delays.values())[1:]) <= 3
    assert [wall <= 123 for _, key, _, wall in app.pages if key == "y"] == [True]
    assert [("without partition 1 of s" in message) for message in caplog.messages] == [True]


@pytest.mark.parametrize("talks_for", [10, 1200])
def test_a_partition_with_a_wrong_clock_does_not_hold_up_the_idle_time_of_the_others(talks_for):
    text = sums("g", "1m", "n > 5") + SILENT.replace("ON s TTL", "ON s BY g TTL")
    app = Simulation(text, 2).send(records(range(0, 60, 5)), partition=0)
    app.send([(time, "wrong", time - START, "y", 0) for time in range(0, talks_for, 5)], partition=1).run(900)
    assert [(time, wall < 100) for _, key, time, wall in app.pages if key == "x"] == [(85, True), (0, True)]
    assert 0 not in app.totals("sums", "n")
    assert app.run(1000).totals("sums", "n")[0] == [12]


@pytest.mark.parametrize("restarts", [(), range(0, 1500, 170)])
@pytest.mark.long
def test_a_quiet_partition_that_is_past_the_allowance_makes_no_record_of_a_slower_feed_late(restarts):
    """The busy partition is never idle for long, but it ends up 20 minutes behind the wall."""
    app = Simulation(sums("g", "1m"), 2).send(records([0], keys=["quiet"]), partition=1)
    app.send(records(range(300), lambda time: time * 5), partition=0).run(1500, restarts)
    assert app.dead_letters == []
    assert app.totals("sums", "n") == {0: [61], 60: [60], 120: [60], 180: [60]}


def test_a_sparse_partition_delays_no_row_of_the_others():
    text = DECLARE + "SELECT v STREAM by_g FROM s PARTITION BY g RULE all ON by_g WHEN TRUE EACH DO ALERT 'log'"
    app = Simulation(text, 2).send(records(range(100)), partition=0).send(records(range(0, 100, 25)), partition=1)
    assert len(app.run(105).pages) == 104 and max(wall - time for _, _, time, wall in app.pages) <= 2


@pytest.mark.parametrize("by", ["k", "g"])
def test_a_sparse_topic_is_paired_with_the_same_period_of_a_busy_one(by):
    text = f"""{DECLARE} DECLARE k STRING KEY, ts TIMESTAMP, g STRING, v BIGINT STREAM errors TOPIC 'e' TIME ts
        SELECT COUNT(*) AS total STREAM all FROM s GROUP BY {by} EVERY 1m
        SELECT COUNT(*) AS failed STREAM bad FROM errors GROUP BY {by} EVERY 1m
        SELECT failed, bad.window_start = all.window_start AS same STREAM both FROM all + bad
        RULE failing ON both WHEN same AND failed >= 3 EACH DO ALERT 'log'"""
    app = Simulation(text, 2).send(records(range(600))).send(records([70, 71, 72, 310, 311, 312]), "errors").run(600)
    assert [(time, wall - time < 130) for _, _, time, wall in app.pages] == [(60, True), (300, True)]
    assert app.dead_letters == []


def test_a_feed_that_stalls_past_the_allowance_recovers():
    app = Simulation(sums("k", "1m")).send(records(range(0, 1200, 10), lambda time: time + 1200 * (time >= 100)))
    app.run(2400)
    # The watermark had moved on by the 310 s that the stall lasted past the allowance, to second 400.
    assert [letter.time / 10**6 - START for letter in app.dead_letters] == list(range(100, 360, 10))
    assert app.totals("sums", "n")[600] == [6]


def test_reorder_lets_the_last_records_go_in_idle_time():
    text = DECLARE.replace("TIME ts", "TIME ts REORDER 10s") + "RULE high ON s WHEN v > 1 DO ALERT 'log'"
    app = Simulation(text).send([(3, "a", 3, "x", 1), (4, "a", 1, "x", 2)]).run(60, restarts=[6])
    assert app.pages == [("firing", "a", 1, 12), ("resolved", "a", 3, 14)]


def test_a_reorder_that_is_longer_than_the_allowance_holds_records_for_all_of_its_length():
    text = DECLARE.replace("TIME ts", "TIME ts REORDER 20m") + "RULE high ON s WHEN v > 1 FOR 30s DO ALERT 'log'"
    app = Simulation(text).send([(60, "a", 60, "x", 1), (1100, "a", 0, "x", 2), (1100, "a", 40, "x", 2)]).run(1300)
    assert [(status, time) for status, _, time, _ in app.pages] == [("firing", 30), ("resolved", 60)]


def test_a_device_that_uploads_hourly_is_judged_as_if_on_time():
    door = {3000: 1, 3200: 0, 3500: 1, 3700: 0, 5000: 1, 5400: 0, 7150: 1, 7250: 0}
    app = Simulation(DECLARE + "RULE open ON s WHEN v = 1 FOR 5m DO ALERT 'log'").send(records([0], keys=["other"]))
    app.send(records([0, *door], lambda time: time // 3600 * 3600 + 3600, lambda time: door.get(time, 0)))
    app.send(records(range(0, 11_000, 600), value=lambda _: 0, keys=["other"])[1:]).run(11_000)
    assert [(status, time) for status, key, time, _ in app.pages if key == "a"] == [
        ("firing", 5300),
        ("resolved", 5400),
    ]


def test_a_key_is_not_forgotten_between_an_early_firing_and_its_flush():
    app = Simulation(sums("k", "5s FORGET AFTER 10s", "n > 50"))
    app.send(records([0, 25], value=lambda time: 1 + time * 4)).run(1000)
    assert [(status, time) for status, _, time, _ in app.pages] == [("firing", 25), ("resolved", 30)]
