"""Examples: the plans of the fleet, flows and fraud examples, changed only in where their topics and files are.

Each gets three million records or so, and flows gets those of its own workload. A firing is checked by its key, rule,
time and status, and the flows example also by every row that it writes.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from benchmarks.bench import Bench
from benchmarks.contenders import tocsin
from benchmarks.data import flows as flow_data
from benchmarks.data.cache import cached
from benchmarks.data.messages import as_json
from benchmarks.data.payments import END, payments
from benchmarks.data.readings import KEYS, generate, key_count, labels
from benchmarks.data.reference import MINUTE, SECOND, ByKey, episodes, held
from benchmarks.model import Entry, Firing, Input
from benchmarks.workloads import flows

FLEET, FLOWS, FRAUD = NAMES = "Tocsin, fleet example", "Tocsin, flows example", "Tocsin, fraud example"

_FOLDER = Path(__file__).parents[2] / "examples"


@contextmanager
def entries(bench: Bench) -> Iterator[list[Entry]]:
    kafka, half, quarter = bench.kafka, bench.share(2), bench.share(4)
    pumps = Input(kafka.shared("pumps", lambda: as_json(_pumps(half))), half, fleet_firings(half))
    usage = flows.groups(bench.records, "ports", "COUNT(DISTINCT port)")
    traffic = Input(flows.topic(kafka, bench.records), bench.records, usage + flows_firings(bench.records))
    events = payments(quarter)
    cards = Input(kafka.shared("payments", lambda: as_json(events)), len(events), fraud_firings(quarter))
    yield [
        tocsin.entry(kafka, plan("fleet"), pumps, FLEET, _firings),
        tocsin.entry(kafka, plan("flows"), traffic, FLOWS, lambda app: flows.flushed(app, "ports") + _firings(app)),
        tocsin.entry(kafka, plan("fraud"), cards, FRAUD, _firings),
    ]


def plan(example: str) -> str:
    text = (_FOLDER / example / "plan.rql").read_text()
    text = re.sub(r"TOPIC '\w+' TIME", "TOPIC '{topic}' TIME", text).replace("INTO TOPIC '", "INTO TOPIC '{app}.")
    return text.replace("FILE '", f"FILE '{_FOLDER / example}/")


def _firings(app: tocsin.App) -> list[Firing]:
    return [tocsin.firing_of_rule(each)._replace(number=tocsin.milliseconds(each["time"])) for each in app.listing()]


@lru_cache(1)
def _pumps(records: int) -> pa.Table:
    """The fleet's readings in quarters of a degree. Their sums are exact, so an average can safely equal a limit."""
    count = key_count(records)
    keys = np.random.default_rng(1).integers(count, size=records)
    data = generate(keys, KEYS // count, firings_per_record=0.004)
    temps = np.rint(data["temp"].to_numpy() * 4) / 4
    return pa.table({"device": labels("pump-{:02}", keys), "ts": data["ts"], "temp": temps, "rpm": data["rpm"]})


@cached
def fleet_firings(records: int) -> list[Firing]:
    own = ByKey(_pumps(records), "device")
    limits = dict(zip(*pyarrow.csv.read_csv(_FOLDER / "fleet/limits.csv").to_pydict().values(), strict=True))
    allowed = np.array([limits.get(name, 90) for name in own.names])[own.keys]
    smooth = own.mean(own.hundredths("temp"), own.within(MINUTE)) // 100
    # By the time that a quiet key is judged again its window is empty, and NULL changes nothing.
    opens = held(own.keys, own.times, smooth > allowed, 2 * MINUTE)
    found = episodes(own.names, own.keys, own.times, opens, smooth < allowed - 10, "overheat")
    expiries, end = own.times + 2 * MINUTE, own.times.max()
    for place in np.flatnonzero(own.next_times(end) > expiries):
        key = f"{own.names[own.keys[place]]}/silent"
        found.append(Firing(key, int(expiries[place]), "firing"))
        if place + 1 < records and own.index[place + 1] > 0:
            found.append(Firing(key, int(own.times[place + 1]), "resolved"))
    return found


@cached
def flows_firings(records: int) -> list[Firing]:
    data = duckdb.from_arrow(flow_data.flows(records)).filter(f"src != '{flow_data.CLOSING}'")
    scans = data.query(
        "flows",
        f"SELECT src || '/' || dst || '/scan', ts // {MINUTE} * {MINUTE}, 'fired' FROM flows "
        "GROUP BY ALL HAVING COUNT(DISTINCT port) > 100",
    ).fetchall()
    uploads = data.query(
        "flows",
        f"SELECT IF(src LIKE '10.2.%', 'lab', 'office') AS site, ts // {10 * MINUTE} * {10 * MINUTE} AS ts, "
        "SUM(bytes) > 1e9 AS is_large FROM flows GROUP BY ALL ORDER BY 2",
    )
    own = ByKey(uploads.to_arrow_table(), "site")
    is_large = own["is_large"]
    return [*map(Firing._make, scans), *episodes(own.names, own.keys, own.times, is_large, ~is_large, "upload")]


@cached
def fraud_firings(count: int) -> list[Firing]:
    events = ByKey(payments(count), "event_id")
    found = [
        Firing(f"{events.names[events.keys[place]]}/duplicate", int(events.times[place]), "fired")
        for place in np.flatnonzero(events.index > 0)
    ]

    is_authorisation = pc.field("kind") == "authorisation"
    cards = ByKey(payments(count).filter(events.unsorted(events.index == 0)).filter(is_authorisation), "card")
    # A quiet card is judged again 30 s after its window has emptied.
    emptied = cards.times + 5 * MINUTE + 30 * SECOND
    last_record = np.repeat(cards.positions, 1 + (cards.next_times(END) > emptied))
    is_quiet = np.diff(last_record, prepend=-1) == 0
    is_fast = (cards.count(cards.within(5 * MINUTE)) >= 5)[last_record] & ~is_quiet
    times = np.where(is_quiet, emptied[last_record], cards.times[last_record])
    found += episodes(cards.names, cards.keys[last_record], times, is_fast, ~is_fast, "velocity")

    latest = ByKey(payments(count), "payment")
    expiries = latest.times + 30 * MINUTE
    return found + [
        Firing(f"{latest.names[latest.keys[place]]}/uncaptured", int(expiries[place]), "firing")
        for place in np.flatnonzero((latest.next_times(END) > expiries) & (latest["kind"] == "authorisation"))
    ]
