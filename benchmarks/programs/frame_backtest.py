"""Loads a Parquet file as a data frame, with all its columns, and times one call of `Plan.backtest` on it."""

import importlib
import json
import sys
import time

import tocsin
import tocsin.api.result  # The command, too, has imported the engine before its time starts.


def main() -> None:
    library, plan_path, path = sys.argv[1:]
    frame, plan = importlib.import_module(library).read_parquet(path), tocsin.Plan.load(plan_path)
    start = time.perf_counter()
    result = plan.backtest(frame)
    firings = [(row["device"], row["index"], row["status"]) for row in result.firings]
    seconds = time.perf_counter() - start
    print(json.dumps({"records": result.records, "seconds": seconds, "firings": firings}))


if __name__ == "__main__":
    main()
