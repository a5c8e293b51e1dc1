"""Kinds of state that the story lacks, as one engine of commit fd79b18 wrote them.

After a change to the plan or to `BEFORE`, record them again in a checkout of that commit:

    PYTHONPATH=. python PATH_TO_THIS_FILE
"""

import lzma
from decimal import Decimal
from pathlib import Path
from types import ModuleType

import msgspec

from tests.support.driver import Driver
from tocsin.bootstrap.registry import load_catalog
from tocsin.plugin import Aggregate, Fold, Type, hookimpl

FILE = Path(__file__).with_name("rarer_state.msgpack.xz")
PLAN = """
DECLARE k STRING KEY, ts TIMESTAMP, n BIGINT, price DECIMAL, word STRING STREAM s TOPIC 's' TIME ts
SELECT LAG(n : 2) AS earlier, LAG(word : 2) AS earlier_word, SUM(price : 3) AS cost, SPELL(word : 3) AS spelt
    STREAM windows FROM s
SELECT SUM(n) AS total, SUM(price) AS cost, COUNT(DISTINCT word) AS words, QUANTILE(price, 1) AS dearest,
    SPELL(word) AS spelt STREAM periods FROM s GROUP BY k EVERY 1m
INDEX latest ON s TTL NONE

DECLARE k STRING KEY, x INTEGER STREAM fast, 1 TOPIC 'fast'
DECLARE k STRING KEY, y INTEGER STREAM slow, 1 TOPIC 'slow'
SELECT x + y AS z STREAM both FROM fast + slow
SELECT * STREAM wide FROM SUMC(fast@(1,100))
SELECT * STREAM odd FROM fast & 2
"""
KEYS, LARGE = "abcde", 2**63 - 1
BEFORE = {
    "s": [(k, t, LARGE - t, Decimal(f"{t}.10"), word) for t, word in enumerate("xyx") for k in KEYS],
    "fast": [("a", n) for n in range(700)],
    "slow": [("a", 1000 * n) for n in range(200)],
}
AFTER = {
    "s": [(k, t, -LARGE, Decimal("0.01"), word) for t, word in [(3, "z"), (4, "y")] for k in KEYS],
    "slow": [("a", 1000 * n) for n in range(200, 750)],
    "fast": [("a", n) for n in range(700, 750)],
}


def catalog():
    """It has another package's fold, whose partial result is a tuple."""
    fold = Fold(Type.STRING, lambda a, b: (*a, *b), lambda word: (word,), lambda words, _: "".join(words))
    plugin = ModuleType("outsider")
    plugin.register_aggregates = hookimpl(lambda: [Aggregate("SPELL", lambda _: fold)])
    return load_catalog(extra=[plugin])


def stored():
    return dict(msgspec.msgpack.decode(lzma.decompress(FILE.read_bytes())))


if __name__ == "__main__":
    driver = Driver(PLAN, catalog=catalog())
    for source, records in BEFORE.items():
        driver.feed(records, source, batch=100, commit=True)
    FILE.write_bytes(lzma.compress(msgspec.msgpack.encode(list(driver.store.items()))))
