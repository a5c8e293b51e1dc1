"""Takes the firings of all partitions, and hands out the inhibited and grouped alerts that are due."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

from msgspec import structs

from tocsin.delivery.correlation.effects import ALERT, GroupBy, Request, is_correlated, notice, released, request_of
from tocsin.delivery.correlation.grouping import Groups, IsMuted
from tocsin.delivery.correlation.inhibition import Inhibitors
from tocsin.delivery.correlation.records import (
    KEY_PREFIX,
    Group,
    GroupKey,
    InhibitorEpisode,
    Member,
    Name,
    Passing,
    Phase,
    Unsaved,
    decode_records,
)
from tocsin.delivery.correlation.timers import Timers
from tocsin.engine.outputs import Address, Fired
from tocsin.language.model.rules import Rule
from tocsin.plugin import SECOND, Firing

MOST_MEMBERS = 500_000
"""Further alerts go straight to their sinks."""
PATIENCE = 120.0
"""While some input is behind, an alert waits up to this many seconds longer for its inhibitor."""

GROUPED = "alerts grouped"
INHIBITED = "alerts inhibited"
ENDED_UNSENT = "alerts that ended while inhibited or silenced"
OVER_THE_CAP = "alerts not grouped or inhibited, as too many were open"

OnEvent = Callable[[str, Address, Firing, str], None]
"""This is told what becomes of a member, and a detail.

It is "silenced"; "inhibited", with the rule; "grouped", with the group's episode; or "dropped", with the rule, if any.
"""
RoutedLabels = Callable[[str], Mapping[str, Collection[str]]]
"""This returns the values of each label by which a sink picks other sinks."""


def nothing_routed(sink: str) -> Mapping[str, Collection[str]]:
    return {}


def nothing_muted(address: Address, firing: Firing) -> bool:
    return False


class Correlator:
    """The correlator has no I/O, threads or clock. Each `now` is in seconds, on whatever clock its host goes by.

    Call `load` and `follow` first. The host must commit what `poll` has returned together with `changes`, and with its
    own position in the firings.
    """

    def __init__(self, on_event: OnEvent | None = None, routed_labels: RoutedLabels = nothing_routed) -> None:
        self.on_event, self._routed_labels = on_event, cache(routed_labels)
        self.alerts_by_sink: Counter[str] = Counter()
        """This counts the members."""
        self._unsaved = Unsaved()
        self._members: dict[Name, Member] = {}
        self._waiting: dict[GroupKey, dict[Name, Member]] = defaultdict(dict)
        """These members of each group are in their first wait."""
        self._timers: Timers[Name] = Timers()
        self._overtime: Timers[Name] = Timers()
        """These members were due while some input was behind."""
        self._inhibitors = Inhibitors(self._unsaved)
        self._groups = Groups(self._unsaved, self._forget)
        self._passing: dict[int, Passing] = {}
        """These are numbered from 0, in the order in which they must go out."""
        self._counts: Counter[str] = Counter()
        self._policy_version: Hashable = object()

    @property
    def is_empty(self) -> bool:
        """Returns whether it has no alert to follow up."""
        return not (self._members or self._groups.started or self._passing)

    @property
    def next_due(self) -> float:
        """Returns when `poll` may have something to do, if no firing comes and no silence changes."""
        if self._passing:
            return -math.inf
        return min(self._timers.next_due, self._overtime.next_due, self._groups.timers.next_due)

    @property
    def held(self) -> int:
        """Returns how many members are in no group that has started. It looks at them all."""
        return sum(member.phase != "grouped" for member in self._members.values())

    @property
    def changed(self) -> bool:
        return bool(self._unsaved)

    def changes(self) -> dict[bytes, bytes | None]:
        """Returns the state records that have changed since the last call. None removes a record."""
        return self._unsaved.take()

    def take_counts(self) -> Counter[str]:
        counts, self._counts = self._counts, Counter()
        return counts

    def load(self, records: dict[bytes, bytes]) -> None:
        """Restores the correlator's records, and removes them from a partition's state records."""
        episodes: dict[str, InhibitorEpisode] = {}
        members: list[Member] = []
        for name, record in decode_records(records):
            if isinstance(record, InhibitorEpisode):
                episodes[name[0]] = record
            elif isinstance(record, Passing):
                self._passing[int(name[0])] = record
            elif isinstance(record, Group):
                self._groups.started[name] = record
            else:
                members.append(record)
        for member in members:
            self._groups.recognise(member)
            self._add(member)
        self._inhibitors.load(episodes)
        self._groups.review_all(-math.inf)
        for key in [key for key in records if key.startswith(KEY_PREFIX)]:
            del records[key]

    def follow(self, rules: Sequence[Rule]) -> None:
        """Takes the app's rules, stored ones included. Call it before `take` gets a firing that they have made.

        If a rule has become an inhibitor, give `take` the starts of its open episodes again, unlisted and with no
        effects.
        """
        self._inhibitors.follow(rules)
        self._review("inhibited")

    def lose_track(self, now: float) -> None:
        """Notes that some firings were lost unread. An inhibitor's end may be among them, so none holds any longer."""
        self._inhibitors.forget_all()
        self._review("inhibited")
        for member in self._members.values():
            if not (member.end or member.in_doubt):
                member.in_doubt = True
                self._save(member)

    def end_lost(self, why_resolved: Callable[[str], str | None], now: float) -> None:
        """Ends each member whose own end was lost, if `why_resolved` has a reason for its `lost_id`."""
        for member in [member for member in self._members.values() if member.in_doubt and not member.end]:
            if reason := why_resolved(member.lost_id):
                self._save(member)
                end = replace(member.firing, id=member.lost_id, status="resolved", reason=reason)
                self._end(member, end, member.payload, now)

    def take(self, fired: Fired, now: float) -> None:
        """Takes a committed firing. Those of one episode must come in their order."""
        firing = fired.firing
        if firing.status == "resolved":
            for name in self._inhibitors.note_end(firing, now):
                if (member := self._members.get(name)) and member.phase == "inhibited":
                    self._timers.set(name, now)
        elif firing.status == "firing" and _may_inhibit(fired) and not self._inhibitors.note_start(firing):
            self._counts[OVER_THE_CAP] += 1
        for address, payload in fired.effects:
            if is_correlated(address, payload):
                self._take_effect(address, firing, payload, now)

    def poll(
        self, now: float, is_muted: IsMuted = nothing_muted, version: Hashable = None, behind: bool = False
    ) -> list[Fired]:
        """Returns what is due, in order.

        The answers of `is_muted` may change only with its `version`. `behind` says that some input has a backlog, which
        may hold an inhibitor's start or end.
        """
        if version != self._policy_version:
            self._policy_version = version
            self._review("silenced")
            self._groups.review_all(now)
        return self._advance(now, now, is_muted, behind)

    def flush(self, now: float, is_muted: IsMuted = nothing_muted) -> list[Fired]:
        """Ends every wait, as no more input will come. What is silenced, or has an open inhibitor, stays held."""
        self._review("silenced")
        return self._advance(now, math.inf, is_muted, behind=False)

    def _take_effect(self, address: Address, firing: Firing, payload: dict[str, Any], now: float) -> None:
        member, is_start = self._members.get((firing.episode, address.target)), firing.is_start
        if member is None and is_start and len(self._members) < MOST_MEMBERS:
            self._admit(Member(address.target, firing, released(payload), self._request(address, payload), now))
        elif member is None:  # Its start has been released.
            if is_start:
                self._counts[OVER_THE_CAP] += 1
            number, passing = len(self._passing), Passing(address.target, firing, released(payload))
            self._passing[number] = self._unsaved["passing", str(number)] = passing
        elif not (is_start or member.end):
            self._save(member)
            if firing.status == "resolved":
                self._end(member, firing, released(payload), now)
            else:
                self._update(member, firing, released(payload), now)

    def _request(self, address: Address, payload: dict[str, Any]) -> Request:
        """Returns what an alert asks for. It is also grouped by the labels that route it, so each team is paged."""
        request = request_of(payload)
        if not (group_by := request.group):
            return request
        if not any(routed := [self._routed_labels(sink) for sink in group_by.sinks or [address.target]]):
            return request
        labels = {n: text for n, text in payload["labels"].items() if any(text in each.get(n, ()) for each in routed)}
        values = group_by.values | {name: text for name, text in labels.items() if name not in group_by.values}
        return structs.replace(request, group=GroupBy(values, group_by.wait, [*group_by.labels, *labels]))

    def _admit(self, member: Member) -> None:
        group_by, seconds = member.request.group, member.request.seconds_for_inhibitors
        if group_by and (earlier := self._inhibitors.earlier_name(member.firing)):
            # A group keeps the name that it started with, as an episode does.
            as_before = structs.replace(member, firing=replace(member.firing, rule=earlier))
            if as_before.group_key in self._groups.started or as_before.group_key in self._waiting:
                member = as_before
        member.is_late = member.group_key in self._groups.started
        if group_by and not member.is_late:
            seconds = max(seconds, group_by.wait / SECOND)
        member.due += seconds
        self._add(member)
        self._save(member)

    def _update(self, member: Member, firing: Firing, payload: dict[str, Any], now: float) -> None:
        """Makes an update part of the member's start, which has not gone out by itself."""
        start = member.firing
        member.firing = replace(firing, id=start.id, rule=start.rule, status="firing", time=start.time)
        member.payload = payload
        if member.phase == "grouped" and (key := member.group_key):
            self._groups.note_update(key, member, now)
        elif member.phase == "silenced":
            self._timers.set(member.name, now)  # The silence may not cover its new record.

    def _end(self, member: Member, firing: Firing, payload: dict[str, Any], now: float) -> None:
        member.end = firing, payload
        if member.phase == "grouped" and (key := member.group_key):
            self._groups.note_end(key, member, now)
        elif member.phase != "waiting":
            self._timers.set(member.name, now)

    def _advance(self, now: float, horizon: float, is_muted: IsMuted, behind: bool) -> list[Fired]:
        """Does all that is due by the `horizon`."""
        outgoing = self._take_passing()
        due = list(self._overtime.take_due(horizon if behind else math.inf))
        for name in self._timers.take_due(horizon):
            if behind and self._members[name].request.unless:
                self._overtime.set(name, now + PATIENCE)
            else:
                due.append(name)
        starting: dict[GroupKey, dict[Name, Member]] = defaultdict(dict)
        for member in [self._members[name] for name in dict.fromkeys(due)]:
            if self._is_held(member, horizon, is_muted):
                continue
            if (key := member.group_key) is None:
                outgoing += self._release(member)
            elif key in self._groups.started:
                self._stop_waiting(member)
                self._groups.join(key, member, now, is_muted)
                self._note_grouped([member], self._groups.started[key].firing)
            else:
                starting[key][member.name] = member
        outgoing += [self._start(key, members, now, is_muted) for key, members in starting.items()]
        outgoing += self._groups.poll(now, horizon, is_muted)
        self._inhibitors.expire(now)
        return outgoing

    def _take_passing(self) -> list[Fired]:
        taken, self._passing = sorted(self._passing.items()), {}
        self._unsaved.update({("passing", str(number)): None for number, _ in taken})
        return [notice(each.sink, each.firing, each.payload) for _, each in taken]

    def _is_held(self, member: Member, horizon: float, is_muted: IsMuted) -> bool:
        """Returns whether a member that is due may not go out. It has then been held or dropped."""
        phase, inhibitor, until = self._hindrance(member, horizon, is_muted)
        if phase is None:
            return False
        if member.ended_at is not None:
            self._counts[ENDED_UNSENT] += 1
            self._note("dropped", member, inhibitor)
            self._forget(member)
            return True
        if (phase, inhibitor) != (member.phase, member.inhibitor):
            self._stop_waiting(member)
            if phase == "inhibited" != member.phase:
                self._counts[INHIBITED] += 1
            member.phase, member.inhibitor = phase, inhibitor
            self._save(member)
            self._note(phase, member, inhibitor)
        self._timers.set(member.name, until)
        return True

    def _hindrance(self, member: Member, now: float, is_muted: IsMuted) -> tuple[Phase | None, str | None, float]:
        """Returns what keeps a member from going out, if anything, with the inhibitor and the time to look again."""
        if (member.end and member.phase == "silenced") or is_muted(member.address, member.firing):
            return "silenced", None, math.inf
        if (ended_at := member.ended_at) is None:
            inhibitor, until = self._inhibitors.hold(member)
        else:
            inhibitor, until = self._inhibitors.explanation(member, ended_at), math.inf
        holds = inhibitor is not None and (until > now or until == math.inf)
        return "inhibited" if holds else None, inhibitor, until

    def _start(self, key: GroupKey, members: dict[Name, Member], now: float, is_muted: IsMuted) -> Fired:
        """Starts a group with the members that are due, and with the later ones that nothing holds so far."""
        for name, member in self._waiting.get(key, {}).items():
            if name not in members and self._hindrance(member, now, is_muted)[0] is None:
                members[name] = member
        for member in members.values():
            self._stop_waiting(member)
        for member in self._waiting.get(key, {}).values():
            member.is_late = True
            self._save(member)
        start = self._groups.start(key, list(members.values()), now)
        self._note_grouped(list(members.values()), start.firing)
        return start

    def _release(self, member: Member) -> list[Fired]:
        self._forget(member)
        start = notice(member.sink, member.firing, member.payload)
        return [start, notice(member.sink, *member.end)] if member.end else [start]

    def _review(self, phase: Phase) -> None:
        for name, member in self._members.items():
            if member.phase == phase:
                self._timers.set(name, -math.inf)

    def _add(self, member: Member) -> None:
        self._members[member.name] = member
        self.alerts_by_sink[member.sink] += 1
        key = member.group_key
        if key and member.phase == "grouped":
            self._groups.restore(key, member)
            return
        self._timers.set(member.name, member.due if member.phase == "waiting" else -math.inf)
        if key and member.phase == "waiting":
            self._waiting[key][member.name] = member

    def _stop_waiting(self, member: Member) -> None:
        """Takes a member off all that would have it looked at again."""
        self._timers.cancel(name := member.name)
        self._overtime.cancel(name)
        if member.phase == "waiting" and (key := member.group_key) in self._waiting:
            self._waiting[key].pop(name, None)
            if not self._waiting[key]:
                del self._waiting[key]

    def _save(self, member: Member) -> None:
        self._unsaved["member", *member.name] = member

    def _forget(self, member: Member) -> None:
        self._stop_waiting(member)
        self._inhibitors.let_go(member)
        del self._members[member.name]
        self._unsaved["member", *member.name] = None
        self.alerts_by_sink[member.sink] -= 1
        if not self.alerts_by_sink[member.sink]:
            del self.alerts_by_sink[member.sink]

    def _note_grouped(self, members: Sequence[Member], group: Firing) -> None:
        self._counts[GROUPED] += len(members)
        for member in members:
            self._note("grouped", member, group.episode)

    def _note(self, kind: str, member: Member, detail: str | None) -> None:
        if self.on_event:
            self.on_event(kind, member.address, member.firing, detail or "")


def _may_inhibit(fired: Fired) -> bool:
    """Returns whether an end will follow this start: it has an alert, or its partition has announced it again."""
    return any(address.action == ALERT for address, _ in fired.effects) if fired.listed else not fired.effects
