"""Serves a worker's health and metrics. `metrics.py` lists them, and `vitals.py` gathers them."""
