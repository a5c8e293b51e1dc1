"""The fleet plan in Quix Streams. Takes its job as JSON, and prints records and seconds."""

import json
import logging
import sys
import time
from typing import Any

from fleet_rule import judge
from quixstreams import Application, State


def step(reading: dict[str, Any], state: State) -> dict[str, Any] | None:
    # One entry for all of a device's state: each get and set goes through the serializer.
    device, firing = judge(state.get("device"), reading)
    state.set("device", device)
    return firing


class Stopwatch(logging.Handler):
    """Times the first record to the last commit, so that start and shutdown are left out."""

    def __init__(self) -> None:
        super().__init__()
        self.records = 0
        self.first_record = self.last_commit = 0.0
        # Quix has no callback for a commit, but this logger reports each.
        logger = logging.getLogger("quixstreams.processing.context")
        logger.setLevel(logging.DEBUG)
        logger.addHandler(self)

    def count(self) -> int:
        if not self.records:
            self.first_record = time.perf_counter()
        self.records += 1
        return self.records

    def emit(self, record: logging.LogRecord) -> None:
        if record.getMessage().startswith("Committed a checkpoint"):
            self.last_commit = time.perf_counter()


def main() -> None:
    job = json.loads(sys.argv[1])
    stopwatch = Stopwatch()

    def on_processed(topic: str, partition: int, offset: int) -> None:
        if stopwatch.count() == job["records"]:
            app.stop()  # Commits at once.

    app = Application(
        broker_address=job["brokers"],
        consumer_group=job["app"],
        auto_offset_reset="earliest",
        processing_guarantee="exactly-once",
        commit_interval=1.0,
        consumer_extra_config=job["consumer"],
        producer_extra_config=job["producer"],
        on_message_processed=on_processed,
    )
    readings = app.dataframe(app.topic(job["topic"], value_deserializer="json"))
    firings = readings.apply(step, stateful=True).filter(lambda firing: firing is not None)
    firings.to_topic(app.topic(job["output"], value_serializer="json"))
    app.run()
    print(json.dumps({"records": stopwatch.records, "seconds": stopwatch.last_commit - stopwatch.first_record}))


if __name__ == "__main__":
    main()
