"""The bare loop for a topic whose count of records isn't known, such as a compacted one."""

import json
import sys
import time

from bare_loop import BATCH, TIMEOUT_SECONDS, open_topic
from confluent_kafka import KafkaError


def main() -> None:
    job = json.loads(sys.argv[1])
    job["consumer"]["enable.partition.eof"] = True
    consumer = open_topic(job)
    unread, records = {place.partition for place in consumer.assignment()}, 0

    messages = consumer.consume(1, TIMEOUT_SECONDS)
    start = time.perf_counter()
    while unread:
        for message in messages:
            if (error := message.error()) is None:
                message.key()
                message.value()
                records += 1
            elif error.code() == KafkaError._PARTITION_EOF:
                unread.discard(message.partition())
            else:
                sys.exit(error.str())
        messages = consumer.consume(BATCH, 0.005) if unread else []
    seconds = time.perf_counter() - start
    consumer.close()
    print(json.dumps({"records": records, "seconds": seconds}))


if __name__ == "__main__":
    main()
