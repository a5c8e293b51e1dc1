"""This module keeps a key's last records on each side of a join, and says how long each waits for a partner."""

from bisect import insort
from dataclasses import dataclass
from operator import itemgetter
from typing import Any

from tocsin.language.model.joins import Join
from tocsin.plugin import TIME_MAX, TIME_MIN, format_time

_Records = list[tuple[int, dict[str, Any]]]


@dataclass
class Sides:
    """This has the newest records of one key that a join took, up to the question's time. It can be pickled."""

    meaning: str
    wait: int
    count: int
    records: tuple[_Records, _Records]

    @staticmethod
    def of(join: Join, count: int) -> "Sides":
        return Sides(join.meaning, join.within + join.grace, count, ([], []))

    @property
    def time(self) -> int:
        return max((own[-1][0] for own in self.records if own), default=TIME_MIN - 1)

    def note(self, side: int, time: int, fields: dict[str, Any]) -> None:
        own = self.records[side]
        insort(own, (time, fields), key=itemgetter(0))
        if len(own) > self.count:
            del own[0]

    def to_json(self) -> dict[str, Any]:
        left, right = ([self._told(*each) for each in own] for own in self.records)
        return {"left": left, "right": right}

    def _told(self, time: int, fields: dict[str, Any]) -> dict[str, Any]:
        end = min(time + self.wait, TIME_MAX)
        return {"time": format_time(time), "waits_until": format_time(end), "record": fields}
