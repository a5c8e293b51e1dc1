"""The fleet plan in Bytewax, with a snapshot a second. Takes its job as JSON, and prints records and seconds."""

import json
import sys
import time
from datetime import timedelta
from pathlib import Path

import bytewax.operators as op
import orjson
from bytewax.connectors.kafka import KafkaSink, KafkaSinkMessage, KafkaSource, KafkaSourceMessage
from bytewax.dataflow import Dataflow
from bytewax.recovery import RecoveryConfig, init_db_dir
from bytewax.run import cli_main
from fleet_rule import judge


def main() -> None:
    job = json.loads(sys.argv[1])
    records, first_record = 0, 0.0

    def decode(messages: list[KafkaSourceMessage]) -> list[tuple[str, dict]]:
        nonlocal records, first_record
        first_record = first_record or time.perf_counter()
        records += len(messages)
        return [(message.key.decode(), orjson.loads(message.value)) for message in messages]

    def encode(judged: list[tuple[str, dict | None]]) -> list[KafkaSinkMessage]:
        return [KafkaSinkMessage(device, orjson.dumps(firing)) for device, firing in judged if firing]

    flow = Dataflow(job["app"])
    source = KafkaSource([job["brokers"]], [job["topic"]], tail=False, add_config=job["consumer"])
    readings = op.flat_map_batch("decode", op.input("read", flow, source), decode)
    firings = op.flat_map_batch("encode", op.stateful_map("judge", readings, judge), encode)
    op.output("write", firings, KafkaSink([job["brokers"]], job["output"], add_config=job["producer"]))

    recovery = Path("recovery")
    recovery.mkdir()
    init_db_dir(recovery, 1)
    # It returns after the snapshot that follows the end of the input.
    cli_main(flow, epoch_interval=timedelta(seconds=1), recovery_config=RecoveryConfig(recovery))
    print(json.dumps({"records": records, "seconds": time.perf_counter() - first_record}))


if __name__ == "__main__":
    main()
