"""This module makes a dump's charts: first what its rule compares, with the thresholds, and then its other fields."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from fractions import Fraction
from functools import partial
from typing import Any

from tocsin.backtest.report.traces import Trace
from tocsin.backtest.wording import counted
from tocsin.files.dumps.firing_place import FiringPlace
from tocsin.language.conditions import Condition
from tocsin.plugin import MILLISECOND, Capture, Type

_BUCKETS, _PANELS_A_CHART, _MOST_OTHER_PANELS, _MOST_LINES = 900, 4, 16, 6
_MARGIN = 25
"""The chart reaches past a firing at its edge by this part of its range, so that the mark stands clear of the frame."""

Computed = Mapping[str, tuple[Type, Callable[[], Sequence[Any]]]]
"""These are values by name, each with its type and a function that returns it for every record."""
Chart = dict[str, Any]


@dataclass
class _Panel:
    lines: list[str]
    limits: list[dict[str, Any]] = field(default_factory=list)


def draw_dump(
    dump: Capture, place: FiringPlace, condition: Condition, computed: Computed
) -> tuple[Chart | None, list[Chart], list[str]]:
    """Returns the chart that leads the page, the charts of further fields, and remarks on what is not drawn."""
    if not dump.records:
        return None, [], []
    own, items = _drawable(dump)
    values = {**computed, **own}
    compared, remarks = _compared(condition, values)
    drawn = {name for panel in compared for name in panel.lines}
    others = []
    for name in sorted(items, key=lambda name: name not in condition.fields):
        if name not in dump.firing.key and (lines := [line for line in items[name] if line not in drawn]):
            others.append(_Panel(lines[:_MOST_LINES]))
            if len(lines) > _MOST_LINES and len(others) <= _MOST_OTHER_PANELS:
                remarks.append(f"{counted(len(lines) - _MOST_LINES, 'further item')} of {name} are only in the table.")
    if (left := len(others) - _MOST_OTHER_PANELS) > 0:
        remarks.append(f"The table has {counted(left, 'further field')} with no chart.")
    del others[_MOST_OTHER_PANELS:]
    groups = [others[n : n + _PANELS_A_CHART] for n in range(0, len(others), _PANELS_A_CHART)]
    axis = _Axis(dump, place)
    charts = [axis.chart(panels, values) for panels in (compared, *groups) if panels]
    remarks += [f"The charts round {', '.join(axis.rounded)}. The table is exact."] if axis.rounded else []
    return charts[0] if charts else None, charts[1:], remarks


def _drawable(dump: Capture) -> tuple[Computed, dict[str, list[str]]]:
    """Returns the dump's numbers and truth values, and the names of those that each field holds."""

    def column(place: int, item: int | None) -> list[Any]:
        return [record[place] if item is None else record[place][item] for record in dump.records]

    values: dict[str, tuple[Type, Callable[[], Sequence[Any]]]] = {}
    items = {}
    for place, each in enumerate(dump.fields, start=2):
        if each.type.is_number or each.type is Type.BOOLEAN:
            named = {f"{each.name}[{n}]": n for n in range(each.length)} if each.length else {each.name: None}
            values |= {name: (each.type, partial(column, place, item)) for name, item in named.items()}
            items[each.name] = list(named)
    return values, items


def _compared(condition: Condition, values: Computed) -> tuple[list[_Panel], list[str]]:
    """Returns the panels of the condition's tests, and remarks. Values that are compared with each other share one."""
    panels: list[_Panel] = []
    remarks = []
    for test in condition.tests:
        lines = []
        for side in test.sides:
            name = next((name for name in (side.field, side.name, side.input) if name and name in values), None)
            lines += [name] if name else []
            if name and name not in (side.field, side.name):
                remarks.append(f"The dump doesn't hold {side.name}, so the chart has its input, {name}.")
            elif not name and (test.threshold is not None or len(test.sides) > 1):
                remarks.append(f"The dump doesn't hold {side.name}, so it is not drawn.")
        if not lines:
            continue
        sharing = (p for p in panels if set(p.lines) & set(lines) and len({*p.lines, *lines}) <= _MOST_LINES)
        if not (panel := next(sharing, None)):
            panels.append(panel := _Panel([]))
        panel.lines = list(dict.fromkeys([*panel.lines, *lines]))
        if test.threshold is not None:
            clause = "UNTIL" if test.clause == "UNTIL" else "WHEN"
            panel.limits.append({"label": f"{clause} {test.text}", "value": test.threshold, "clause": clause})
    remarks += [f"Only the condition's first {len(condition.tests)} tests are drawn."] if condition.cut else []
    return panels, list(dict.fromkeys(remarks))


class _Axis:
    """This says where each record and the firing stand, from left to right, in all of a dump's charts."""

    def __init__(self, dump: Capture, place: FiringPlace) -> None:
        records = dump.records
        self.rounded: list[str] = []
        """These lines of the charts so far have values that a float doesn't hold."""
        # Records of one millisecond would be drawn as one. If many share theirs, each stands at its number.
        self._by_index = 4 * len({record[0] // MILLISECOND for record in records}) <= 3 * len(records)
        at = [record[1] * MILLISECOND if self._by_index else record[0] for record in records]
        if place.is_record:
            self._focus = at[place.before]
        elif self._by_index:
            self._focus = at[place.before - 1] + MILLISECOND // 2 if place.before else at[0] - MILLISECOND // 2
        else:
            self._focus = dump.firing.time
        self._silence = [at[place.before - 1], self._focus] if place.silence else []
        self._order = sorted(range(len(at)), key=at.__getitem__)
        self._at = sorted(at)
        first, last = min(self._at[0], self._focus), max(self._at[-1], self._focus)
        margin = (last - first) // _MARGIN or MILLISECOND
        self._start, self._end = min(first, self._focus - margin), max(last, self._focus + margin)

    def chart(self, panels: Sequence[_Panel], values: Computed) -> Chart:
        names = list(dict.fromkeys(name for panel in panels for name in panel.lines))
        # The buckets cover the records alone, or a long silence would leave them only a few.
        trace = Trace(self._start, self._at[-1], _BUCKETS)
        trace.add(self._at, [self._numbers(name, *values[name]) for name in names])
        lines = {
            name: {"name": name, "truth": values[name][0] is Type.BOOLEAN, "points": trace.points(n)}
            for n, name in enumerate(names)
        }
        silence = {"kind": "incident", "name": "silence", "spans": [[at / MILLISECOND for at in self._silence]]}
        return {
            **trace.thinning(),
            "kind": "firing",
            "by_index": self._by_index,
            "focus": self._focus / MILLISECOND,
            "start": self._start / MILLISECOND,
            "end": self._end / MILLISECOND,
            "lanes": [silence] if self._silence else [],
            "panels": [{"limits": panel.limits, "lines": [lines[name] for name in panel.lines]} for panel in panels],
        }

    def _numbers(self, name: str, type: Type, compute: Callable[[], Sequence[Any]]) -> list[float | None]:
        column = compute()
        if type is Type.RATIONAL:
            column = [pair and Fraction(*pair) for pair in column]
        is_exact = type.is_float or type is Type.BOOLEAN
        if not (is_exact or all(Decimal(repr(float(value))) == value for value in set(column) - {None})):
            self.rounded.append(name)
        numbers = (math.nan if column[n] is None else float(column[n]) for n in self._order)
        return [number if math.isfinite(number) else None for number in numbers]
