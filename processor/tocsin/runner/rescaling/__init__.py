"""Keeps an app running when its inputs' partition counts change, and then moves its state. Start with `leader.py`."""
