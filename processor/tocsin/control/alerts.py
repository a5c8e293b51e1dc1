"""Acknowledges and resolves open alerts. Both go through here, whoever asks."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from tocsin.common.clock import wall
from tocsin.common.errors import RunError, UsageError
from tocsin.control.open_alerts import OpenAlert, alert_records, alerts_of, find_alert, prefix_of
from tocsin.control.rules import NOTE_LENGTH, Conflict, as_note
from tocsin.kafka.client.cluster import Cluster, with_retries
from tocsin.kafka.logs.acknowledgements import MOST_EPISODES, Acknowledgement, AcknowledgementLog, Kind
from tocsin.kafka.logs.tail import await_readers
from tocsin.kafka.records.troubles import TROUBLES
from tocsin.kafka.topics.app_topics import Names, app_topic
from tocsin.language.catalog import Catalog

MOST_RESOLVED = MOST_EPISODES // 10
"""One command resolves at most this many members of a group, so that workers still remember all when they look."""


@dataclass(frozen=True)
class AlertOutcome:
    """An outcome says who has an alert after a command."""

    alert: OpenAlert
    acknowledgement: Acknowledgement
    duplicate: bool
    """This is true if somebody had done it already. The acknowledgement is then theirs."""

    def to_json(self) -> dict[str, Any]:
        about = {"episode": self.alert.firing.episode, "key": self.alert.firing.key}
        return self.acknowledgement.to_json() | about | {"duplicate": self.duplicate}


class AlertCommands:
    """These are the commands for one app's open alerts. Every method blocks on Kafka.

    An id is that of any of the alert's notices, or the start of one. They raise UsageError if it names no alert or
    several, and Conflict if the alert has ended.
    """

    def __init__(self, cluster: Cluster, names: Names, catalog: Catalog) -> None:
        app_topic(cluster, names, names.state)
        self._cluster, self._names, self._catalog = cluster, names, catalog
        self._log = AcknowledgementLog(cluster, names)

    def acknowledge(self, id: str, actor: str, note: str | None = None) -> AlertOutcome:
        """Stops an alert's reminders and its escalation, until it ends or its severity rises.

        That holds for every delivery that begins after this returns. An alert's group is acknowledged with it, since
        that is what pages.
        """
        alert = self._find(id, actor, note, with_members=False)
        return self._store(alert, "ack", list(dict.fromkeys([*alert.groups, alert])), actor, note)

    def resolve(self, id: str, actor: str, note: str | None = None) -> AlertOutcome:
        """Asks the workers to end an alert's episode, or those of a group's members. It doesn't wait for them."""
        alert = self._find(id, actor, note, with_members=True)
        if not alert.is_of_a_rule and alert.firing.rule in TROUBLES:
            raise UsageError(f"{alert} is one of the app's own troubles, which ends once it has gone: acknowledge it")
        if not (episodes := [alert] if alert.is_of_a_rule else [*alert.lost, *alert.members]):
            raise Conflict(f"{alert} has ended already, and its end is on its way")
        if len(episodes) > MOST_RESOLVED:
            raise UsageError(
                f"{alert} has {len(episodes):,} alerts, and at most {MOST_RESOLVED:,} are resolved at once"
            )
        return self._store(alert, "resolve", episodes, actor, note)

    def acknowledgements(self) -> dict[str, Acknowledgement]:
        """Returns the acknowledgement that counts for each episode, oldest first. Some may have ended."""
        return dict(with_retries(self._log.catch_up).by_episode)

    def _find(self, id: str, actor: str, note: str | None, with_members: bool) -> OpenAlert:
        prefix_of(id, self._names.app)
        if not actor.strip():
            raise UsageError("say who you are: the actor can't be empty")
        if note and len(note) > NOTE_LENGTH:
            raise UsageError(f"a note has at most {NOTE_LENGTH:,} characters")
        if not with_retries(self._log.catch_up).exists:
            raise RunError(
                f"the app has no topic {self._names.acknowledgements} yet, so its workers would not see this: "
                "restart them on this version of Tocsin, with the right to create it"
            )
        search = partial(alerts_of, alert_records(self._cluster, self._names), self._catalog, with_members=with_members)
        return find_alert(self._cluster, self._names, search, id)

    def _store(
        self, asked: OpenAlert, kind: Kind, alerts: Sequence[OpenAlert], actor: str, note: str | None
    ) -> AlertOutcome:
        """Appends a record for each of the alerts that nobody has done this to yet."""
        who = wall(), as_note(actor), as_note(note or "").strip() or None
        own = [Acknowledgement(kind, each.firing.episode, each.firing.rule, each.severity, *who) for each in alerts]
        known = with_retries(self._log.catch_up).by_episode
        if news := [each.encode() for each in own if each.adds_to(known.get(each.episode))]:
            self._cluster.append(self._names.acknowledgements, *news)
        await_readers()
        known = with_retries(self._log.catch_up).by_episode
        won = [each for each in own if known.get(each.episode, each) == each]
        return AlertOutcome(asked, won[-1] if won else known[own[-1].episode], duplicate=not won)
