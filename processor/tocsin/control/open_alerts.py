"""Finds the open alert that a person means by an id."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any

from tocsin.common.errors import UsageError
from tocsin.control.alert_episodes import alert_severity, alerts_of_key
from tocsin.control.alert_search import AlertSearch
from tocsin.control.rules import Conflict
from tocsin.delivery.correlation import records as correlation
from tocsin.delivery.outbox.saved_alerts import alerts_in
from tocsin.delivery.scheduling.state import KEY_PREFIX
from tocsin.engine.rules.firing import EPISODE_COLUMN
from tocsin.engine.state.blocks import KeyState, SavedKeyStates
from tocsin.engine.state.loading import saved_key_states
from tocsin.engine.state.records import BLOCK_RECORD, tasks_in
from tocsin.kafka.changelog.snapshot import Records, read_state
from tocsin.kafka.client.cluster import Cluster, with_retries
from tocsin.kafka.logs.acknowledgements import rank
from tocsin.kafka.records.listings import read_topic
from tocsin.kafka.records.messages import decode_firing
from tocsin.kafka.topics.app_topics import Names, app_topic
from tocsin.language.catalog import Catalog
from tocsin.plugin import Firing, format_time, quote, show

SHORTEST_PREFIX = 6
_MOST_NAMED = 5
_KEY_RECORDS = (BLOCK_RECORD, b'["key",')
_ID = re.compile(r"(?:(?P<app>[\w.-]+)/)?(?P<id>[0-9a-fA-F]{1,64})(?:-[\w-]{1,80})?")
"""PagerDuty's `dedup_key` has the app before an id, and a reminder's idempotency key has a number after it."""


@dataclass(eq=False)
class OpenAlert:
    """An open alert is an episode, as its rule and all its sinks know it."""

    firing: Firing
    severity: str | None = None
    is_of_a_rule: bool = False
    """A rule's state has the episode. That is not so for a group, or for one of the app's own troubles."""
    groups: list["OpenAlert"] = field(default_factory=list, repr=False)
    """People are paged for it through these groups. A group has itself here, and any like it at other sinks."""
    members: list["OpenAlert"] = field(default_factory=list, repr=False)
    """A group has these open alerts."""
    lost: list["OpenAlert"] = field(default_factory=list, repr=False)
    """A group still waits for these, whose ends were lost before the correlator had read them."""

    def __str__(self) -> str:
        return f"the group {_title(self.firing)}" if self in self.groups else _title(self.firing)


def find_alert(cluster: Cluster, names: Names, search: Callable[[str], dict[str, OpenAlert]], given: str) -> OpenAlert:
    """Returns the open alert that has a notice whose id is `given`, or starts with it.

    `search` returns those whose episodes start with a text. Raises Conflict if the alert has ended, and UsageError if
    there is none or more than one.
    """
    prefix = prefix_of(given, names.app)
    if not (found := search(prefix)):  # It may be an update's id, which only the firings remember.
        firings = list(_firings_with(cluster, names, prefix))
        for episode in {firing.episode for firing in firings}:
            found |= search(episode)
        if firings and not found:
            raise Conflict(_why_not_open(firings[-1]))
    if not found:
        raise UsageError(f"the app {names.app} has no open alert {quote(given)}: tocsin alerts lists them")
    if len(found) > 1:
        some = "; ".join(f"{episode} is {found[episode]}" for episode in sorted(found)[:_MOST_NAMED])
        raise UsageError(f"{len(found):,} open alerts start with {prefix}, so give more of the id: {some}")
    return next(iter(found.values()))


def prefix_of(given: str, app: str) -> str:
    """Returns the part of what a person gave that a firing's id starts with. Raises UsageError if it has none."""
    match = _ID.fullmatch(given.strip())
    if match is None or len(match["id"]) < SHORTEST_PREFIX:
        wanted = f"a notice's id or episode, or at least its first {SHORTEST_PREFIX} characters"
        raise UsageError(f"{quote(given[:100])} is not an alert's id: give {wanted}")
    if match["app"] not in (None, app):
        raise UsageError(f"that alert is of the app {match['app']}, and this is {app}")
    return match["id"].lower()


def alert_records(cluster: Cluster, names: Names) -> list[Records]:
    """Returns each partition's state records that may hold an alert. It blocks while it reads the whole state topic."""
    topic, wanted = app_topic(cluster, names, names.state), (KEY_PREFIX, correlation.KEY_PREFIX, *_KEY_RECORDS)
    return with_retries(lambda: read_state(cluster, names.app, topic, lambda key: key.startswith(wanted)))


def alerts_of(
    partitions: list[Records], catalog: Catalog, prefix: str = "", with_members: bool = True
) -> dict[str, OpenAlert]:
    """Returns the open alerts whose episodes start with the prefix, by episode. It decodes little of the others.

    Only such an alert itself is sure to have all its `members`, and only `with_members`.
    """
    alerts: dict[str, OpenAlert] = {}
    search = AlertSearch(prefix, with_members)
    partitions = list(map(search.narrowed, partitions))
    for key_state in (each for records in partitions for each in _key_states_in(records, search)):
        for firing, payloads in alerts_of_key(key_state, catalog):
            alerts[firing.episode] = OpenAlert(firing, is_of_a_rule=True)
            _add(alerts, firing, payloads)
    for _, _, saved in [each for records in partitions for each in alerts_in(records, but=alerts)]:
        if saved.phase in ("held", "committed", "sent"):
            _add(alerts, saved.firing, [saved.payload])
    for records in partitions:
        _add_groups(alerts, records)
    return {episode: alert for episode, alert in alerts.items() if episode.startswith(prefix)}


def _add(alerts: dict[str, OpenAlert], firing: Firing, payloads: Iterable[Any]) -> OpenAlert:
    alert = alerts.setdefault(firing.episode, OpenAlert(firing))
    severity = alert_severity(alert.firing if alert.is_of_a_rule else firing, payloads)
    alert.severity = max(alert.severity, severity, key=rank)
    return alert


def _add_groups(alerts: dict[str, OpenAlert], records: Records) -> None:
    """Adds the correlator's groups. Those that differ only in their sink are one outage, even if their ids differ."""
    groups: dict[Any, dict[OpenAlert, None]] = defaultdict(dict)
    members: dict[Any, dict[OpenAlert, None]] = defaultdict(dict)
    lost: dict[Any, dict[str, OpenAlert]] = defaultdict(dict)
    for name, record in correlation.decode_records(records):
        if isinstance(record, correlation.Group):
            groups[name[1:]][_add(alerts, record.firing, [record.payload])] = None
        elif isinstance(record, correlation.Member) and (key := record.group_key):
            member = alerts.get(record.firing.episode)
            if member and member.is_of_a_rule:
                if record.phase == "grouped":
                    members[key[1:]][member] = None
            elif record.in_doubt and not record.end:
                lost[key[1:]][record.lost_id] = OpenAlert(replace(record.firing, episode=record.lost_id))
    for outage, alike in groups.items():
        for alert in (*alike, *members[outage]):
            alert.groups += alike
        for group in alike:
            group.members += members[outage]
            group.lost += lost[outage].values()


def _key_states_in(records: Records, search: AlertSearch) -> Iterator[KeyState]:
    for saved in tasks_in({key: value for key, value in records.items() if key.startswith(_KEY_RECORDS)}).values():
        wanted = SavedKeyStates(lambda name: name.startswith(EPISODE_COLUMN), only_values=search.wants_episode)
        yield from saved_key_states(saved, wanted).values()


def _firings_with(cluster: Cluster, names: Names, prefix: str) -> Iterator[Firing]:
    """Yields the retained firings whose id or episode starts with the prefix. It decodes only likely ones."""
    text = prefix.encode()
    for message in chain.from_iterable(read_topic(cluster, names, names.firings)):
        if text in (value := message.value() or b""):
            firing = decode_firing(value)[0]
            if firing.id.startswith(prefix) or firing.episode.startswith(prefix):
                yield firing


def _why_not_open(firing: Firing) -> str:
    if firing.is_shadow:
        return f"{_title(firing)} is of a SHADOW rule, which sends no alerts"
    if firing.status == "fired":
        return f"{_title(firing)} has no episode, since its rule fires on EACH record"
    if firing.status == "resolved":
        reason = f" ({firing.reason})" if firing.reason else ""
        return f"{_title(firing)} has ended already, at {format_time(firing.time)}{reason}"
    return f"{_title(firing)} is not an open alert"


def _title(firing: Firing) -> str:
    key = ", ".join(f"{name}={show(value)}" for name, value in firing.key.items())
    return f"{firing.rule} for {key}" if key else firing.rule
