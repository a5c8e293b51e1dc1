"""Picks out the state records that are about one alert, so that the other alerts need not be decoded."""

from dataclasses import dataclass, field

import msgspec

from tocsin.delivery.correlation import records as correlation
from tocsin.delivery.correlation.status import MEMBER_PREFIX
from tocsin.delivery.scheduling.state import KEY_PREFIX
from tocsin.kafka.changelog.snapshot import Records
from tocsin.schemas.msgpack import unpacker

_GROUP_PREFIX = correlation.KEY_PREFIX + b'"group",'


class _Opening(msgspec.Struct):
    episode: str


class _SavedEpisode(msgspec.Struct):
    opening: _Opening


_unpack_id = unpacker(_SavedEpisode)


@dataclass
class AlertSearch:
    """A search is for the alerts whose episodes start with a prefix, and for their groups."""

    prefix: str
    with_members: bool
    """If this is set, it is also for the members of a group that has the prefix."""
    _related: set[str] = field(default_factory=set)

    def narrowed(self, records: Records) -> Records:
        """Returns one partition's records without the correlator's and the sinks' about other alerts.

        Call it for all partitions before `wants_episode`, since a group's members are in any of them.
        """
        text = self.prefix.encode()
        groups = {key: value for key, value in records.items() if key.startswith(_GROUP_PREFIX)}
        members = {key: value for key, value in records.items() if key.startswith(MEMBER_PREFIX)}
        named = {key: value for key, value in groups.items() if text in value}
        outages = {name[1:] for name, group in correlation.decode_records(named) if self._has_prefix(group)}
        looked_at = members if outages and self.with_members else {k: v for k, v in members.items() if text in k}
        kept, their_outages = {}, set()
        for key, (_, member) in zip(looked_at, correlation.decode_records(looked_at), strict=True):
            assert isinstance(member, correlation.Member)
            outage = member.group_key and member.group_key[1:]
            if self._has_prefix(member) or outage in outages:
                kept[key] = records[key]
                their_outages.add(outage)
                self._related.add(member.firing.episode)
        outages |= their_outages
        groups = {key: value for key, value in groups.items() if tuple(msgspec.json.decode(key)[3:]) in outages}
        found = (group for _, group in correlation.decode_records(groups) if isinstance(group, correlation.Group))
        self._related.update(group.firing.episode for group in found)
        others = {key: value for key, value in records.items() if not key.startswith(correlation.KEY_PREFIX)}
        return {key: value for key, value in others.items() if self._is_kept(key)} | kept | groups

    def wants_episode(self, saved: msgspec.Raw) -> bool:
        """Returns whether an episode, as a block has it, is one of those searched for."""
        return self._wants(_unpack_id(saved).opening.episode)

    def _is_kept(self, key: bytes) -> bool:
        return not key.startswith(KEY_PREFIX) or any(map(self._wants, msgspec.json.decode(key)[3:4]))

    def _has_prefix(self, record: correlation.Record) -> bool:
        return not isinstance(record, correlation.InhibitorEpisode) and record.firing.episode.startswith(self.prefix)

    def _wants(self, episode: str) -> bool:
        return episode.startswith(self.prefix) or episode in self._related
