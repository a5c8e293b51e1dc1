"""Runs a plan for real: as a worker on Kafka, or embedded over files.

Start with `worker.py`, which is the loop. It reads (`reading/`), feeds each partition's engine (`partition.py`), and
commits (`commit/commits.py`). `startup/` sets a worker up. `backfill/` and `rescaling/` are for when the plan or the
partition counts change, and `monitoring/` and `watchdog/` tell how the app is doing.
"""
