"""Reads a topic and touches each key and value. Takes its job as JSON, and prints records and seconds."""

import json
import sys
import time

from confluent_kafka import OFFSET_BEGINNING, Consumer, TopicPartition

BATCH = 1000
TIMEOUT_SECONDS = 30


def open_topic(job: dict) -> Consumer:
    topic = job["topic"]
    consumer = Consumer(
        {
            "bootstrap.servers": job["brokers"],
            "group.id": f"{topic}.bare",
            "enable.auto.commit": False,
            "isolation.level": "read_committed",
            **job["consumer"],
        }
    )
    partitions = consumer.list_topics(topic, TIMEOUT_SECONDS).topics[topic].partitions
    consumer.assign([TopicPartition(topic, partition, OFFSET_BEGINNING) for partition in partitions])
    return consumer


def main() -> None:
    job = json.loads(sys.argv[1])
    consumer = open_topic(job)
    left = job["records"]
    messages = consumer.consume(1, TIMEOUT_SECONDS)
    start = time.perf_counter()
    while messages:
        for message in messages:
            message.key()
            message.value()
        left -= len(messages)
        # Asking for more than is left would wait out the time-out.
        messages = consumer.consume(min(BATCH, left), TIMEOUT_SECONDS) if left else []
    seconds = time.perf_counter() - start

    # From the positions, since the loop would count an error as a record.
    records = sum(max(partition.offset, 0) for partition in consumer.position(consumer.assignment()))
    consumer.close()
    print(json.dumps({"records": records, "seconds": seconds}))


if __name__ == "__main__":
    main()
