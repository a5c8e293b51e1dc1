"""A plugin that takes one safeguard out of a worker, to show that the checks would notice."""

from pathlib import Path

import confluent_kafka
from mischief import TrappedProducer

from tocsin.kafka.client import clients


class Unfenced(TrappedProducer):
    """Its offsets come as from no member, and Kafka holds those against no generation."""

    def __init__(self, settings):
        if "transactional.id" in settings:
            # Nor may a time-out, or records that a successor would wait for, stop a zombie in the fence's place.
            settings |= {"transaction.timeout.ms": 60_000, "message.timeout.ms": 60_000, "linger.ms": 1000}
            outsider = confluent_kafka.Consumer(
                {"group.id": settings["transactional.id"].split(".")[0], "log_level": 0}
            )
            self._no_member = outsider.consumer_group_metadata()
            outsider.close()
        super().__init__(settings)

    def send_offsets_to_transaction(self, offsets, _, *arguments):
        super().send_offsets_to_transaction(offsets, self._no_member, *arguments)


class Untransacted(TrappedProducer):
    """Only state and offsets still go together, as in a processor that promises at least once."""

    def __init__(self, settings):
        super().__init__(settings)
        self._plain = confluent_kafka.Producer({n: value for n, value in settings.items() if "transaction" not in n})

    def produce(self, topic, *arguments, **options):
        (super() if topic.endswith(".state") else self._plain).produce(topic, *arguments, **options)

    def flush(self, *arguments):
        return self._plain.flush(*arguments) + super().flush(*arguments)


clients.Producer = {"fence": Unfenced, "transaction": Untransacted}[Path("without").read_text()]
