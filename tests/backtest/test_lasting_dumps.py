"""A dump of the last hour, on a condition that stays true, costs work in proportion to the records."""

import pytest

from tests.support.command import write
from tocsin.engine.rules import history
from tocsin.files.dumps import container

PLAN = """DECLARE k STRING KEY, ts TIMESTAMP, v DOUBLE STREAM s TOPIC 't' TIME ts
RULE r ON s WHEN v > 0 DO DUMP -1h TO 1"""
COUNT = 600


@pytest.mark.parametrize("command", ["backtest", "backtest --out out", "run"])
def test_each_record_is_read_and_written_only_a_few_times(run, tmp_path, monkeypatch, command):
    read, written = [], []
    records, write_dump = history.HistoryColumn._records, container.write_dump

    def reading(column, slot, start, stop):
        read.append(stop - start)
        return records(column, slot, start, stop)

    monkeypatch.setattr(history.HistoryColumn, "_records", reading)
    monkeypatch.setattr(container, "write_dump", lambda dump: written.append(len(dump.records)) or write_dump(dump))
    rows = "".join(f"a,{1_700_000_000 + n},1\n" for n in range(COUNT))
    write(tmp_path, plan_rql=PLAN, s_csv="k,ts,v\n" + rows)
    run(*command.split(), "plan.rql", "--input", "s=s.csv")

    # Every dump holds all the records so far, which makes 180,300 if each is made afresh.
    assert COUNT <= sum(read) <= 3 * COUNT
    assert sum(written) <= 3 * COUNT
    assert written[-1:] == ([] if command == "backtest" else [COUNT])
