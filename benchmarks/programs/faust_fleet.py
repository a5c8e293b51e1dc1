"""The fleet plan in Faust, with a Table in memory. Takes its job as JSON, and prints records and seconds."""

import asyncio
import json
import sys
import time

import faust
import uvloop
from fleet_rule import judge


class Stopwatch(faust.Monitor):
    """Times the first record to the last commit, so that start and shutdown are left out."""

    def __init__(self, topic: str, records: int) -> None:
        super().__init__()
        self.records = 0
        self.first_record = self.last_commit = 0.0
        self.done = asyncio.Event()
        self._topic, self._goal = topic, records

    def count(self) -> None:
        self.first_record = self.first_record or time.perf_counter()
        self.records += 1

    def on_tp_commit(self, offsets: dict) -> None:
        super().on_tp_commit(offsets)
        committed = sum(offset for place, offset in self.tp_committed_offsets.items() if place.topic == self._topic)
        if committed >= self._goal and not self.done.is_set():
            self.last_commit = time.perf_counter()
            self.done.set()


async def main() -> None:
    job = json.loads(sys.argv[1])
    stopwatch = Stopwatch(job["topic"], job["records"])
    app = faust.App(
        job["app"],
        broker=f"kafka://{job['brokers']}",
        store="memory://",
        processing_guarantee="exactly_once",
        broker_commit_interval=1.0,
        consumer_auto_offset_reset="earliest",
        producer_compression_type=job["producer"]["compression.type"],
        topic_partitions=4,
        topic_disable_leader=True,
        web_enabled=False,
        monitor=stopwatch,
    )
    devices = app.Table("devices")
    firings = app.topic(job["output"], key_type=str)

    @app.agent(app.topic(job["topic"], key_type=str))
    async def watch(readings: faust.Stream) -> None:
        async for device, reading in readings.items():
            stopwatch.count()
            devices[device], firing = judge(devices.get(device), reading)
            if firing:
                await firings.send(key=device, value=firing)

    await app.start()
    await stopwatch.done.wait()
    await app.stop()
    print(json.dumps({"records": stopwatch.records, "seconds": stopwatch.last_commit - stopwatch.first_record}))


if __name__ == "__main__":
    uvloop.run(main())
