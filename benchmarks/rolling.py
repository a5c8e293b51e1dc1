"""Restart three workers one by one under a steady load, and see how long a partition pauses."""

import argparse
import sys
import time
from collections import Counter
from contextlib import closing, contextmanager
from itertools import count, pairwise
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Event, Thread

from tests.support.broker import kafka_broker
from tests.support.topics import Kafka
from tests.support.waiting import wait_for
from tests.support.webhook import Webhook
from tests.support.workers import App

PLAN = """
DECLARE k STRING KEY, v DOUBLE STREAM s TOPIC '$APP.in'
RULE high ON s WHEN AVG(v : 5) > 80 DO ALERT 'hook'
RULE beat ON s WHEN v < 0 EACH DO ALERT 'hook'
"""
PARTITIONS, WORKERS, OPEN_ALERTS = 6, "abc", 1000
BEATS_A_SECOND, RECORDS_A_BEAT = 5, 200
LONGEST_PAUSE = 10


def readings(numbers):
    return ((f"key{n}", {"v": 90 if n < OPEN_ALERTS else 50}) for n in numbers)


@contextmanager
def steady_load(app, keys):
    """Each partition also gets beats, which page. Gives a counter of them."""
    stop, sent = Event(), Counter()

    def send():
        for turn in count():
            app.send(readings(n % keys for n in range(turn * RECORDS_A_BEAT, (turn + 1) * RECORDS_A_BEAT)))
            for partition in range(PARTITIONS):
                app.send([(f"beat{partition}", {"v": -1})], partition=partition)
            sent["beats"] += PARTITIONS
            if stop.wait(1 / BEATS_A_SECOND):
                return

    thread = Thread(target=send)
    thread.start()
    try:
        yield sent
    finally:
        stop.set()
        thread.join()


def roll(app, hook, keys, edit):
    """Gives the longest gap between two pages of one partition, the pages that came twice, and those in all."""
    app.plan(PLAN, PARTITIONS)
    app.sink("hook", type="webhook", url=hook.url)
    app.send(readings(n for _ in range(5) for n in range(keys)))
    workers = {name: app.start("--instance", name) for name in WORKERS}
    app.await_shares(workers.values())
    app.await_commit()
    wait_for(lambda: len(hook.accepted) >= OPEN_ALERTS, "the alerts to open")
    if edit:
        app.plan(PLAN.replace("> 80", "> 81"))
    with steady_load(app, keys) as sent:
        for name in WORKERS:
            time.sleep(2)
            workers[name].stop()
            workers[name] = worker = app.start("--instance", name)
            wait_for(lambda worker=worker: worker.get("/readyz")[0] == 200, "the worker to be ready")
        time.sleep(2)
    expected = OPEN_ALERTS + sent["beats"]
    wait_for(lambda: len({notice["id"] for notice in hook.accepted}) >= expected, "the last beats")
    assert sum(worker.metric("keys") for worker in workers.values()) == keys + PARTITIONS
    for worker in workers.values():
        worker.stop()
    beats = [[r.time for r in hook.requests if r.json["key"]["k"] == f"beat{n}"] for n in range(PARTITIONS)]
    return max(b - a for times in beats for a, b in pairwise(times)), len(hook.requests) - expected, expected


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.rolling", description=__doc__)
    parser.add_argument("--keys", type=int, default=100_000, help="default: %(default)s")
    keys, good = parser.parse_args().keys, True
    with kafka_broker() as address:
        for title, edit in (("the same plan", False), ("an edited plan", True)):
            with TemporaryDirectory() as folder, Webhook() as hook, closing(App(Kafka(address), Path(folder))) as app:
                pause, twice, pages = roll(app, hook, keys, edit)
            print(f"onto {title}, {keys:,} keys: longest pause {pause:.1f} s; {twice} of {pages:,} pages came twice")
            good &= pause <= LONGEST_PAUSE and not twice
    return 0 if good else 1


if __name__ == "__main__":
    sys.exit(main())
