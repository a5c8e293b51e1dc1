import subprocess
import sys
from datetime import UTC, datetime
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq

CSV = 'k,ts,x,n,__deleted\na+,2025-03-01 12:00,1.5,1,false\n,,,,\nk,ts,x,n,__deleted\n="07",2025-03-01,-,2.0,true\n'
PROGRAM = """
import sys
import numpy as np
from tocsin.bootstrap.registry import load_catalog
from tocsin.files.inputs.given import as_input
from tocsin.files.inputs.parts.reading import PartReader
from tocsin.language.check.plan import check

fields = "k STRING KEY, ts TIMESTAMP, x DOUBLE, n BIGINT, d DECIMAL, a DOUBLE[1], t STRING, m MAP"
[source] = check(f"DECLARE {fields} STREAM s TOPIC 't' TIME ts", load_catalog()).sources
columns = {"k": np.array([1.0, np.nan]), "ts": np.array([0, "NaT"], "M8[ns]"), "x": [1, "-"], "n": np.arange(2)}
for given in (*sys.argv[1:], columns, [{"k": "a", "ts": 0}] * 2):
    print(sum(len(rows.lines) for _, rows in PartReader(as_input(given, "s"), source)), end=" ")
print(sorted({"pandas", "polars"} & sys.modules.keys()))
"""


def test_no_kind_of_input_imports_pandas_or_polars_unless_it_is_theirs(tmp_path):
    times = pa.array([datetime(2025, 3, 1, tzinfo=UTC), None], pa.timestamp("ns", "Europe/Berlin"))
    columns = {
        "k": pa.array(["a", "b"]).dictionary_encode(),
        "ts": times,
        "x": pa.array([float("nan"), None], pa.float32()),
        "n": [1.5, 2.0],
        "d": [Decimal("0.1"), None],
        "a": [[1.0], None],
        "t": times,
        "m": [{"a": "b"}, None],
        "__deleted": ["true", None],
    }
    pq.write_table(pa.table(columns), tmp_path / "a.parquet")
    (tmp_path / "a.csv").write_text(CSV)
    command = [sys.executable, "-c", PROGRAM, tmp_path / "a.parquet", tmp_path / "a.csv"]
    assert subprocess.run(command, capture_output=True, text=True, check=True).stdout == "2 2 2 2 []\n"
