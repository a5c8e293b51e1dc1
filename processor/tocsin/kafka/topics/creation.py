"""This module finds the replicas and settings with which the cluster will let a topic be created."""

from collections.abc import Callable, Mapping

from confluent_kafka import KafkaError
from confluent_kafka.cimpl import NewTopic

MOST_REPLICAS = 3
_ESSENTIAL = "cleanup.policy"
_OBJECTIONS = (KafkaError.INVALID_CONFIG, KafkaError.POLICY_VIOLATION, KafkaError.INVALID_REQUEST)

Validate = Callable[[NewTopic], KafkaError | None]
"""This function returns the error that creating a topic would meet, and creates nothing."""


def durability(replicas: int) -> dict[str, str]:
    """Returns the settings that keep commits safe with this many replicas.

    With two replicas, insisting on both would stop the app whenever either broker restarts.
    """
    return {"unclean.leader.election.enable": "false"} | ({"min.insync.replicas": "2"} if replicas > 2 else {})


def negotiate(validate: Validate, name: str, partitions: int, config: Mapping[str, str]) -> NewTopic:
    """Returns the request with the most replicas and settings that the cluster accepts, or else the plainest one.

    Clients are told only of the brokers that are up, whereas the controller also places replicas on those that are
    down for now. So the count is asked for, and not worked out. Managed services refuse many settings, and all but
    the cleanup policy can be done without. `settings.py` then judges what the topic has got.
    """
    essential = {setting: value for setting, value in config.items() if setting == _ESSENTIAL}
    for replicas in range(MOST_REPLICAS, 0, -1):
        wanted = {**config, **durability(replicas)}
        error = validate(NewTopic(name, partitions, replicas, config=wanted))
        if error is not None and error.code() == KafkaError.INVALID_REPLICATION_FACTOR:
            continue
        if error is None or error.code() not in _OBJECTIONS:
            return NewTopic(name, partitions, replicas, config=wanted)
        if validate(NewTopic(name, partitions, replicas, config=essential)) is None:
            accepted = dict(essential)
            for setting, value in wanted.items():
                request = NewTopic(name, partitions, replicas, config=accepted | {setting: value})
                if setting not in essential and validate(request) is None:
                    accepted[setting] = value
            return NewTopic(name, partitions, replicas, config=accepted)
    return NewTopic(name, partitions, -1, config=essential)
