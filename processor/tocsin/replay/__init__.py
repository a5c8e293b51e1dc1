"""This package runs engines over recorded input, for backtests, `verify`, backfills, embedded runs and tests.

Start with `driver.py`, which reads the `inputs/` of each `partition.py` in turns that `coordinator.py` hands out.
`files.py`, `backfill.py` and `journal/` are the replays that are built on it.
"""
