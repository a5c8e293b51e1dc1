"""Grouped: 100,000 hosts of two sites open an alert at once, under `GROUP BY site`.

The first page's time goes from the first `produce()` until the webhook has it, less the `WAIT`. With a short `WAIT` the
page falls due while the storm is still being read, and with a long one it counts every host. Then all hosts recover at
once, and the two ends must count every one.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from benchmarks.bench import RECORDS, Bench
from benchmarks.contenders import tocsin
from benchmarks.model import Entry, Measurement, RunError
from tests.support.webhook import Webhook

FIRST_PAGE, ENDS = "seconds past WAIT for the first page", "seconds for the ends"

WAITS = {f"{tocsin.NAME}, WAIT {seconds}s": seconds for seconds in (1, 30)}

_ALERTS, _FEWEST_ALERTS, _SITES = 100_000, 200, 2

PLAN = """
DECLARE host STRING KEY, site STRING, up BOOLEAN STREAM s TOPIC '{topic}'
RULE down ON s WHEN NOT up DO ALERT 'hook' GROUP BY site WAIT {wait}s
"""


@contextmanager
def entries(bench: Bench) -> Iterator[list[Entry]]:
    kafka, count = bench.kafka, max(_FEWEST_ALERTS, _ALERTS * bench.records // RECORDS)
    down = [(f"host-{n}", b'{"site": "site-%d", "up": false}' % (n % _SITES)) for n in range(count)]
    up = [(host, value.replace(b"false", b"true")) for host, value in down]

    def run(wait: int) -> Measurement:
        plan = PLAN.replace("{wait}", str(wait))
        with (
            Webhook() as hook,
            tocsin.new_app(kafka, plan, TOCSIN_SINKS_HOOK_TYPE="webhook", TOCSIN_SINKS_HOOK_URL=hook.url) as app,
            app.worker() as worker,
        ):
            sent_at: list[float] = []

            def traffic(records: list[tuple[str, bytes]]) -> Iterator[tuple[str, bytes]]:
                sent_at.append(time.monotonic())
                yield from records

            def ends() -> list[dict]:
                return [notice for notice in hook.accepted if notice["status"] == "resolved"]

            kafka.load(app.topic, traffic(down))
            worker.wait_until(lambda: len(hook.accepted) >= _SITES, "page for each site")
            app.await_commit(worker, count)
            kafka.load(app.topic, traffic(up))
            worker.wait_until(lambda: len(ends()) >= _SITES, "end each site's incident")
            figures = {"MB": worker.peak_bytes / 1e6}
            finished = worker.stop()
        incidents, hosts = {notice["episode"] for notice in hook.accepted}, sum(n["group"]["total"] for n in ends())
        if (len(incidents), hosts) != (_SITES, count):
            raise RunError(f"{len(incidents):,} incidents of {hosts:,} hosts, and not {_SITES} of {count:,}")
        times = {FIRST_PAGE: hook.requests[0].time - sent_at[0] - wait, ENDS: hook.requests[-1].time - sent_at[1]}
        return tocsin.measurement([finished], [], times | figures)

    yield [Entry(name, tocsin.version(), partial(run, wait), 2 * count) for name, wait in WAITS.items()]
