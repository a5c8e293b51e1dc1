"""Sequence: a failed login, a login from the same address, and a change of password, all within a minute.

Two million JSON records of 10,000 users wait on 4 partitions. One in ten begins an attempt, and about one in a thousand
completes a match. Flink runs the pattern with its CEP library.
"""

import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import duckdb

from benchmarks.bench import Bench
from benchmarks.contenders import flink, tocsin
from benchmarks.data.cache import cached
from benchmarks.data.logins import logins
from benchmarks.data.messages import as_json
from benchmarks.data.reference import MINUTE
from benchmarks.model import Entry, Firing, Input

PLAN = """\
DECLARE account STRING KEY, ts TIMESTAMP, kind STRING, ip STRING STREAM logins TOPIC '{topic}' TIME ts
SEQUENCE takeover ON logins WITHIN 1m
    STEP guess WHEN kind = 'fail'
    STEP login WHEN kind = 'ok' AND ip = guess.ip
    STEP change WHEN kind = 'password'
RULE stolen ON takeover WHEN TRUE DO ALERT 'log'
"""

# An attempt that shares a record with a match can take its last one too, so each last record has just one match.
_MATCHES = f"""
SELECT guess.account, change.ts, MIN(guess.ts)
FROM (FROM logins WHERE kind = 'fail') guess
ASOF JOIN (FROM logins WHERE kind = 'ok') login
    ON login.account = guess.account AND login.ip = guess.ip AND guess.ts < login.ts
ASOF JOIN (FROM logins WHERE kind = 'password') change ON change.account = guess.account AND login.ts < change.ts
WHERE change.ts - guess.ts <= {MINUTE} GROUP BY ALL
"""


@contextmanager
def entries(bench: Bench) -> Iterator[list[Entry]]:
    kafka, records = bench.kafka, bench.share(3)
    given = Input(kafka.shared(f"logins-{records}", lambda: as_json(logins(records))), records, matches(records))
    yield [
        *tocsin.one_and_two_workers(kafka, PLAN, given, _fired),
        flink.entry(bench, "Takeover", given, _written, holds_records=True),
    ]


@cached
def matches(records: int) -> list[Firing]:
    return [_match(*row) for row in duckdb.from_arrow(logins(records)).query("logins", _MATCHES).fetchall()]


def _match(account: str, last: int, first: int) -> Firing:
    return Firing(account, last, f"began at {first}")


def _fired(app: tocsin.App) -> list[Firing]:
    records = (firing["record"] for firing in app.listing())
    return [_match(r["account"], *map(tocsin.milliseconds, (r["change.ts"], r["guess.ts"]))) for r in records]


def _written(output: Iterable[tuple[bytes, bytes]]) -> list[Firing]:
    found = ((key.decode(), json.loads(value)) for key, value in output)
    return [_match(account, match["change"]["ts"], match["guess"]["ts"]) for account, match in found]
