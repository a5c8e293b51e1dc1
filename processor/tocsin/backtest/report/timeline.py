"""This module counts each rule's firings over time, for the bars of a backtest's page."""

from collections import Counter
from typing import Any

from tocsin.backtest.figures.backtest import Backtest
from tocsin.backtest.report.charts import spans
from tocsin.backtest.wording import spell_length
from tocsin.plugin import DAY, HOUR, MILLISECOND, MINUTE, SECOND

_MOST_BARS = 120
_STEPS = [
    *(n * MILLISECOND for n in (1, 10, 100)),
    *(n * unit for unit in (SECOND, MINUTE) for n in (1, 2, 5, 10, 15, 30)),
    *(n * HOUR for n in (1, 2, 3, 6, 12)),
    *(n * DAY for n in (1, 2, 7, 14, 30, 365, 36_500)),
]


def timeline(backtest: Backtest) -> dict[str, Any]:
    extent, tally = backtest.history.extent, backtest.main.tally
    # A firing on a tumbling window is dated before its records.
    first = min([extent.first, *(min(track.starts) for tracks in tally.tracks.values() for track in tracks.values())])
    last = min(extent.last, backtest.history.period.end - 1)
    step = next(step for step in _STEPS if (last - first) // step < _MOST_BARS)
    start, count = first // step * step, last // step - first // step + 1
    rows = []
    for label in sorted(tally.rules, key=tally.count, reverse=True):
        bars = Counter((time - start) // step for track in tally.tracks[label].values() for time in track.starts)
        rows.append({"name": label, "counts": [bars[n] for n in range(count)]})
    incidents = [(incident.start, incident.end) for incident in backtest.incidents.all] if backtest.incidents else []
    return {
        "start": start / MILLISECOND,
        "step": step / MILLISECOND,
        "unit": spell_length(step),
        "rows": rows,
        "incidents": spans(incidents, start, start + count * step),
    }
