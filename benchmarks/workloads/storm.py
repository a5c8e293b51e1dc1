"""Storm: 20,000 keys open an `info` alert at once, and the webhook takes 100 ms for each.

Once the worker has committed them all, one more record opens a critical alert. Its wait goes from `produce()` until
the webhook has answered. The storm's time goes from the first `produce()` until the last answer. The sink has its
default settings.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from benchmarks.bench import RECORDS, Bench
from benchmarks.contenders import tocsin
from benchmarks.model import Entry, Firing, Measurement
from tests.support.webhook import Webhook

STORM, CRITICAL = "seconds for the storm", "seconds for the critical alert"

PLAN = """
DECLARE device STRING KEY, level BIGINT STREAM s TOPIC '{topic}'
RULE noisy ON s WHEN level = 1 DO ALERT 'hook' SEVERITY 'info'
RULE grave ON s WHEN level = 2 DO ALERT 'hook' SEVERITY 'critical'
"""

_ALERTS, _FEWEST_ALERTS, _SECONDS_A_NOTICE = 20_000, 200, 0.1


@contextmanager
def entries(bench: Bench) -> Iterator[list[Entry]]:
    kafka, count = bench.kafka, max(_FEWEST_ALERTS, _ALERTS * bench.records // RECORDS)
    devices = [f"device-{n}" for n in range(count)]

    def run() -> Measurement:
        with (
            Webhook() as hook,
            tocsin.new_app(kafka, PLAN, TOCSIN_SINKS_HOOK_TYPE="webhook", TOCSIN_SINKS_HOOK_URL=hook.url) as app,
            app.worker() as worker,
        ):
            hook.judge = lambda notice: time.sleep(_SECONDS_A_NOTICE)
            sent_at: list[float] = []

            def traffic() -> Iterator[tuple[str, bytes]]:
                sent_at.append(time.monotonic())
                yield from ((device, b'{"level": 1}') for device in devices)
                app.await_commit(worker, count)
                sent_at.append(time.monotonic())
                yield "boiler", b'{"level": 2}'

            kafka.load(app.topic, traffic(), linger_ms=0)
            worker.wait_until(lambda: len(hook.requests) > count, "deliver the storm")
            figures = {"MB": worker.peak_bytes / 1e6}
            finished = worker.stop()
        critical_at = next(request.time for request in hook.requests if request.json["rule"] == "grave")
        figures = {STORM: hook.requests[-1].time - sent_at[0], CRITICAL: critical_at - sent_at[1]} | figures
        return tocsin.measurement([finished], (tocsin.firing(request.json) for request in hook.requests), figures)

    expected = [Firing(device, 0, "firing") for device in (*devices, "boiler")]
    yield [Entry(tocsin.NAME, tocsin.version(), run, count + 1, expected)]
