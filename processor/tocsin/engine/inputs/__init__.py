"""This package turns decoded records into batches with keys, times and watermarks.

A record passes through `tidying.py`, `intake.py` and `source_time.py`, in that order.
"""
