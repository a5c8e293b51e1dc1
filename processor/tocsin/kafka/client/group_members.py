"""Asks who is in a consumer group.

librdkafka aborts its whole process if the group's coordinator goes away at the wrong moment of that question
(librdkafka issue 4605). A worker must outlive that, so it asks through a child process, which runs this module.
"""

import pickle
import select
import subprocess
import sys
from contextlib import suppress
from dataclasses import dataclass

from confluent_kafka import KafkaError, KafkaException
from confluent_kafka.admin import AdminClient

from tocsin.kafka.client.clients import Clients, describe

_TIMEOUT = 5.0
_SECONDS_FOR_AN_ANSWER = 20
_SECONDS_UNTIL_IDLE = 30


@dataclass(frozen=True)
class Member:
    instance: str | None
    id: str
    host: str
    partitions: list[int]


def ask_for_members(admin: AdminClient, group: str) -> list[Member]:
    """Raises KafkaException if no answer comes in a few seconds."""
    try:
        members = admin.describe_consumer_groups([group], request_timeout=_TIMEOUT)[group].result().members
    except KafkaException as error:
        if error.args[0].code() != KafkaError.GROUP_ID_NOT_FOUND:
            raise
        return []
    return [
        Member(
            m.group_instance_id, m.member_id, m.host.lstrip("/"), [s.partition for s in m.assignment.topic_partitions]
        )
        for m in members
    ]


class AskingProcess:
    """The child starts with the first question. It ends after a failure, once it is idle, or with its parent."""

    def __init__(self, clients: Clients) -> None:
        self._clients = clients
        self._child: subprocess.Popen[bytes] | None = None

    def members(self, group: str) -> list[Member]:
        """Blocks, and raises KafkaException if no answer comes, for whatever reason."""
        if self._child is None or self._child.poll() is not None:
            command = [sys.executable, "-P", "-c", f"from {__name__} import serve; serve()"]
            self._child = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
            )
        child, failure = self._child, (KafkaError._TIMED_OUT, f"no answer came on who is in the group {group}")
        assert child.stdin and child.stdout
        with suppress(OSError, EOFError, pickle.UnpicklingError):
            # The settings go through the pipe, since they may hold secrets.
            pickle.dump((self._clients, group), child.stdin)
            child.stdin.flush()
            if select.select([child.stdout], [], [], _SECONDS_FOR_AN_ANSWER)[0]:
                members, failure = pickle.load(child.stdout)
                if members is not None:
                    return list(members)
        child.kill()
        child.communicate()
        raise KafkaException(KafkaError(*failure))


def serve() -> None:
    """Answers each question with the members, or with the code and the text of an error."""
    admin = None
    while select.select([sys.stdin], [], [], _SECONDS_UNTIL_IDLE)[0]:
        clients, group = pickle.load(sys.stdin.buffer)
        admin = clients.admin() if admin is None else admin
        admin.poll(0)
        try:
            pickle.dump((ask_for_members(admin, group), None), sys.stdout.buffer)
        except KafkaException as error:
            pickle.dump((None, (error.args[0].code(), describe(error))), sys.stdout.buffer)
        sys.stdout.buffer.flush()
