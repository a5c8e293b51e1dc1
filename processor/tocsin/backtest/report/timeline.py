"""This module counts each rule's firings over time, for the bars of a backtest's page."""

from collections import Counter
from heapq import nlargest
from typing import Any

from tocsin.backtest.figures.backtest import Backtest
from tocsin.backtest.report.charts import spans
from tocsin.backtest.wording import spell_length
from tocsin.plugin import DAY, HOUR, MILLISECOND, MINUTE, SECOND

_MOST_TIMELINES, _MOST_BARS = 12, 120
_STEPS = [
    *(n * MILLISECOND for n in (1, 10, 100)),
    *(n * unit for unit in (SECOND, MINUTE) for n in (1, 2, 5, 10, 15, 30)),
    *(n * HOUR for n in (1, 2, 3, 6, 12)),
    *(n * DAY for n in (1, 2, 7, 14, 30, 365, 36_500)),
]


def timeline(backtest: Backtest) -> dict[str, Any]:
    extent, tally = backtest.history.extent, backtest.main.tally
    step = next(step for step in _STEPS if (extent.last - extent.first) // step < _MOST_BARS)
    start, count = extent.first // step * step, extent.last // step - extent.first // step + 1
    rows = []
    for label in nlargest(_MOST_TIMELINES, tally.rules, key=tally.count):
        bars = Counter((time - start) // step for track in tally.tracks[label].values() for time in track.starts)
        counts = [bars.pop(n, 0) for n in range(count)]
        for n, beyond in bars.items():  # A flush is dated before its records, and an expiry may be after them.
            counts[0 if n < 0 else -1] += beyond
        rows.append({"name": label, "counts": counts})
    incidents = [(incident.start, incident.end) for incident in backtest.incidents.all] if backtest.incidents else []
    return {
        "start": start / MILLISECOND,
        "step": step / MILLISECOND,
        "unit": spell_length(step),
        "rows": rows,
        "incidents": spans(incidents, start, start + count * step),
    }
