"""This module asks who is in a consumer group.

librdkafka aborts its whole process if the group's coordinator goes away at the wrong moment of that request:
https://github.com/confluentinc/librdkafka/issues/4605. A worker must outlive that, so it asks through a child process,
which runs `serve`.
"""

import pickle
import select
import sys
from contextlib import suppress
from dataclasses import dataclass
from subprocess import DEVNULL, PIPE, Popen

from confluent_kafka import KafkaError, KafkaException
from confluent_kafka.admin import AdminClient, MemberDescription

from tocsin.kafka.client.clients import Clients, code_of, describe

_TIMEOUT = 5.0
_SECONDS_FOR_AN_ANSWER = 20
_SECONDS_UNTIL_IDLE = 30


@dataclass(frozen=True)
class Member:
    """One member of a consumer group, with the partitions that it owns."""

    instance: str | None
    id: str
    host: str
    partitions: list[int]


def ask_for_members(admin: AdminClient, group: str) -> list[Member]:
    """Returns the group's members. Raises KafkaException if no answer comes in a few seconds."""
    try:
        members = admin.describe_consumer_groups([group], request_timeout=_TIMEOUT)[group].result().members
    except KafkaException as error:
        if code_of(error) != KafkaError.GROUP_ID_NOT_FOUND:
            raise
        return []
    return list(map(_member, members))


def _member(described: MemberDescription) -> Member:
    partitions = [tp.partition for tp in described.assignment.topic_partitions]
    return Member(described.group_instance_id, described.member_id, described.host.lstrip("/"), partitions)


class MembersProcess:
    """A child process that asks for a group's members.

    It starts with the first request, and ends after a failure, once it is idle, or with its parent.
    """

    def __init__(self, clients: Clients) -> None:
        self._clients = clients
        self._child: Popen[bytes] | None = None

    def members(self, group: str) -> list[Member]:
        """Blocks until the child answers. Raises KafkaException if it doesn't, for whatever reason."""
        if self._child is None or self._child.poll() is not None:
            command = [sys.executable, "-P", "-c", f"from {__name__} import serve; serve()"]
            self._child = Popen(command, stdin=PIPE, stdout=PIPE, stderr=DEVNULL)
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
    """Runs in the child, and answers each request with the members, or with the code and the text of an error."""
    admin = None
    while select.select([sys.stdin], [], [], _SECONDS_UNTIL_IDLE)[0]:
        clients, group = pickle.load(sys.stdin.buffer)
        admin = clients.admin() if admin is None else admin
        admin.poll(0)
        try:
            pickle.dump((ask_for_members(admin, group), None), sys.stdout.buffer)
        except KafkaException as error:
            pickle.dump((None, (code_of(error), describe(error))), sys.stdout.buffer)
        sys.stdout.buffer.flush()
