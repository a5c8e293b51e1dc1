"""This module follows an app's silences and acknowledgements, for the columns of `alerts` that they decide."""

from contextlib import suppress

from confluent_kafka import KafkaException

from tocsin.common.clock import wall
from tocsin.common.errors import RunError
from tocsin.kafka.client.cluster import Cluster
from tocsin.kafka.logs.acknowledgements import AcknowledgementLog
from tocsin.kafka.logs.silences import SilenceLog
from tocsin.kafka.topics.app_topics import Names
from tocsin.server.queries.commits import RowChanges
from tocsin.server.queries.handling import Handling


class AlertLogs:
    def __init__(self, cluster: Cluster, names: Names, handling: Handling) -> None:
        self._silences, self._acknowledgements = SilenceLog(cluster, names), AcknowledgementLog(cluster, names)
        self._handling, self._version = handling, 0

    def catch_up(self) -> None:
        """Reads both logs to their ends. One that can't be read counts as it last was, as it does for the workers."""
        for log in (self._silences, self._acknowledgements):
            with suppress(KafkaException, RunError):
                log.catch_up()

    def changes(self) -> RowChanges:
        """Returns the rows of `alerts` that have changed by what was read, or by a silence's start or end."""
        now, silences, log = wall(), self._silences, self._acknowledgements
        silences.silences = {id: silence for id, silence in silences.silences.items() if not silence.is_over(now)}
        rows = self._handling.take_silences(each for each in silences.silences.values() if each.state(now) == "active")
        if log.version != self._version:
            self._version = log.version
            rows |= self._handling.take_acknowledgements(log.by_episode)
        return rows
