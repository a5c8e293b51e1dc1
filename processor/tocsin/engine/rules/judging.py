"""This module decides when a rule with episodes or a FOR fires and ends, for records and quiet moments alike."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from tocsin.columns import Key
from tocsin.engine.rules.firing import RuleState
from tocsin.engine.rules.newest import Newest
from tocsin.language.analysis.recomputing import tumbling_of
from tocsin.language.model.relations import Index

Truth = bool | None
Verdict = bool | str | None
"""What a rule does: FIRE, or nothing, or end its episode for a reason."""
FIRE = True

ENDED = ""
"""The verdict for an end that its condition explains. Any other text is the reason for an end."""

EMPTY_GROUP = "the group is empty"
FAILS_HAVING = "the group no longer passes the HAVING"


class Judged(NamedTuple):
    """A rule's WHEN, its UNTIL and its record. The defaults stand for a record that a WHERE keeps out."""

    met: bool | None = None
    over: bool | None = None
    row: tuple[Any, ...] | None = None
    values: Callable[[], tuple[Any, ...]] = tuple
    """A function that returns the values of the actions' expressions."""
    fails_having: bool = False


Again = Callable[[int, Key, Sequence[Any], Callable[[str, Any], Any]], Judged]
"""Takes a key's slot, the key, the columns that the first stream carries, and what stands in for the windows.

That gets each window's fingerprint and operand, and returns its value.
"""


class Judge:
    """A judge keeps the times since which WHEN and UNTIL have held. Its callers carry out the verdicts."""

    def __init__(self, state: RuleState, newest: Newest | None) -> None:
        """Signals have no `newest`, since their records are never out of order."""
        self.state, self._rule, self._newest = state, state.rule, newest
        stream = state.rule.stream
        self._stands, self._on_index = stream.standing is not None, isinstance(stream.standing, Index)
        self._on_tumbling = tumbling_of(stream) is not None

    def record(self, slot: int, met: Truth, over: Truth, time: int, index: int, behind: bool, emptied: bool) -> Verdict:
        """Judges a record that meets WHEN, or whose key is pending or open.

        `behind` says that the stream has had a newer record, and `emptied` that this is a live group with no entry.
        """
        state, rule = self.state, self._rule
        if behind and not self._stands:
            return self._out_of_order(slot, met, over, time, index)
        now = state.time_of(slot) if self._stands or self._newest is None else time
        if rule.hold:
            since = state.since[slot]
            state.since[slot] = (now if since is None else since) if met else None
        if not state.is_open(slot):
            return FIRE if met and self.may_fire(slot, state.since_of(slot), now) else None
        if behind and self._on_index:
            return None  # It is dated before an expiry, so it doesn't show that the key is back.
        if emptied and not met and None in (met, over):
            return EMPTY_GROUP
        return self._ending(slot, met, bool(over), now)

    def quiet(self, slot: int, met: Truth, over: Truth, moment: int) -> Verdict:
        """Judges a pending or open key at a moment with no record. That starts no FOR on WHEN."""
        state = self.state
        if self._rule.hold and self.stops_pending(met):
            state.since[slot] = None
        if state.is_open(slot):
            return self._ending(slot, met, bool(over) if self._on_tumbling else over, moment)
        return FIRE if met and not self._stands and self.may_fire(slot, state.since_of(slot), moment) else None

    def rises(self, slot: int, time: int, behind: bool, values: tuple[Any, ...]) -> bool:
        """Judges a record that meets WHEN in an open episode. One from before the episode says nothing of it."""
        is_older = (behind or self._on_tumbling) and time < self.state.episodes[slot].opening.time
        return not is_older and self.state.rises(slot, values)

    def stops_pending(self, met: Truth) -> bool:
        """Returns whether a quiet moment stops a FOR.

        An empty tumbling window is a fact, while a sliding window that has emptied is only a lack of facts.
        """
        return met is False or (met is None and self._on_tumbling)

    def may_fire(self, slot: int, since: int | None, time: int) -> bool:
        """Returns whether FOR and THROTTLE allow a firing, for a condition that holds at this time."""
        state, rule = self.state, self._rule
        if rule.hold and (since is None or time - since < rule.hold):
            return False
        return not rule.throttle or max(state.time_of(slot), time) >= state.throttled_until(slot)

    def _ending(self, slot: int, met: Truth, over: Truth, time: int) -> Verdict:
        """Judges an open episode. A NULL `over` changes nothing."""
        state, hold = self.state, self._rule.until_hold
        if self._on_tumbling:
            # Idle time may have opened the episode ahead of the flushes that are coming now.
            opened = state.episodes[slot].opening.time
            if time < opened or (time == opened and met):
                return None
        if hold and over is not None:
            ending = time if state.ending[slot] is None else state.ending[slot]
            state.ending[slot] = ending if over else None
            over = over and time - ending >= hold
        return ENDED if over else None

    def _out_of_order(self, slot: int, met: Truth, over: Truth, time: int, index: int) -> Verdict:
        """Judges a record that is behind the newest. It can restart a FOR or raise an alert, but never clears one."""
        state, rule = self.state, self._rule
        assert self._newest is not None
        for hold, began, holds in ((rule.hold, state.since, met), (rule.until_hold, state.ending, over)):
            if hold and holds is False and began[slot] is not None and began[slot] < time:
                began[slot] = self._newest.time(slot)
        if not met or state.is_open(slot):
            return None
        # The newest record ends each such episode at once, so a backlog would otherwise page for every record.
        goes_on = rule.episodic and state.run[slot] == index - 1
        fires = not goes_on and self.may_fire(slot, state.since_of(slot), time)
        if goes_on or (fires and rule.episodic):
            state.run[slot] = index
        return FIRE if fires else None
