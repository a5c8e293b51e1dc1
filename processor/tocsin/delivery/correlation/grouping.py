"""Decides when a group starts, is updated and ends."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

from tocsin.delivery.correlation import notices
from tocsin.delivery.correlation.effects import notice
from tocsin.delivery.correlation.records import Group, GroupKey, Member, Name, Unsaved
from tocsin.delivery.correlation.timers import Timers
from tocsin.engine.outputs import Address, Fired
from tocsin.plugin import SECOND, Firing

IsMuted = Callable[[Address, Firing], bool]

_PAUSES = (60.0, 120.0, 240.0, 300.0)
"""A group's updates are at least this many seconds apart, first to last, unless its WAIT is longer."""


class Groups:
    """This has the groups that have started, and their members. `forget` is called for each member that is done."""

    def __init__(self, unsaved: Unsaved, forget: Callable[[Member], None]) -> None:
        self.started: dict[GroupKey, Group] = {}
        self.timers: Timers[GroupKey] = Timers()
        self._unsaved, self._forget = unsaved, forget
        self._open: dict[GroupKey, dict[Name, Member]] = defaultdict(dict)
        self._ended: dict[GroupKey, list[Member]] = defaultdict(list)
        """These members ended before any notice had them. The next one does."""

    def start(self, key: GroupKey, members: Sequence[Member], now: float) -> Fired:
        """Starts a group. For an EACH rule that is all, and its next firing is in a new group."""
        firing, payload = notices.start_of(members)
        group_by = members[0].request.group
        assert group_by
        if firing.status == "firing":
            self.started[key] = group = Group(firing, payload, group_by.wait / SECOND, now, notices=0)
            for member in members:
                # Saving a storm's members anew would hold up its page by seconds.
                self._enter(key, group, member, can_wait=member.phase == "waiting" and not member.is_late)
            self._note_told(key, group, now)
        else:
            for member in members:
                self._forget(member)
        return notice(key[0], firing, payload)

    def join(self, key: GroupKey, member: Member, now: float, is_muted: IsMuted) -> None:
        """Adds a member to a group that has started."""
        group = self.started[key]
        self._enter(key, group, member)
        self.timers.set(key, now if _is_urgent(group, member, is_muted) else _time_to_tell(group, now))

    def recognise(self, member: Member) -> None:
        """Marks a restored member as grouped, if its record is from before its group started with it."""
        if member.phase == "waiting" and not member.is_late and (key := member.group_key) in self.started:
            member.phase, member.group = "grouped", self.started[key].firing.episode
            self._unsaved.put_off(("member", *member.name), member)

    def restore(self, key: GroupKey, member: Member) -> None:
        if member.end:
            self._ended[key].append(member)
        else:
            self._open[key][member.name] = member

    def note_update(self, key: GroupKey, member: Member, now: float) -> None:
        group = self.started[key]
        has_risen = notices.level(member.payload) > notices.level(group.payload)
        self.timers.set(key, now if has_risen else _time_to_tell(group, now))
        member.joined = group.notices  # If it ends first, its new severity is still told.

    def note_end(self, key: GroupKey, member: Member, now: float) -> None:
        group = self._unsaved["group", *key] = self.started[key]
        group.latest = max(group.latest, member.ended_at or 0)
        group.reason = member.end[0].reason if member.end else None
        del self._open[key][member.name]
        if member.joined < group.notices:
            self._forget(member)
        else:
            self._ended[key].append(member)
        self.timers.set(key, _time_to_tell(group, now) if self._open[key] else now)

    def review_all(self, now: float) -> None:
        for key in self.started:
            self.timers.set(key, now)

    def poll(self, now: float, horizon: float, is_muted: IsMuted) -> Iterator[Fired]:
        """Yields the updates and ends that are due by the `horizon`."""
        for key in self.timers.take_due(horizon):
            group, is_over = self.started[key], not self._open[key]
            members = [*self._open[key].values(), *self._ended[key]]
            audible = [member for member in members if not is_muted(member.address, member.firing)]
            # An end says all there is to say, unless the group's worst member is one that nobody has heard of.
            is_urgent = bool(audible) and _is_urgent(group, notices.first_members(audible)[0], is_muted)
            if is_urgent or not is_over:
                firing, payload = notices.update_of(group, audible or members, may_rise=bool(audible))
                if is_urgent or (payload != group.payload and _next_update(group) <= horizon):
                    group.firing, group.payload = firing, payload
                    self._note_told(key, group, now)
                    yield notice(key[0], firing, payload)
                elif payload != group.payload:
                    self.timers.set(key, _next_update(group))
            if is_over:
                firing, payload = notices.end_of(group, [member for member in audible if not is_urgent])
                self._close(key)
                yield notice(key[0], firing, payload)

    def _enter(self, key: GroupKey, group: Group, member: Member, can_wait: bool = False) -> None:
        member.phase, member.inhibitor = "grouped", None
        member.group, member.joined = group.firing.episode, group.notices
        group.total += 1
        group.latest = max(group.latest, member.ended_at or member.firing.time)
        self._unsaved["group", *key] = group
        if can_wait:
            self._unsaved.put_off(("member", *member.name), member)
        else:
            self._unsaved["member", *member.name] = member
        self.restore(key, member)

    def _note_told(self, key: GroupKey, group: Group, now: float) -> None:
        group.notices, group.told_at = group.notices + 1, now
        self._unsaved["group", *key] = group
        if ended := self._ended.pop(key, None):
            self.timers.set(key, _next_update(group) if self._open[key] else now)
            for member in ended:
                self._forget(member)

    def _close(self, key: GroupKey) -> None:
        for member in self._ended.pop(key, ()):
            self._forget(member)
        del self.started[key], self._open[key]
        self._unsaved["group", *key] = None
        self.timers.cancel(key)


def _next_update(group: Group) -> float:
    return group.told_at + max(group.wait, _PAUSES[min(group.notices, len(_PAUSES)) - 1])


def _time_to_tell(group: Group, now: float) -> float:
    """Returns when to tell of a change. More are likely on their way, and if all members end, the end says it all."""
    return max(_next_update(group), now + group.wait)


def _is_urgent(group: Group, member: Member, is_muted: IsMuted) -> bool:
    """Returns whether a member that is not muted calls for an update at once.

    It does if it raises the severity, or if a silence mutes the last notice, which may then be held on its way.
    """
    return notices.level(member.payload) > notices.level(group.payload) or is_muted(member.address, group.firing)
