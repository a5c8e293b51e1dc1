"""What a partition starts from if it has never committed. `schemas/checkpoint.avsc` describes the fields."""

from collections.abc import Mapping
from typing import Any

Checkpoint = Mapping[str, Any]

EMPTY_CHECKPOINT: Checkpoint = (
    dict.fromkeys(["plan", "warming", "troubles", "contribution", "correlator"])
    | dict.fromkeys(["inputs", "reads", "cursors", "actions"], ())
    | dict.fromkeys(["journalled", "retried", "tables_copied"], 0)
    | {name: {} for name in ["tables", "table_faults", "table_arrivals", "merges", "epochs", "tallies"]}
    | {"rescaled": False}
)
