"""Tells what became of one alert, from the app's timeline, its acknowledgements and its silences."""

from collections import OrderedDict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from threading import Lock
from typing import Any

from tocsin.common.errors import RunError, UsageError
from tocsin.control.open_alerts import prefix_of
from tocsin.control.timeline_words import in_words
from tocsin.kafka.client.cluster import Cluster, Topic, with_retries
from tocsin.kafka.logs.acknowledgements import Acknowledgement, AcknowledgementLog
from tocsin.kafka.logs.silences import Silence, SilenceLog
from tocsin.kafka.records.timeline import Event, Search
from tocsin.kafka.topics.app_topics import Names, app_topic
from tocsin.plugin import TIME_MAX, format_time, quote

_SEARCHES_KEPT = 64
_MOST_GROUPS = 4
_SECONDS_TO_WAIT = 20


class NoTimeline(UsageError):
    """The app's timeline has no event of this alert."""


class Timelines:
    """This reads the timelines of one app's alerts, one at a time. Any thread may call it, and it blocks on Kafka.

    It remembers how far it has read for the latest alerts, so that a page can ask again and again.
    """

    def __init__(self, cluster: Cluster, names: Names) -> None:
        app_topic(cluster, names, names.state)
        self._cluster, self._names = cluster, names
        self._acknowledgements, self._silences = AcknowledgementLog(cluster, names), SilenceLog(cluster, names)
        self._searches: OrderedDict[tuple[str, Topic], Search] = OrderedDict()
        self._lock = Lock()

    def of(self, id: str) -> dict[str, Any]:
        """Returns an alert's timeline as JSON. The id is that of any of its notices, or the start of one.

        Raises NoTimeline if no event has that id, and UsageError if those of several alerts do.
        """
        prefix, name = prefix_of(id, self._names.app), self._names.timeline
        if (topic := with_retries(lambda: self._cluster.topics([name])).get(name)) is None:
            raise NoTimeline(
                f"the app has no topic {name}: its workers are of an earlier version, or may not create it"
            )
        if not self._lock.acquire(timeout=_SECONDS_TO_WAIT):
            raise RunError("other timelines are being read: try again in a moment")
        try:
            return self._read(prefix, topic)
        finally:
            self._lock.release()

    def _read(self, prefix: str, topic: Topic) -> dict[str, Any]:
        search = self._search(prefix, topic)
        episodes = sorted({event.episode for event in search.events})
        if not episodes:
            kept = "A timeline is kept for 30 days, and an EACH or SHADOW rule has none"
            raise NoTimeline(f"the app {self._names.app} has no timeline of an alert {quote(prefix)}. {kept}")
        if len(episodes) > 1:
            raise UsageError(f"several alerts start with {prefix}, so give more of the id: {', '.join(episodes[:5])}")
        own = search if episodes[0].startswith(prefix) else self._search(episodes[0], topic)
        groups = [self._search(group, topic) for group in list(_groups_of(own.events))[:_MOST_GROUPS]]
        log, silences = with_retries(self._acknowledgements.catch_up), with_retries(self._silences.catch_up).silences
        events = [event for each in (own, *groups) for event in each.events]
        events += [_event_of(done) for episode in {event.episode for event in events} for done in log.history(episode)]
        return timeline_of(episodes[0], events, silences) | {"left_out": sum(s.left_out for s in (own, *groups))}

    def _search(self, prefix: str, topic: Topic) -> Search:
        search = self._searches.setdefault((prefix, topic), Search(prefix, topic))
        self._searches.move_to_end((prefix, topic))
        if len(self._searches) > _SEARCHES_KEPT:
            self._searches.popitem(last=False)
        return with_retries(lambda: search.catch_up(self._cluster, self._names.app))


def timeline_of(episode: str, events: Iterable[Event], silences: Mapping[str, Silence]) -> dict[str, Any]:
    """Puts an alert's timeline together from its own events and those of its groups."""
    ordered = list(_without_repeats(sorted(events, key=lambda event: event.time)))
    own = [event for event in ordered if event.episode == episode]
    opened = next((event.details for event in own if event.kind == "opened"), {})
    ended = min((event.time for event in own if event.kind == "ended"), default=TIME_MAX)
    # What its group was sent after the alert had ended is not about the alert, unless that was the first to tell of it.
    joined = max((event.time for event in own if event.kind == "grouped"), default=0)
    later = [event.time for event in ordered if event.kind == "sent" and event.time >= joined]
    last = max(ended, min(later, default=TIME_MAX))
    shown = [event for event in ordered if event.episode == episode or event.time <= last]
    return {
        "episode": episode,
        **{name: opened.get(name) for name in ("rule", "stream", "key")},
        "open": ended == TIME_MAX,
        "groups": list(_groups_of(own)),
        "events": [_to_json(event, silences, of_group=event.episode != episode) for event in shown],
    }


def _groups_of(events: Sequence[Event]) -> dict[str, None]:
    return dict.fromkeys(event.details["group"] for event in events if event.kind == "grouped")


def _without_repeats(events: Iterable[Event]) -> Iterator[Event]:
    """A partition's new owner notes again why it holds an alert, and a group opens and ends once for each sink."""
    last: dict[tuple[str, str | None], tuple[str, dict[str, Any]]] = {}
    for event in events:
        place, what = (event.episode, event.sink), (event.kind, event.details)
        if last.get(place) != what or event.kind == "sent":
            yield event
        last[place] = what


def _event_of(done: Acknowledgement) -> Event:
    kind = "acknowledged" if done.kind == "ack" else "resolved"
    return Event(
        done.time, done.episode, kind, None, {"actor": done.actor, "note": done.note, "severity": done.severity}
    )


def _to_json(event: Event, silences: Mapping[str, Silence], of_group: bool) -> dict[str, Any]:
    times = {name: format_time(event.details[name]) for name in ("record_time", "due") if name in event.details}
    about = {"time": format_time(event.time), "kind": event.kind, "sink": event.sink, "of_group": of_group}
    return about | {"text": in_words(event, silences, of_group)} | event.details | times
