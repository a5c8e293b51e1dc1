"""This module keeps the columns of `alerts` that say who or what is dealing with each alert."""

from collections.abc import Iterable, Mapping
from typing import Any

import msgspec

from tocsin.delivery.correlation.status import Status, member_named, statuses
from tocsin.delivery.policy.silences import Silences
from tocsin.engine.expressions.queries import Row
from tocsin.kafka.logs.acknowledgements import Acknowledgement
from tocsin.kafka.logs.silences import Silence
from tocsin.plugin import Firing
from tocsin.server.queries.commits import RowChanges
from tocsin.server.queries.relations import HANDLING, Relations

OF_A_FIRING = ("id", "rule", "stream", "key", "record")


def firing_of(id: str, rule: str, stream: str, key: str, record: str) -> Firing:
    """Returns as much of an alert's firing as a silence looks at, from those columns of its row."""
    return Firing(id, id, rule, stream, msgspec.json.decode(key), 0, 0, "firing", msgspec.json.decode(record))


class Handling:
    """This joins the open alerts with the silences, the acknowledgements and the correlator's state.

    Each method takes news of one of the four, and returns the rows of `alerts` that may have changed. Only a change of
    the silences costs a look at every row.
    """

    def __init__(self, relations: Relations) -> None:
        self._places = {column.name: n for n, column in enumerate(relations.alerts.relation.stream.columns)}
        self._rows: dict[str, Row] = {}
        self._row_ids: dict[str, str] = {}
        """This has the id of each episode's row."""
        self._silences = Silences(relations.plan)
        self._acknowledgements: dict[str, Acknowledgement] = {}
        self._statuses: dict[str, dict[str, Status]] = {}
        """An episode has a status for each sink at which it is grouped or may be inhibited."""

    def take_commit(self, rows: RowChanges, records: Mapping[bytes, bytes | None]) -> RowChanges:
        """Takes one partition's changed rows, and the changed records of the correlator's members."""
        found = statuses({key: value for key, value in records.items() if value is not None})
        members = list(map(member_named, records))
        for episode, sink in members:
            by_sink = self._statuses.pop(episode, {})
            by_sink.pop(sink, None)
            if by_sink := by_sink | ({sink: status} if (status := found.get((episode, sink))) else {}):
                self._statuses[episode] = by_sink
        for id, row in rows.items():
            if (old := self._rows.pop(id, None)) and self._row_ids.get(episode := self._value(old, "id")) == id:
                del self._row_ids[episode]
            if row is not None:
                self._rows[id], self._row_ids[self._value(row, "id")] = row, id
        ids = [id for id, row in rows.items() if row is not None] + self._ids_of(episode for episode, _ in members)
        return rows | self._renewed(ids)

    def take_silences(self, active: Iterable[Silence]) -> RowChanges:
        if (active := tuple(active)) == self._silences.active:
            return {}
        self._silences = self._silences.with_active(active)
        return self._renewed(self._rows)

    def take_acknowledgements(self, by_episode: Mapping[str, Acknowledgement]) -> RowChanges:
        before, self._acknowledgements = self._acknowledgements, dict(by_episode)
        changed = {e for e in before.keys() | by_episode.keys() if before.get(e) is not by_episode.get(e)}
        members = [id for id, row in self._rows.items() if self._value(row, "in_group") in changed] if changed else []
        return self._renewed([*self._ids_of(changed), *members])

    def _renewed(self, ids: Iterable[str]) -> RowChanges:
        changes: RowChanges = {}
        for id in dict.fromkeys(ids):
            row = self._rows[id]
            self._rows[id] = changes[id] = (*row[: -len(HANDLING)], *self._handling_of(row))
        return changes

    def _handling_of(self, row: Row) -> tuple[str | None, ...]:
        """Returns the values of the columns in HANDLING."""
        episode = self._value(row, "id")
        at_sinks = [status for _, status in sorted(self._statuses.get(episode, {}).items())]
        groups = {status.group_episode: status.severity for status in at_sinks if status.group_episode}
        inhibitor = next((status.inhibited_by for status in at_sinks if status.inhibited_by), None)
        severities = {episode: self._value(row, "severity")} | groups
        known = filter(None, map(self._acknowledgements.get, severities))
        actor = next((each.actor for each in known if each.covers(severities[each.episode])), None)
        silence = None
        if self._silences.active:
            silence = self._silences.muting(firing_of(*(self._value(row, name) for name in OF_A_FIRING)))
        words = [
            actor and f"acknowledged by {actor}",
            silence and "silenced",
            inhibitor and f"inhibited by {inhibitor}",
        ]
        summary = ", ".join(word for word in words if isinstance(word, str)) or None
        return summary, actor, silence.id if silence else None, inhibitor, next(iter(groups), None)

    def _ids_of(self, episodes: Iterable[str]) -> list[str]:
        return [self._row_ids[episode] for episode in episodes if episode in self._row_ids]

    def _value(self, row: Row, name: str) -> Any:
        return row[self._places[name]]
