"""Backtest: the fleet's records and plan, from a JSON Lines file, in one process and with no broker."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from benchmarks.contenders import tocsin
from benchmarks.kafka import Kafka
from benchmarks.model import Entry
from benchmarks.workloads import fleet
from benchmarks.workloads.fleet_data import messages, readings


@contextmanager
def entries(kafka: Kafka, records: int | None) -> Iterator[list[Entry]]:
    records = fleet.share(records)
    with tempfile.TemporaryDirectory(prefix="tocsin-bench-") as folder:
        plan, lines = Path(folder, "plan.rql"), Path(folder, "fleet.jsonl")
        plan.write_text(fleet.PLAN.format(topic="fleet"))
        with lines.open("wb") as file:
            for device, value in messages(readings(records)):
                file.write(b'{"device":"%b",%b\n' % (device.encode(), value[1:]))
        yield [tocsin.backtest_entry(plan, f"readings={lines}", records, fleet.firings(records))]
