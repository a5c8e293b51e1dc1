"""The external sort, held against Python's own stable one."""

import errno
from decimal import Decimal
from random import Random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.support.driver import built_in
from tocsin.common.errors import RunError
from tocsin.engine.inputs.intake import Batch
from tocsin.files.inputs import arrow_files, spool, time_order
from tocsin.files.inputs.time_order import TimeOrder
from tocsin.language.check.plan import check


def source():
    text = "DECLARE a STRING KEY, b BIGINT KEY, ts TIMESTAMP, n DECIMAL STREAM s TOPIC 't' TIME ts"
    return check(text, built_in()).sources[0]


def batches(rows, size):
    for start in range(0, len(rows), size):
        a, b, times, n = zip(*rows[start : start + size], strict=True)
        yield Batch(list(zip(a, b, strict=True)), times, times, [a, b, times, n])


def rows_of(batches):
    rows = []
    for batch in batches:
        assert list(batch.keys) == list(zip(*batch.columns[:2], strict=True)) != []
        assert batch.times == batch.watermarks == batch.columns[2]
        rows += zip(*batch.columns, strict=True)
    return rows


@pytest.mark.parametrize("seed", range(40))
def test_it_is_a_stable_sort_however_many_runs_and_passes_it_takes(seed, monkeypatch):
    random = Random(seed)
    monkeypatch.setattr(time_order, "_BYTES_AT_ONCE", random.choice([1, 300, 2000, 10**6]))
    monkeypatch.setattr(time_order, "_RUNS_AT_ONCE", random.choice([2, 3, 8]))
    span = random.choice([2, 30, 10**6])
    rows = [(random.choice("pq"), n % 3, random.randrange(span), Decimal(n) / 10) for n in range(random.randrange(600))]
    by_time, by_device = (lambda row: row[2]), (lambda row: row[:3])
    rows = [rows, sorted(rows, key=by_time), sorted(rows, key=by_time)[::-1], sorted(rows, key=by_device)][seed % 4]

    order = TimeOrder(source().time_field, source().key_places, spool.FileSpool if seed % 5 else spool.MemorySpool)
    assert rows_of(order.sort(batches(rows, random.choice([1, 7, 100])))) == sorted(rows, key=by_time)
    assert rows_of(order.sort(())) == sorted(rows, key=by_time)
    lags = [max(row[2] for row in rows[: n + 1]) - rows[n][2] for n in range(len(rows))]
    assert (order.records, order.moved, order.furthest) == (len(rows), sum(map(bool, lags)), max(lags, default=0))


def test_it_never_has_much_more_than_its_allowance_unpacked(monkeypatch):
    monkeypatch.setattr(time_order, "_BYTES_AT_ONCE", 4000)
    monkeypatch.setattr(time_order, "_RUNS_AT_ONCE", 4)
    sizes, joined = [], time_order._joined
    monkeypatch.setattr(time_order, "_joined", lambda parts: sizes.append(len((c := joined(parts))[0])) or c)
    rows = [("k", 0, time, None) for time in Random(1).sample(range(10**9, 2 * 10**9), 30_000)]
    assert len(rows_of(TimeOrder(source().time_field, source().key_places).sort(batches(rows, 50)))) == len(rows)
    assert max(sizes) < 1000  # A record takes 9 bytes, so about 440 fit.


def test_a_full_disk_is_named_with_the_ways_out(monkeypatch):
    def write(self, data):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(spool.SpooledTemporaryFile, "write", write)
    with pytest.raises(RunError, match=r"No space left on device. Set TMPDIR .* --order file"):
        list(TimeOrder(source().time_field, source().key_places).sort(batches([("k", 0, 1, None)], 1)))


@pytest.mark.parametrize(
    ("times", "declared", "count"),
    [
        ([1, 2, 2, 3], "", 4),
        ([2, 1, 3, 4], "", None),
        ([1, 3, 2, 4], "", None),  # Each batch is in order by itself.
        ([1, None, 3, 4], "", None),
        ([0, 1, 2, 3], "", None),  # The first may be a delete, which is dated otherwise.
        ([1, 2, 3, 4], "ZONE 'Europe/Berlin'", None),
        ([1, 2, 3, 4], "PATH 'absent'", None),
    ],
)
def test_parquet_is_passed_on_unsorted_only_if_its_times_prove_the_order(times, declared, count, tmp_path, monkeypatch):
    monkeypatch.setattr(arrow_files, "ROWS_AT_ONCE", 2)
    pq.write_table(
        pa.table({"value": ["a", "b", "c", "d"], "ts": pa.array(times, "timestamp[s]")}), path := tmp_path / "a"
    )
    [stream] = check(f"DECLARE ts TIMESTAMP {declared} STREAM s TOPIC 't' TIME ts", built_in()).sources
    assert time_order.time_order(str(path), stream).known_in_order == count
    assert time_order.time_order(str(path), stream, rereads=True).known_in_order is None
