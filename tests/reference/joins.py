"""What JOIN ... WITHIN means, with every record compared to every other."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any, NamedTuple


class Arrival(NamedTuple):
    """A record as it comes to the join: with its side, which is 0 or 1, and with the watermark at that point."""

    watermark: int
    side: int
    key: tuple
    record: Any


@dataclass
class JoinInterpreter:
    within: int
    grace: int
    is_left: bool
    condition: Any = lambda a, b: True

    def run(self, arrivals, end):
        """Returns each key's rows, as a time and two records, and the records that were refused as late."""
        self.rows, self.late = defaultdict(list), []
        self._seen, self._alone = [], []
        for arrival in arrivals:
            self._pass_time(arrival.watermark)
            if None not in arrival.key or (self.is_left and arrival.side == 0):
                self._take(arrival)
        self._pass_time(end)
        return self.rows, self.late

    def _waits(self, arrival, watermark):
        longer = self.within if self.is_left and arrival.side == 1 else 0
        return watermark <= arrival.record.time + self.within + self.grace + longer

    def _pass_time(self, watermark):
        over = [each for each in self._alone if not self._waits(each, watermark)]
        self._alone = [each for each in self._alone if self._waits(each, watermark)]
        for each in sorted(over, key=lambda each: each.record.time):
            self.rows[each.key].append((each.record.time + self.within, each.record, None))

    def _take(self, new):
        has_partner = False
        for old in sorted(self._seen, key=lambda each: each.record.time):
            a, b = (new.record, old.record) if new.side == 0 else (old.record, new.record)
            is_candidate = old.side != new.side and old.key == new.key and self._waits(old, new.watermark)
            if is_candidate and abs(a.time - b.time) <= self.within and self.condition(a, b):
                has_partner = True
                self.rows[new.key].append((max(a.time, b.time), a, b))
                self._alone = [each for each in self._alone if each is not old]
        if self._waits(new, new.watermark):
            self._seen.append(new)
            self._alone += [new] if self.is_left and new.side == 0 and not has_partner else []
        elif not has_partner:
            self.late.append(new.record)
